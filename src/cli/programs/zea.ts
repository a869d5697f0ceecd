#!/usr/bin/env node
// The package's bin. The programs that talk to a cluster are bundles of their own, and load nothing of the other commands.
import { existsSync } from "node:fs";
import { COMPLETE, DIAGNOSES, IS_COMPLETER, PROGRAMS } from "../invocation.ts";

const [programs, diagnoses] = [Object.keys(PROGRAMS), Object.keys(DIAGNOSES)];

if (IS_COMPLETER) process.argv.splice(2, 0, COMPLETE);
const [first = "", second = ""] = process.argv.slice(2);
if (first === "help" && [...programs, ...diagnoses].includes(second)) process.argv.splice(2, 2, second, "--help");

// A shell's question goes to the bundle of its first word, once that word is finished.
const at = first === COMPLETE && process.argv.length > 4 ? 3 : 2;
const word = process.argv[at] ?? "";
if (["sandbox", "ui"].includes(word) && !existsSync(new URL(`${word}.js`, import.meta.url))) {
  const what = word === "ui" ? "console" : word;
  process.stderr.write(`error: the ${what} is not in Zea's image; run it from the npm package or a checkout\n`);
  process.exitCode = 1;
} else if (programs.includes(word)) {
  process.argv.splice(at, 1);
  await import(new URL(`${word}.js`, import.meta.url).href);
} else if (diagnoses.includes(word)) {
  await import(new URL(word === "why" ? "why.js" : "diagnose.js", import.meta.url).href);
} else {
  const { runCommands } = await import("../commands.ts");
  await runCommands();
}
