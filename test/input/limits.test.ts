import { readFileSync } from "node:fs";
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { LIMITS } from "../../src/api/limits.ts";
import { matchesWord, patternOf } from "../../src/api/pattern.ts";
import { formatProblem, isError } from "../../src/api/problem.ts";
import { validate, validateManifest } from "../../src/api/validate.ts";
import { LIMITS as BACKUP } from "../../src/backup/format.ts";
import { YAML_LIMITS } from "../../src/kube/model/yaml.ts";
import { MAX_BODY_BYTES } from "../../src/operator/admission/server.ts";
import { applyPatches } from "../../src/patch/apply.ts";
import { readImageDocument } from "../../src/render/image-document.ts";
import { cluster, configuration, withPools } from "../api/objects.ts";

const times = (length, make) => Array.from({ length }, (_, index) => make(index));
const nested = (depth) => JSON.parse(`${'{"a":'.repeat(depth)}1${"}".repeat(depth)}`);
const json = (operations, target = {}) => ({ target, patch: JSON.stringify(operations) });
const patched = (...patches) => cluster({ patches });
const errors = (object) => validate(object).filter(isError).map(formatProblem);
const expanding = (valueTemplate) => [
  { name: "Aux/a", expandFrom: { nodeFieldRef: "metadata.labels", valueTemplate } },
];
/** 35,000 values, in a key that is then replaced. */
const aliases = `kind: a\nmetadata: {name: a}\nx: [&a [${"1,".repeat(180)}], &b [${"*a,".repeat(190)}]]\nx: 1`;

describe("a resource", () => {
  test.each([
    ["nesting", cluster({ controller: { podTemplate: nested(9000) } }), /^spec.controller.podTemplate.a.*100 deep/],
    ["entries", cluster({ tolerations: times(1001, () => ({ key: "a" })) }), /^spec.tolerations: .*1000 items/],
    ["values", configuration({ podTemplate: { a: times(100_000, () => 1) } }), /^spec: .*100000 values/],
    ["patch text", patched(...times(3, () => ({ target: {}, patch: `[] #${"x".repeat(2 ** 19)}` }))), /\[1]: .*1 MiB/],
    ["aliases over several patches", patched(...times(900, () => ({ patch: aliases }))), /\[2]: .*100000 values/],
    ["a long expression", patched(json([], { name: ".".repeat(1001) })), /target.name: .*longer than 1000/],
    ["a repeat count", patched(json([], { name: "(?:.?){1000}(?:.?){1000}" })), /target.name: .*2500 instructions/],
    ["many expressions", patched(...times(900, (i) => json([], { name: `.{999}${i}` }))), /\[19]: .*20000 char/],
    ["placeholders", configuration({ properties: expanding("$2".repeat(11)) }), /expandFrom: .*10 placeholders/],
    ["a template", withPools({ name: "fast", lvmPool: {}, properties: expanding("x".repeat(1000)) }), /1000 char/],
  ])("past the limit on %s gets one error that names it", (_, object, message) => {
    expect(errors(object)).toEqual([expect.stringMatching(message)]);
    expect(validateManifest(object).problems.filter(isError)).toHaveLength(1);
  });

  test("may name 5,000 nodes, hold 1,000 pools, and use the repeat counts that names need", () => {
    const matchFields = [{ key: "metadata.name", operator: "In", values: times(5000, (i) => `node-${i}`) }];
    const storagePools = times(1000, (i) => ({ name: `pool-${i}`, lvmPool: {} }));
    const patches = [json([], { name: "[a-z0-9.-]{1,253}" })];
    const nodeAffinity = { nodeSelectorTerms: [{ matchFields }] };
    expect(validate(configuration({ nodeAffinity, storagePools, patches }))).toEqual([]);
  });

  test("is not read beyond its fifth unreadable patch", () => {
    expect(errors(patched(...times(900, () => ({ patch: "[" }))))).toHaveLength(5);
  });

  test("that is stored past a limit can still lose its finalizer", () => {
    const stored = cluster({ controller: { podTemplate: nested(200) } });
    expect(validate(stored, stored).map(({ severity }) => severity)).toEqual(["warning"]);
  });
});

