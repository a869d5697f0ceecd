import fc from "fast-check";
import { expect, test } from "vitest";
import { sharer } from "../../src/runtime/model/share.ts";

test("equal parts become one object, and an item never becomes another", () => {
  const make = () => ({ spec: { modes: ["ReadWriteOnce"] } });
  const [a, b] = [make(), make()].map(sharer());
  expect(b.spec).toBe(a.spec);
  expect(b).not.toBe(a);
});

test("no item's value changes", () => {
  // Few keys and values, so that near misses are common.
  const { value } = fc.letrec((tie) => ({
    value: fc.oneof(
      { maxDepth: 3 },
      fc.constantFrom(0, "0", null, undefined, "a rather long text", "another long text"),
      fc.array(tie("value"), { maxLength: 2 }),
      fc.dictionary(fc.constantFrom("a", "0", "", "length", "constructor", "__proto__"), tie("value"), { maxKeys: 2 }),
    ),
  }));
  const entries = (one) =>
    typeof one === "object" && one
      ? [
          Array.isArray(one),
          Object.keys(one)
            .sort()
            .map((key) => [key, entries(one[key])]),
        ]
      : one;
  fc.assert(
    fc.property(fc.array(value, { minLength: 30, maxLength: 60 }), (values) => {
      const items = values.map((one) => structuredClone({ one }));
      expect(entries(items.map(sharer()))).toEqual(entries(values.map((one) => ({ one }))));
    }),
    { seed: 1, numRuns: 40 },
  );
});
