// The rule for imports. docs/architecture.md says what each folder holds.
import { readdirSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { fileURLToPath } from "node:url";
import { expect, test } from "vitest";

/** A folder of src imports only from the rows below its own, so never from a neighbour in its row. */
const LAYERS = [
  ["cli"],
  ["sandbox", "operator", "failover", "nfs", "local", "diagnose", "migrate", "backup", "protect"],
  ["install"],
  ["cluster"],
  ["decide"],
  ["reasons"],
  ["render"],
  ["patch"],
  ["api"],
  ["kube", "linstor", "drbd", "lvm", "csi"],
  ["runtime"],
];
/** These do no I/O. Of the other folders they use only `model`, which imports nothing outside itself. */
const PURE = ["decide", "reasons", "render", "patch", "api"];
const PURE_BUILTINS = ["node:crypto", "node:util", "node:path", "node:net"];

const folderOf = (file: string) => file.split("/")[0];
const layerOf = (file: string) => LAYERS.findIndex((row) => row.includes(folderOf(file)));
const isModel = (file: string) => file.split("/")[1] === "model";
const isPure = (file: string) => PURE.includes(folderOf(file)) || isModel(file);

function mayImport(file: string, target: string) {
  if (target.startsWith("node:")) return !isPure(file) || PURE_BUILTINS.includes(target);
  if (isPure(file) && !isPure(target)) return false;
  return folderOf(file) === folderOf(target) || (!isModel(file) && layerOf(target) > layerOf(file));
}

/** For each source file, the source files and Node.js modules that it imports. Imports of types count too. */
function readImports(root: string) {
  const files = readdirSync(root, { recursive: true, encoding: "utf8" }).filter((file) => file.endsWith(".ts"));
  const importsOf = (file: string) =>
    [...readFileSync(join(root, file), "utf8").matchAll(/\b(?:from |import[ (])"(\.[^"]+\.ts|node:[^"]+)"/g)].map(
      ([, path]) => (path.startsWith(".") ? join(dirname(file), path) : path),
    );
  return new Map(files.map((file) => [file, importsOf(file)]));
}

function cyclesIn(imports: Map<string, string[]>) {
  const cycles: string[] = [];
  const done = new Set<string>();
  function visit(file: string, path: string[]) {
    if (path.includes(file)) cycles.push([...path.slice(path.indexOf(file)), file].join(" -> "));
    else if (!done.has(file)) {
      for (const target of imports.get(file) ?? []) visit(target, [...path, file]);
      done.add(file);
    }
  }
  for (const file of imports.keys()) visit(file, []);
  return cycles;
}

const imports = readImports(fileURLToPath(new URL("../src", import.meta.url)));

test("every folder of src is in a layer", () => {
  expect([...imports.keys()].filter((file) => layerOf(file) < 0)).toEqual([]);
});

test("imports point down the layers, and pure code imports only pure code", () => {
  const forbidden = [...imports].flatMap(([file, targets]) =>
    targets.filter((target) => !mayImport(file, target)).map((target) => `${file} -> ${target}`),
  );
  expect(forbidden).toEqual([]);
});

test("no files import each other in a circle", () => {
  expect(cyclesIn(imports)).toEqual([]);
});

test.each([
  ["kube/client.ts", "api/cluster.ts"],
  ["operator/a.ts", "diagnose/b.ts"],
  ["decide/a.ts", "kube/client.ts"],
  ["decide/a.ts", "node:fs"],
  ["kube/model/a.ts", "kube/client.ts"],
  ["kube/model/a.ts", "runtime/model/b.ts"],
])("%s may not import %s", (file, target) => {
  expect(mayImport(file, target)).toBe(false);
});