describe("valid patches that would take too long", () => {
  const pod = { apiVersion: "v1", kind: "Pod", metadata: { name: "a" }, spec: {} };
  const other = { ...pod, metadata: { name: "other" } };
  const add = (path, value) => ({ op: "add", path, value });
  const text = add("/spec/b", "x".repeat(100_000));
  const volumes = times(1000, (i) => ({ name: `v${i}` }));
  const wide = add(
    "/spec",
    times(5000, () => 1),
  );

  test.each([
    ["small edits of a long list", [json([wide, ...times(900, () => add("/spec/0", 1))])]],
    ["copies", [json([text]), ...times(900, (i) => json([{ op: "copy", from: "/spec/b", path: `/spec/c${i}` }]))]],
    ["long keyed lists", times(9, () => ({ patch: JSON.stringify({ ...pod, spec: { volumes } }) }))],
  ])("stop, and block only what they are for: %s", (_, patches) => {
    const aimed = patches.map((patch) => ({ ...patch, target: { name: "a" } }));
    const { objects, blocked } = applyPatches([pod, other], aimed);
    expect(blocked).toMatchObject([{ ref: { name: "a" }, message: expect.stringContaining("1000000 steps") }]);
    expect(objects).toEqual([other]);
  });

  test("cannot nest an object deeper than each may be itself", () => {
    const patch = json([add("/spec", nested(90)), add(`/spec${"/a".repeat(80)}`, nested(90))]);
    expect(applyPatches([pod], [patch]).blocked[0].message).toContain("nested more than 100 deep, at spec.a");
  });
});

test.each([
  [["(?:.?){1000}(?:.?){1000}"], "2500 instructions"],
  [times(900, (i) => `.{999}${i}`), "20000 characters and instructions"],
])("an image document's expressions have the same limits: %#", (patterns, message) => {
  const match = patterns.map((osImage) => ({ osImage, image: "a" }));
  const { document, problems } = readImageDocument("a", JSON.stringify({ components: { a: { match } } }));
  expect(document).toBeUndefined();
  expect(problems.map(formatProblem)).toEqual([expect.stringContaining(message)]);
});

test("the reference page states the limits that the code has", () => {
  const page = readFileSync(new URL("../../docs/reference/limits.md", import.meta.url), "utf8");
  const rows = {
    "A manifest file": YAML_LIMITS.characters,
    Nesting: YAML_LIMITS.depth,
    "Values that aliases expand to": YAML_LIMITS.aliasedValues,
    "Values in `spec`": LIMITS.values,
    "Items in a list of maps": LIMITS.entries,
    "Name, templates and delimiter": LIMITS.templateCharacters,
    "`$1` and `$2`": LIMITS.templatePlaceholders,
    "Text of all": LIMITS.patchCharacters,
    "Data that one JSON patch": LIMITS.copiedCharacters,
    "Work of applying": LIMITS.patchSteps,
    "Length of one": LIMITS.patternCharacters,
    "Compiled size of one": LIMITS.patternInstructions,
    "Both added up": LIMITS.patternsTogether,
    "A backup file": BACKUP.file,
    "Its content, unpacked": BACKUP.unpacked,
    "Objects in it": BACKUP.objects,
    "One of those objects": BACKUP.line,
    "An admission request": MAX_BODY_BYTES,
  };
  for (const [start, limit] of Object.entries(rows)) {
    const row = page.split("\n").find((line) => line.startsWith(`| ${start}`));
    const [, digits, mebi] = /^\|[^|]+\| ([\d,]+)( MiB)?/.exec(row);
    expect(Number(digits.replaceAll(",", "")) * (mebi ? 2 ** 20 : 1), start).toBe(limit);
  }
});

test("a thousand patches may each name a node whose name has dots", () => {
  const name = (index) => `ip-10-0-${index}-1.eu-central-1.compute.internal`;
  const patches = times(1000, (index) => json([], { kind: "LinstorSatellite", name: name(index) }));
  expect(errors(patched(...patches))).toEqual([]);
});

test("a word with dots matches what it would as an expression", () => {
  const of = (...letters) => fc.string({ unit: fc.constantFrom(...letters), maxLength: 3 });
  fc.assert(
    fc.property(of("a", "-", "."), of("a", "-", ".", "\n", "😀"), (word, text) => {
      expect(matchesWord(word, text)).toBe(patternOf(word, { whole: true }).test(text));
    }),
    { seed: 1, numRuns: 2000 },
  );
});
