import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { drawPlan } from "../../src/cli/diagnose/plan-screen.ts";
import { Screen } from "../../src/cli/diagnose/screen.ts";
import { applyTo } from "../../src/diagnose/plan/apply.ts";
import { describeEdit } from "../../src/diagnose/plan/diff.ts";
import { NOTHING, planOf } from "../../src/diagnose/plan/report.ts";
import { mergeThreeWay } from "../../src/kube/model/three-way.ts";
import { findOperator } from "../../src/operator/dry-run/installation.ts";

const object = (spec, kind = "LinstorSatelliteConfiguration") => ({
  apiVersion: "piraeus.io/v1",
  kind,
  metadata: { name: "a" },
  spec,
});
const fields = (before, after) => describeEdit({ before: object(before), after: object(after) }).fields;

describe("differences", () => {
  test("name a list's item, and pass over those that only move down", () => {
    const [a, b] = [
      { name: "a", value: "1" },
      { name: "b", value: "2" },
    ];
    expect(fields({ env: [a], args: ["x", "y"] }, { env: [b, { ...a, value: "3" }], args: ["w", "x", "y"] })).toEqual([
      { path: "spec.args[0]", after: "w" },
      { path: "spec.env[a].value", before: "1", after: "3" },
      { path: "spec.env[b]", after: b },
    ]);
  });

  test("are found between any two specs that differ", () => {
    const spec = fc.dictionary(fc.constantFrom("a", "name", "__proto__", "password"), fc.jsonValue({ maxDepth: 2 }));
    const property = fc.property(spec, spec, (a, b) => {
      const [before, after] = [a, b].map((one) => JSON.parse(JSON.stringify(one)));
      expect(fields(before, before)).toEqual([]);
      if (fields(before, after).length === 0) expect(after).toEqual(before);
    });
    fc.assert(property, { seed: 1, numRuns: 200 });
  });

  test.each([
    ["a property", (value) => ({ properties: [{ name: "DrbdOptions/Net/shared-secret", value }] })],
    ["a variable in a patch", (value) => ({ patches: [{ patch: `env:\n- name: DB_PASSWORD\n  value: ${value}\n` }] })],
    [
      "an operation",
      (value) => ({ patches: [{ patch: `[{op: replace, path: /spec/env/0/value, value: ${value}}]` }] }),
    ],
    ["a configuration file", (value) => ({ data: { "linstor.toml": `[db]\n  password = "${value}"\n` } })],
    ["a URL", (value) => ({ url: `postgres://me:${value}@db/linstor` })],
    ["a URL's query", (value) => ({ url: `jdbc:postgresql://db/linstor?password=${value}` })],
    ["a URL's user", (value) => ({ url: `https://${value}@linstor` })],
    ["a command line", (value) => ({ command: [`linstor encryption enter-passphrase --passphrase ${value}`] })],
    ["a variable called PASS", (value) => ({ env: [{ name: "DB_PASS", value }] })],
    ["a text of several lines", (value) => ({ data: { "linstor.toml": `passphrase = """\n${value}\n"""` } })],
    ["a patched Secret", (value) => ({ patches: [{ patch: `stringData: {any: ${value}}` }] })],
    ["a flag", (value) => ({ args: ["--token", value, `--api-key=${value}`] })],
  ])("show that a secret in %s is set, changed or removed, but not its value", (_, holding) => {
    const [old, next] = [holding("hunter1"), holding("hunter2")];
    for (const changes of [fields({}, old), fields(old, next), fields(next, {})]) {
      expect(JSON.stringify(changes)).toContain("(hidden)");
      expect(JSON.stringify(changes)).not.toContain("hunter");
    }
  });

  test("show the name of a Secret", () => {
    expect(fields({ secretName: "a" }, { secretName: "b" })).toEqual([
      { path: "spec.secretName", before: "a", after: "b" },
    ]);
  });
});

