import fc from "fast-check";
import { expect, test } from "vitest";
import * as z from "zod";
import { parseJson, readData } from "../../src/linstor/answers.ts";
import { listReader } from "../../src/runtime/model/list-reader.ts";

const schema = z.array(z.looseObject({ name: z.string() }));
const request = { method: "GET", route: "/v1/view/resources", path: "/v1/view/resources" } as const;
const padding = "x".repeat(3_000);

function read(text: string, chunkLength = 16_384) {
  const taken: unknown[] = [];
  const take = listReader(/^\[/, (list) => {
    const { success, data = [] } = schema.safeParse(parseJson(list));
    taken.push(...data);
    return success;
  });
  let [rest, longest] = ["", 0];
  for (let at = 0; at < text.length; at += chunkLength) {
    rest = take(rest + text.slice(at, at + chunkLength));
    longest = Math.max(longest, rest.length);
  }
  const last = readData(request, { status: 200, text: rest }, schema, taken.length);
  return { items: [...taken, ...last], longest };
}

const list = (count: number) => Array.from({ length: count }, (_, index) => ({ name: `pvc-${index}`, padding }));

test("a long list is never held whole", () => {
  const { items, longest } = read(JSON.stringify(list(500)));
  expect(items).toEqual(list(500));
  expect(longest).toBeLessThan(50_000);
});

test("what looks like the end of an item inside one changes nothing", () => {
  const inner = fc.constantFrom(null, '},{"name":', "]", [{ name: "a" }, { name: "b" }], [[{}, { name: padding }]]);
  const item = fc.tuple(fc.string(), inner, inner).map(([name, before, after]) => ({ name, before, padding, after }));
  fc.assert(
    fc.property(
      fc.array(item, { minLength: 15, maxLength: 60 }),
      fc.integer({ min: 500, max: 70_000 }),
      (items, size) => {
        expect(read(JSON.stringify(items), size).items).toEqual(items);
        expect(read(JSON.stringify(items, null, 1), size).items).toEqual(items);
      },
    ),
    { seed: 1, numRuns: 40 },
  );
});

test("what surrounds a list is left as it is", () => {
  const text = JSON.stringify({ kind: "PodList", items: list(100), metadata: { continue: "next" } });
  const taken: unknown[] = [];
  const take = listReader(/^\{[^[]*"items":\[/, (items) => taken.push(...JSON.parse(items)) > 0);
  const rest = JSON.parse((text.match(/.{1,9000}/g) ?? []).reduce((kept, chunk) => take(kept + chunk), ""));
  expect(taken.length).toBeGreaterThan(80);
  expect({ ...rest, items: [...taken, ...rest.items] }).toEqual(JSON.parse(text));
});

test("no part of a long list is taken for the whole", () => {
  const text = JSON.stringify(list(40));
  const ends = [...text.matchAll(/},/g)].flatMap(({ index }) => [index + 1, index + 2, index + 3]);
  for (const length of [...ends, text.length - 1]) expect(() => read(text.slice(0, length))).toThrow("is not JSON");
});

test("a malformed item is named by its place in the whole list", () => {
  expect(() => read(JSON.stringify(list(200).with(120, { name: 5 } as never)))).toThrow("unexpected value at 120.name");
});
