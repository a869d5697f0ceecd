#!/usr/bin/env node
// The package's bin. The programs that talk to a cluster are bundles of their own, and load nothing of the other commands.
const programs = [
  "node",
  "migrate",
  "backup",
  "apply-crds",
  "operator",
  "failover",
  "local-controller",
  "local-node",
  "lvmd",
  "sandbox",
];
/** These share one bundle, which reads the word itself. */
const diagnoses = ["status", "volumes", "why", "plan", "doctor"];

const [first = "", second = ""] = process.argv.slice(2);
if (first === "help" && [...programs, ...diagnoses].includes(second)) process.argv.splice(2, 2, second, "--help");

const [, , word = ""] = process.argv;
if (programs.includes(word)) {
  process.argv.splice(2, 1);
  await import(new URL(`${word}.js`, import.meta.url).href);
} else if (diagnoses.includes(word)) {
  await import(new URL("diagnose.js", import.meta.url).href);
} else {
  const { runCommands } = await import("../commands.ts");
  await runCommands();
}
