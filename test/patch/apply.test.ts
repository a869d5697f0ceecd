import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { memoize } from "../../src/kube/model/memo.ts";
import { applyPatches } from "../../src/patch/apply.ts";
import { contentOf } from "../../src/patch/content.ts";
import { podTemplatePatch, upgradeLegacyPatch } from "../../src/patch/forms.ts";
import { deepFreeze } from "./oracle.ts";

const daemonSet = deepFreeze({
  apiVersion: "apps/v1",
  kind: "DaemonSet",
  metadata: { name: "linstor-satellite" },
  spec: {
    template: { spec: { containers: [{ name: "a" }, { name: "b", env: [{ name: "E" }] }], volumes: [{ name: "v" }] } },
  },
});
const configMap = deepFreeze({ apiVersion: "v1", kind: "ConfigMap", metadata: { name: "config" }, data: { k: "v" } });
const objects = deepFreeze([daemonSet, configMap]);
const json = (target, ...operations) => ({ target, patch: JSON.stringify(operations) });
const strategic = (target, body) => ({
  target,
  patch: JSON.stringify({ kind: "x", metadata: { name: "x" }, ...body }),
});
const kinds = (list) => list.map((each) => (each.ref ?? each).kind);
const failureOf = (patch) => applyPatches(objects, [patch]).blocked[0]?.message;

describe("a patch that fails", () => {
  test("blocks only the object it fails on, while later patches go on", () => {
    const result = applyPatches(objects, [
      json({}, { op: "remove", path: "/data/k" }),
      json({}, { op: "add", path: "/metadata/annotations/a", value: 1 }),
    ]);
    expect(result.objects).toEqual([{ ...configMap, data: {}, metadata: { name: "config", annotations: { a: "1" } } }]);
    expect(result.blocked).toMatchObject([{ ref: { kind: "DaemonSet" }, patch: 0 }]);
    expect(result.outcomes.map(({ matched, failures }) => [matched.length, kinds(failures)])).toEqual([
      [2, ["DaemonSet"]],
      [2, []],
    ]);
  });

  test("names a renamed object as it was at first", () => {
    const { blocked } = applyPatches(objects, [
      json({ name: "config" }, { op: "replace", path: "/metadata/name", value: "renamed" }),
      json({ name: "renamed" }, { op: "remove", path: "/nothing" }),
    ]);
    expect(blocked).toMatchObject([{ ref: { name: "config" }, patch: 1 }]);
  });

  test.each([
    ["unreadable text", { target: { kind: "ConfigMap" }, patch: "a: b: c" }, ["ConfigMap"], /not valid YAML/],
    ["a bad expression", json({ kind: "ConfigMap", name: "(" }), ["ConfigMap"], /target.name cannot be read/],
    ["a bad selector", json({ name: "config", labelSelector: "a in b" }), ["ConfigMap"], /expected '\('/],
    ["no target to go by", json(undefined), ["DaemonSet", "ConfigMap"], /needs a target/],
  ])("with %s blocks whatever it may be meant for", (_, patch, blocked, error) => {
    const result = applyPatches(objects, [patch]);
    expect(kinds(result.blocked)).toEqual(blocked);
    expect(result.outcomes[0].error).toMatch(error);
  });

  test.each([
    [json({}, { op: "add", path: "/spec/tempalte/x", value: 1 }), 'does not exist; did you mean "template"?'],
    [json({}, { op: "add", path: "/metadata/annotations/a.io/b", value: 1 }), "write a / inside a key as ~1"],
    [json({}, { op: "remove", path: "/spec/template/spec/volumes/1" }), "index 1 is out of range"],
    [json({}, { op: "remove", path: "/metadata" }), "must leave the object its apiVersion, kind and metadata.name"],
    [json({}, { op: "add", path: "/metadata/labels", value: [] }), "must be maps"],
    [
      strategic({}, { spec: { template: { spec: { containers: [{ name: "b", env: {} }] } } } }),
      "spec.template.spec.containers[b].env is a list, but the patch has a map",
    ],
    [strategic({}, { spec: { $patch: "remove" } }), 'spec has $patch: "remove"; use delete, replace or merge'],
  ])("says where and why: %#", (patch, message) => {
    expect(failureOf(patch)).toContain(message);
  });

  test("cannot give two objects one identity", () => {
    const other = { ...configMap, metadata: { name: "other" } };
    const result = applyPatches(
      [configMap, other],
      [json({ name: "other" }, { op: "replace", path: "/metadata/name", value: "config" })],
    );
    expect(result.objects).toEqual([configMap]);
    expect(result.blocked[0].message).toContain("there already is a ConfigMap");
  });
});

