import { execFileSync } from "node:child_process";
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { parseYaml, readYaml, writeYaml, YAML_LIMITS, YamlError } from "../../src/kube/model/yaml.ts";
import { binaries } from "../support/control-plane.ts";

/** What the real kubectl reads under `data`, without any server. */
function kubectlReads(data) {
  const input = `apiVersion: test/v1\nkind: Test\nmetadata: {name: a}\n${data}`;
  const args = [
    "patch",
    "--local",
    "--kubeconfig=/dev/null",
    "--filename=-",
    "--type=merge",
    "--patch={}",
    "--output=json",
  ];
  return JSON.parse(execFileSync(binaries.kubectl, args, { input, encoding: "utf8" })).data;
}

const words =
  `y Y n yes No ON off oN tRUE True ~ null Null nULL 0644 0o644 0O17 -0644 08 09.5 0x1F 0X1f -0x1 0b11 0b2 1_000 _1 1_
  1e3 1E+3 1e 1e999 .5 -.5 5. . +1 -0 1.10 1.2.3 1:30 190:20:30 2001-01-01 2001-01-01T00:00:00Z 1Gi 0x 0xFFFFFFFFFFFFFFFFFF = <<a`.split(
    /\s+/,
  );
const numeric = fc.string({ unit: fc.constantFrom(..."0178_.eE+xob"), minLength: 1, maxLength: 5 });
const awkward = fc.oneof(
  fc.constantFrom(...words, "<<", "", "__proto__", ".inf", "-"),
  numeric,
  fc.string({ unit: fc.constantFrom(..."a \n\t\r:#-'\"\\|>&*!%\u0085\u00a0\u2028\ufeffé\u001b") }),
);

describe("like the real kubectl", () => {
  test("unquoted words are read", () => {
    const all = [...words, ...fc.sample(numeric, { seed: 1, numRuns: 1000 })];
    const text = `data:\n${all.map((word) => `- ["${word}", ${word} ]\n`).join("")}`;
    expect(parseYaml(text).data).toEqual(kubectlReads(text));
  });

  test("keys, tags, anchors and merges are read", () => {
    const text = `data:
  keys: {on: 1, 010: 2, "no": 3, twice: 1, twice: 2}
  tags: [!!str 1, !!int "2", !!binary aGk=, !custom 3]
  base: &base {a: 1, b: &b 2}
  other: &other {a: 3, c: 4}
  after: {<<: [*base, *other], c: *b}
  before: {a: 0, <<: *base}
  empty:
  flow: [
    a,
  ]
  text: |
    no final line break`;
    expect(parseYaml(text).data).toEqual(kubectlReads(text));
  });

  test("what is written reads back the same", () => {
    const data = fc
      .sample(fc.tuple(awkward, awkward), { seed: 1, numRuns: 1500 })
      .map(([key, value]) => ({ [key]: value }));
    const text = writeYaml({ data });
    expect(parseYaml(text).data).toEqual(data);
    expect(kubectlReads(text)).toEqual(data);
  });
});

test("any JSON text is read as JSON", () => {
  fc.assert(
    fc.property(fc.jsonValue(), fc.constantFrom(0, 2, "\t"), (value, indent) => {
      const text = JSON.stringify({ value }, null, indent);
      expect(JSON.stringify(parseYaml(text))).toBe(JSON.stringify({ value }));
    }),
    { seed: 1 },
  );
});

test("a BOM, CRLF, comments and empty documents change nothing", () => {
  const text = "\uFEFF---\n# only a comment\n---\na: |\n  x\n  y\n---\n\uFEFFb: 1 # note\n---\n".replaceAll(
    "\n",
    "\r\n",
  );
  expect(readYaml(text).map(({ value }) => value)).toEqual([{ a: "x\ny\n" }, { b: 1 }]);
});

test("a field is located at its key, an absent one at its parent, and a repeated one is reported", () => {
  const [, document] = readYaml("a: 1\n---\nspec:\n  list:\n  - x\n  - name: a\n    name: b\n");
  expect(document.locate(["spec", "list", 1, "name"])).toEqual({ line: 7, column: 5 });
  expect(document.locate(["spec", "list", 5, "absent"])).toEqual({ line: 4, column: 3 });
  expect(document.duplicates).toEqual([{ path: ["spec", "list", 1, "name"], line: 7, column: 5 }]);
});

test("__proto__ is a key like any other", () => {
  expect(JSON.stringify(parseYaml("a: &a {__proto__: {x: 1}}\n<<: *a"))).toBe(
    '{"a":{"__proto__":{"x":1}},"__proto__":{"x":1}}',
  );
});

const bomb = Array.from({ length: 30 }, (_, i) => `a${i + 1}: &a${i + 1} [*a${i}, *a${i}, *a${i}]`).join("\n");

test.each([
  ["an alias bomb", `a0: &a0 []\n${bomb}`, /aliases expand to more than/],
  ["many aliases of a long text", `a: &a ${"x".repeat(2 ** 17)}\nb: [${"*a, ".repeat(200)}]`, /aliases expand/],
  ["deep brackets", "[".repeat(1_000_000), /nested more than 100 deep/],
  ["deep block lists", "- ".repeat(100_000), /nested more than 100 deep/],
  ["an anchor in itself", "a: &a [*a]", /line 1, column 8: an anchor contains itself/],
  ["an unknown alias", "a: *.example.com", /needs quotes/],
  ["an unfilled template", "a: 1\nb: {{ .Values.b }}", /line 2.*template/],
  ["infinity", "a: .inf", /put it in quotes/],
  ["a second document", "a: 1\n---\nb: 2", /line 3.*a second begins/],
  ["a code fence", "```yaml\na: 1\n```", /line 1.*Markdown code fence/],
  ["a no-break space", "a: 1\nb:\u00a02\nc: 3", /line 2.*no-break space/],
  ["a tab", "a:\n\tb: 1", /line 2/],
  ["too much text", "#".repeat(YAML_LIMITS.characters + 1), /longer than 16 MiB/],
])("%s is refused", (_, text, message) => {
  expect(() => parseYaml(text)).toThrow(message);
});

test("any text is either read or refused with a YamlError", () => {
  const piece = fc.constantFrom(..."a:-[]{},&*!|>'\"#?%\n \t", ": ", "- ", "<<: ", "---\n", "&a ", "*a", "!!set ");
  fc.assert(
    fc.property(fc.string({ unit: piece, maxLength: 20 }), (text) => {
      try {
        expect(readYaml(text).every((document) => document.locate(["a", 0]).line >= 1)).toBe(true);
      } catch (error) {
        expect(error).toBeInstanceOf(YamlError);
      }
    }),
    { seed: 1, numRuns: 2000 },
  );
});
