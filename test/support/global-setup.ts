import { join } from "node:path";
import type { TestProject } from "vitest/node";
import { output } from "../../src/runtime/subprocess.ts";
import {
  findHelm,
  findKubelet,
  findKubernetes,
  findKustomize,
  findRestic,
  findSeaweed,
} from "../../src/sandbox/binaries/find.ts";
import { officialOrigins } from "../../src/sandbox/binaries/releases.ts";
import { importedBy } from "./imports.ts";
import { lacking, needs } from "./needs.mjs";

/** Prepares only what the chosen test files import, so that running one file of unit tests stays quick. */
export default async function setup(project: TestProject) {
  const { root } = project.config;
  const search = { env: process.env, report: console.error, origins: officialOrigins };

  async function prepare(testFiles: string[]) {
    const imported = importedBy(testFiles, join(root, "test"));
    const uses = (name: string) => imported.has(join(root, "test/support", name));
    if (uses("programs.ts")) await output(process.execPath, [join(root, "scripts/build.mjs")]);
    if (uses("control-plane.ts")) project.provide("kubernetes", await findKubernetes(search));
    if (uses("s3.ts")) project.provide("weed", await findSeaweed(search));
    if (uses("restic.ts")) project.provide("restic", await findRestic(search));
    if (uses("kustomize.ts")) project.provide("kustomize", await findKustomize(search));
    if (uses("helm.ts")) project.provide("helm", await findHelm(search));
    if (uses("kubelets.ts") && !lacking(needs.kubelets)) project.provide("kubelet", await findKubelet(search));
  }

  await prepare(project.vitest.state.getPaths());
  project.onTestsRerun((tests) => prepare(tests.map(({ moduleId }) => moduleId)));
}