test("a patch that matches nothing is no failure, with or without a target", () => {
  const result = applyPatches(objects, [strategic({ kind: "Service" }, {}), strategic(undefined, {})]);
  expect(result.objects).toEqual(objects);
  expect(result.outcomes).toEqual(Array(2).fill({ matched: [], failures: [], warnings: [] }));
});

test("a deleted object is neither returned nor blocked", () => {
  const result = applyPatches(objects, [strategic({ kind: "DaemonSet" }, { $patch: "delete" })]);
  expect([kinds(result.objects), kinds(result.origins), result.blocked]).toEqual([["ConfigMap"], ["ConfigMap"], []]);
});

test.each([
  strategic({ kind: "DaemonSet" }, { spec: { template: { spec: { containers: [{ name: "a", image: "i" }] } } } }),
  json({ kind: "DaemonSet" }, { op: "add", path: "/spec/template/spec/containers/0/image", value: "i" }),
])("what a patch leaves alone is shared with the input: %#", (patch) => {
  const [patched, untouched] = applyPatches(objects, [patch]).objects;
  expect(patched.spec.template.spec.containers[0].image).toBe("i");
  expect(patched.spec.template.spec.containers[1]).toBe(daemonSet.spec.template.spec.containers[1]);
  expect(patched.spec.template.spec.volumes).toBe(daemonSet.spec.template.spec.volumes);
  expect(untouched).toBe(configMap);
});

test.each([
  { target: { kind: "ConfigMap" }, patch: "kind: x\nmetadata: {name: x}\ndata: {__proto__: {polluted: 1}}" },
  json({ kind: "ConfigMap" }, { op: "add", path: "/data/__proto__", value: { polluted: 1 } }),
])("__proto__ is a key like any other: %#", (patch) => {
  expect(JSON.stringify(applyPatches(objects, [patch]).objects[1].data)).toBe('{"k":"v","__proto__":{"polluted":1}}');
  expect(failureOf(json({}, { op: "add", path: "/__proto__/polluted", value: 1 }))).toContain("does not exist");
  expect({}.polluted).toBeUndefined();
});

test("a patch saved with a BOM, CRLF and comments works like a clean one", () => {
  const clean = "kind: x\nmetadata:\n  name: x\ndata:\n  t: |\n    a\n    b\n  u: v\n";
  const apply = (patch) => applyPatches([configMap], [{ patch, target: {} }]).objects[0].data;
  expect(apply(`\uFEFF# note\n---\n${clean}---\n`.replaceAll("\n", "\r\n"))).toEqual({ k: "v", t: "a\nb\n", u: "v" });
});