describe("applying", () => {
  test("removes what the last apply set and what is null, and takes __proto__ for a key", () => {
    const wanted = JSON.parse('{"c":null,"__proto__":{"d":1}}');
    expect(JSON.stringify(mergeThreeWay({ a: 1, b: 2, c: 3 }, { a: 1 }, wanted))).toBe('{"b":2,"__proto__":{"d":1}}');
  });

  test("on the server's side, another manager's value is a conflict unless forced", () => {
    const live = object({ deletionPolicy: "Evacuate" });
    live.metadata.managedFields = [
      { manager: "flux", operation: "Apply", fieldsV1: { "f:spec": { "f:deletionPolicy": {} } } },
    ];
    const problems = (mode) =>
      applyTo(live, object({ deletionPolicy: "Delete" }), { serverSide: true, ...mode }).problems;
    const errors = (mode) => problems(mode).filter(({ severity }) => severity === "error");
    expect(errors({})).toMatchObject([{ path: ["spec", "deletionPolicy"], message: '"flux" has set another value' }]);
    expect([...errors({ forceConflicts: true }), ...errors({ fieldManager: "flux" })]).toEqual([]);
  });

  test("refuses an unknown field, and a change to a StorageClass's parameters", () => {
    expect(applyTo(undefined, object({ storagePool: [] }), {}).problems).toMatchObject([
      { severity: "error", path: ["spec", "storagePool"] },
    ]);
    const storageClass = (pool) => ({
      apiVersion: "storage.k8s.io/v1",
      kind: "StorageClass",
      metadata: { name: "a" },
      provisioner: "linstor.csi.linbit.com",
      parameters: { "linstor.csi.linbit.com/storagePool": pool },
    });
    const live = applyTo(undefined, storageClass("one"), {}).object;
    const errors = (pool) =>
      applyTo(live, storageClass(pool), {}).problems.filter(({ severity }) => severity === "error");
    expect([errors("one"), errors("two")]).toMatchObject([[], [{ path: ["parameters"] }]]);
  });
});

test("the operator's settings come from its flags, in any spelling, before its variables", () => {
  const container = {
    command: ["zea", "operator"],
    args: ["-pull-secret", "flag", "--image-config-map-name=$(MAP)"],
    env: Object.entries({ PULL_SECRET: "variable", ZEA_IMAGE: "zea:v1", MAP: "mine" }).map(([name, value]) => ({
      name,
      value,
    })),
  };
  expect(findOperator([{ spec: { template: { spec: { containers: [container] } } } }], "storage")).toMatchObject({
    setup: { pullSecret: "flag", image: "zea:v1", imageConfigMap: "mine" },
    replicas: 0,
  });
});

test("a change to a thousand nodes takes a few lines, and names every device all the same", () => {
  const nodes = Array.from({ length: 1000 }, (_, index) => `node-${index}`);
  const satellite = (name, spec) => ({ ...object(spec, "LinstorSatellite"), metadata: { name } });
  const forecast = {
    ...NOTHING,
    objects: nodes.map((name) => ({ before: satellite(name, {}), after: satellite(name, { a: "\x1b[2J" }) })),
    linstor: nodes.map((node) => ({
      action: "update",
      kind: "node",
      node,
      properties: [{ key: "Aux/password", after: "hunter" }],
    })),
    formats: nodes.slice(0, 40).map((node) => ({ node, device: "/dev/sdb", pool: "a", probed: true })),
  };
  const screen = new Screen({ width: 80, colour: false });
  drawPlan(
    screen,
    planOf(forecast, { findings: [], applied: [describeEdit({ after: object({}) })], notes: [], unseen: [] }),
    false,
  );
  expect(screen.lines.length).toBeLessThan(25);
  expect(screen.lines.filter((line) => line.length > 80 || line.includes("\x1b") || line.includes("hunter"))).toEqual(
    [],
  );
  expect(screen.toString()).toContain("node-38, node-39 for");
});
