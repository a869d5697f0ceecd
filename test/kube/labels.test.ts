import fc from "fast-check";
import { expect, test } from "vitest";
import {
  hasLabels,
  labelKeyProblem,
  labelValueProblem,
  matchesRequirements,
  parseSelector,
} from "../../src/kube/model/labels.ts";
import { nearest } from "../../src/kube/model/suggest.ts";

const labels = { a: "x", n: "10", empty: "", "example.com/in": "in" };

test.each([
  "",
  " ",
  "a",
  "a=x",
  "a == x",
  "a!=y",
  "b!=y",
  "!b",
  "a in (x, y)",
  "b notin (x)",
  "empty=",
  "empty in ()",
  "n>9,n<11",
  "example.com/in in (in)",
  "!constructor",
])("the selector %j matches", (text) => expect(matchesRequirements(parseSelector(text), labels)).toBe(true));

test.each(["b", "!a", "a=y", "a=x,b", "a notin (x)", "b in (x)", "b=", "n>10", "a>1", "toString"])(
  "the selector %j does not match",
  (text) => expect(matchesRequirements(parseSelector(text), labels)).toBe(false),
);

test.each(["a,", ",a", "a b", "a=x y", "!a=x", "a in x", "a in (x", "a>x", "=x", "a/b/c", "a=-x", "a: x"])(
  "the selector %j is refused",
  (text) => expect(() => parseSelector(text)).toThrow(/^(expected|the (key|value))/),
);

test("a selector as text and as an object mean the same", () => {
  const word = fc.constantFrom("a", "b", "c");
  const expression = fc.record({
    key: word,
    operator: fc.constantFrom("In", "NotIn"),
    values: fc.array(word, { minLength: 1 }),
  });
  fc.assert(
    fc.property(
      fc.dictionary(word, word),
      fc.array(expression, { maxLength: 2 }),
      fc.dictionary(word, word),
      (matchLabels, matchExpressions, actual) => {
        const text = [
          ...Object.entries(matchLabels).map((entry) => entry.join("=")),
          ...matchExpressions.map(({ key, operator, values }) => `${key} ${operator.toLowerCase()} (${values})`),
        ].join();
        expect(matchesRequirements(parseSelector(text), actual)).toBe(
          hasLabels(matchLabels, actual) && matchesRequirements(matchExpressions, actual),
        );
      },
    ),
    { seed: 1 },
  );
});

test("label keys and values follow Kubernetes' syntax", () => {
  const good = ["a", "A_b.c-9", "example.com/a", "x".repeat(63)];
  const bad = ["", "/a", "a/", "Example.com/a", "a..b/c", "-a", "a b", "a\n", "x".repeat(64), `${"x".repeat(254)}/a`];
  expect([...good, ...bad].filter((key) => !labelKeyProblem(key))).toEqual(good);
  expect(["", "a.b", "a/b", "a_", "x".repeat(64)].filter((value) => !labelValueProblem(value))).toEqual(["", "a.b"]);
});

test.each([
  ["storagepools", "storagePools"],
  ["storagePool", "storagePools"],
  ["pacthes", "patches"],
  ["lvmThinPol", "lvmThinPool"],
  ["zfsPools", undefined],
  ["x", undefined],
  ["", undefined],
])("the nearest word to %j is %j", (word, meant) => {
  expect(nearest(word, ["y", "patches", "storagePools", "lvmPool", "lvmThinPool"])).toBe(meant);
});