describe("limits", () => {
  test("copies that double an object are refused", () => {
    const copies = Array.from({ length: 60 }, (_, i) => ({ op: "copy", from: "/spec", path: `/spec/c${i}` }));
    expect(failureOf(json({}, ...copies))).toContain("more than 1 MiB");
  });

  test("a keyed list of more than 1000 items is refused", () => {
    const volumes = Array.from({ length: 1001 }, (_, i) => ({ name: `v${i}` }));
    expect(failureOf(strategic({}, { spec: { template: { spec: { volumes } } } }))).toContain("more than 1000 items");
  });

  test("an expression that would backtrack for ever just does not match", () => {
    const long = { ...configMap, metadata: { name: `${"a".repeat(200)}b` } };
    expect(applyPatches([long], [json({ name: "(a+)+" })]).outcomes[0].matched).toEqual([]);
  });

  test("a text is parsed once, and forgotten when much has come after it", () => {
    expect(contentOf(json({}, { op: "remove", path: "/a" }))).toBe(contentOf(json({}, { op: "remove", path: "/a" })));
    const remember = memoize(() => ({}));
    const first = remember("first");
    for (const letter of "abcde") remember(letter.repeat(2 ** 20));
    expect(remember("first")).not.toBe(first);
  });

  test("no content makes the engine throw or lose track of an object", () => {
    const key = fc.constantFrom(
      "spec",
      "template",
      "containers",
      "env",
      "name",
      "metadata",
      "labels",
      "annotations",
      "finalizers",
      "constructor",
    );
    const { value } = fc.letrec((tie) => ({
      value: fc.oneof(
        { maxDepth: 6 },
        fc.constantFrom(null, "a", 1),
        fc.array(tie("value"), { maxLength: 2 }),
        fc.dictionary(key, tie("value"), { maxKeys: 4 }),
      ),
    }));
    const path = fc
      .array(fc.oneof(key, fc.constantFrom("0", "-")), { maxLength: 3 })
      .map((steps) => steps.map((step) => `/${step}`).join(""));
    const operation = fc.record({
      op: fc.constantFrom("add", "replace", "remove", "move", "copy", "test"),
      path,
      from: path,
      value,
    });
    const patch = fc.oneof(fc.dictionary(key, value, { maxKeys: 3 }), fc.array(operation, { maxLength: 2 }));
    fc.assert(
      fc.property(fc.array(patch, { maxLength: 3 }), (patches) => {
        const result = applyPatches(
          objects,
          patches.map((patch) => ({ patch, target: { labelSelector: "!x" } })),
        );
        expect(result.objects.length + result.blocked.length).toBe(2);
      }),
      { seed: 1, numRuns: 1000 },
    );
  });
});

describe("other forms", () => {
  const templateAfter = (patch) => applyPatches(objects, [upgradeLegacyPatch(patch)]).objects[0].spec.template;
  const template = {
    metadata: { labels: { l: "v" } },
    spec: { hostNetwork: true, volumes: [{ name: "v", $patch: "delete" }] },
  };
  const expected = {
    metadata: template.metadata,
    spec: { ...daemonSet.spec.template.spec, hostNetwork: true, volumes: [] },
  };

  test("a podTemplate is merged into its workload's template", () => {
    expect(templateAfter(podTemplatePatch(template, { kind: "DaemonSet", name: "linstor-satellite" }))).toEqual(
      expected,
    );
  });

  test.each([undefined, { kind: "Pod", name: "satellite", labelSelector: "dropped" }])(
    "a patch for Pod satellite goes to the template (target %j)",
    (target) => {
      const pod = { apiVersion: "v1", kind: "Pod", ...template, metadata: { name: "satellite", ...template.metadata } };
      expect(templateAfter({ target, patch: JSON.stringify(pod) })).toEqual(expected);
    },
  );

  test("a JSON patch for Pod satellite has both path and from moved", () => {
    const patch = json({ kind: "Pod", name: "satellite" }, { op: "move", from: "/spec/volumes", path: "/spec/moved" });
    expect(Object.keys(templateAfter(patch).spec)).toEqual(["containers", "moved"]);
  });

  test("only the exact kind and name count as the legacy form", () => {
    for (const target of [{ kind: "Pod" }, { kind: "Pod", name: "sat.*" }, { kind: "DaemonSet", name: "satellite" }]) {
      const patch = strategic(target, { kind: "Pod", metadata: { name: "satellite" } });
      expect(upgradeLegacyPatch(patch)).toBe(patch);
    }
  });
});
