import { join } from "node:path";
import type { TestProject } from "vitest/node";
import { output } from "../../src/runtime/subprocess.ts";
import { whyNoBed } from "./settings.ts";
import { findBed } from "./start.ts";

export default async function setup(project: TestProject) {
  const reason = whyNoBed();
  if (reason) return console.error(`Skipped every scenario: the bed ${reason}`);
  await output(process.execPath, [join(project.config.root, "scripts/build.mjs")]);
  const bed = await findBed();
  project.provide("bed", bed.folder);
  return bed.stop;
}
