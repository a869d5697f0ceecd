import { existsSync, readdirSync, readFileSync } from "node:fs";
import { describe, expect, test } from "vitest";
import { readYaml } from "../../src/kube/model/yaml.ts";
import { applyPatches } from "../../src/patch/apply.ts";
import { upgradeLegacyPatch } from "../../src/patch/forms.ts";
import { clusterBase } from "../../src/render/cluster.ts";
import { satelliteObjects } from "../../src/render/components/satellite.ts";
import { patchesOf } from "../../src/render/configurations.ts";
import { settings } from "../render/fixtures.ts";
import { kustomize } from "../support/kustomize.ts";
import { hasShared, sharedPath } from "../support/shared.ts";
import { sized } from "../support/size.ts";
import { build, disagreements, FAILS, ours } from "./oracle.ts";
import { randomCases } from "./random-cases.ts";

const seed = Number(process.env.ZEA_TEST_PATCH_SEED ?? 1);
const count = Number(process.env.ZEA_TEST_PATCH_CASES ?? sized(60, 200));

test(`${count} random patches give what kustomize gives`, { timeout: 180_000 + count * 500 }, () => {
  const cases = randomCases(seed, count);
  const results = cases.map(ours);
  const changed = results.filter((result, i) => JSON.stringify(result) !== JSON.stringify(cases[i].objects));
  expect(changed.length).toBeGreaterThan(count / 2);
  expect(results.filter((result) => result === FAILS).length).toBeGreaterThan(count / 30);
  expect(results.filter((result) => result === FAILS).length).toBeLessThan(count / 3);
  expect(disagreements(kustomize, cases)).toEqual([]);
});

const pod = {
  containers: [
    {
      name: "main",
      env: [{ name: "V", value: "5" }],
      ports: [{ containerPort: 80, protocol: "TCP", name: "api" }],
      volumeMounts: [{ name: "v", mountPath: "/v" }],
      livenessProbe: { httpGet: { port: "api" } },
    },
  ],
  volumes: [{ name: "v", hostPath: { path: "/v" } }],
};
const main = (fields) => `{containers: [{name: main, ${fields}}]}`;
const withMain = (fields) => ({ containers: [{ ...pod.containers[0], ...fields }] });

describe("Zea and kustomize agree that", () => {
  test.each([
    ["new items come first", "{volumes: [{name: w}]}", { volumes: [{ name: "w" }, ...pod.volumes] }],
    ["an empty list leaves a keyed list alone", "{volumes: []}", {}],
    ["deleting what is absent is harmless", "{volumes: [{name: w, $patch: delete}]}", {}],
    [
      "a bare replace item replaces the list",
      "{volumes: [{$patch: replace}, {name: w}]}",
      { volumes: [{ name: "w" }] },
    ],
    ["deleting and adding one key only deletes", "{volumes: [{name: v, $patch: delete}, {name: v}]}", { volumes: [] }],
    [
      "two volume sources stay",
      "{volumes: [{name: v, emptyDir: {}}]}",
      { volumes: [{ ...pod.volumes[0], emptyDir: {} }] },
    ],
    ["`yes` is text and 0644 is octal", "{a: yes, b: 0644, on: 1_0}", { a: "yes", b: 420, on: 10 }],
    ["aliases and merge keys expand", "{a: &x {k: 1}, b: {<<: *x, l: 2}}", { a: { k: 1 }, b: { k: 1, l: 2 } }],
    [
      "a number over quoted text stays as spelt",
      main("env: [{name: V, value: 1.10}]"),
      withMain({ env: [{ name: "V", value: "1.10" }] }),
    ],
    [
      "a number over plain text is a number",
      main("livenessProbe: {httpGet: {port: 80}}"),
      withMain({ livenessProbe: { httpGet: { port: 80 } } }),
    ],
    [
      "a port without protocol has no effect",
      main("ports: [{containerPort: 80, name: x}]"),
      {},
      /no protocol, so it has no effect/,
    ],
    [
      "replace on a keyed item has no effect",
      "{volumes: [{name: v, $patch: replace}]}",
      {},
      /no effect on .*volumes\[v\]/,
    ],
    [
      "a mount without mountPath empties the list",
      main("volumeMounts: [{name: z, $patch: delete}]"),
      withMain({ volumeMounts: [] }),
      /no mountPath, so it drops/,
    ],
    ["$retainKeys stays", "{$retainKeys: [a]}", { $retainKeys: ["a"] }, /not understood/],
  ])("%s", (_, spec, changes, warning) => {
    const object = {
      apiVersion: "apps/v1",
      kind: "DaemonSet",
      metadata: { name: "a" },
      spec: { template: { spec: pod } },
    };
    const patch = `kind: any\nmetadata: {name: any}\nspec: {template: {spec: ${spec}}}`;
    const input = { objects: [object], patches: [{ patch, target: {} }] };
    const expected = [{ ...object, spec: { template: { spec: { ...pod, ...changes } } } }];
    expect(ours(input)).toEqual(expected);
    expect(build(kustomize, input)).toEqual(expected);
    const { warnings } = applyPatches(input.objects, input.patches).outcomes[0];
    expect(warnings).toEqual(warning ? [expect.stringMatching(warning)] : []);
  });
});

test.each([
  "kind: x\nmetadata: {name: x}\ndata:\n  k: |\n    text\n",
  "- op: add\n  path: /data/k\n  value: |\n    text\n",
])("a block of text that ends a patch loses its last line break, as with kustomize: %j", (patch) => {
  const object = { apiVersion: "v1", kind: "ConfigMap", metadata: { name: "a" }, data: {} };
  const input = { objects: [object], patches: [{ patch, target: {} }] };
  expect([ours(input), build(kustomize, input)]).toEqual(Array(2).fill([{ ...object, data: { k: "text" } }]));
});

describe.skipIf(!hasShared)("users' patches, on Zea's own objects, give what kustomize gives", () => {
  const folder = sharedPath("manifests");
  const files = existsSync(folder) ? readdirSync(folder).filter((name) => name.endsWith(".yaml")) : [];
  const builds = files.flatMap((file) =>
    readYaml(readFileSync(`${folder}/${file}`, "utf8")).flatMap(({ value }) => {
      const title = `${file}: ${value.kind} ${value.metadata?.name}`;
      if (value.kind === "LinstorCluster") {
        const { base, patches } = clusterBase(value, { ...settings, groupSnapshotApis: ["v1"] });
        return { title, objects: base, patches: patches.map(({ patch }) => patch) };
      }
      if (value.kind !== "LinstorSatelliteConfiguration") return [];
      const objects = satelliteObjects("node-1", { clusterRef: {}, ...value.spec }, false);
      return { title, objects, patches: patchesOf(value).map(({ patch }) => upgradeLegacyPatch(patch)) };
    }),
  );
  const patched = builds.filter(({ patches }) => patches.length > 0);

  test("there are patches to compare", () => expect(patched.length).toBeGreaterThan(15));

  test.each(patched)("$title", ({ objects, patches }) => {
    const asText = (entry) =>
      typeof entry.patch === "string" ? entry : { ...entry, patch: JSON.stringify(entry.patch) };
    const result = ours({ objects, patches });
    expect(result).not.toBe(FAILS);
    expect(result).toEqual(build(kustomize, { objects, patches: patches.map(asText) }));
  });
});
