import { fileURLToPath } from "node:url";
import { objectsIn } from "../../scripts/install/deploy-files.ts";
import { run } from "../../src/runtime/subprocess.ts";
import { helm } from "../support/helm.ts";

export const root = fileURLToPath(new URL("../..", import.meta.url));

/** `helm template`, with values as an object or as the text of a file. */
export function template(values: object | string, ...flags: string[]) {
  const input = typeof values === "string" ? values : JSON.stringify(values);
  return run(helm, ["template", "zea", "charts/zea", "--namespace=storage", "--values=-", ...flags], {
    cwd: root,
    input,
  });
}

export async function render(values: object | string, ...flags: string[]) {
  const { code, stdout, stderr } = await template(values, ...flags);
  if (code !== 0) throw new Error(stderr);
  const objects = objectsIn(stdout);
  const find = (kind: string, name: string) =>
    objects.find((object) => object.kind === kind && object.metadata.name === name);
  const podOf = ({ spec }) => (spec?.jobTemplate?.spec ?? spec)?.template?.spec;
  return { objects, find, pod: (kind, name) => podOf(find(kind, name)), pods: objects.flatMap((o) => podOf(o) ?? []) };
}
