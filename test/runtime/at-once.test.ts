import { setImmediate as turn } from "node:timers/promises";
import fc from "fast-check";
import { expect, test } from "vitest";
import { eachAtOnce, mapAtOnce } from "../../src/runtime/at-once.ts";

test("results keep the order of the items, and exactly as many run at once as are allowed", async () => {
  const property = fc.asyncProperty(fc.array(fc.nat(3)), fc.integer({ min: 1, max: 5 }), async (delays, width) => {
    let [running, most] = [0, 0];
    const results = await mapAtOnce([...delays.entries()], width, async ([index, turns]) => {
      most = Math.max(most, ++running);
      for (let passed = 0; passed <= turns; passed++) await turn();
      running--;
      return index;
    });
    expect(results).toEqual([...delays.keys()]);
    expect(most).toBe(Math.min(width, delays.length));
  });
  await fc.assert(property, { seed: 1 });
});

test("when every item fails, the rest of a long list is not begun", async () => {
  let begun = 0;
  const work = mapAtOnce([...Array(100).keys()], 4, async () => {
    begun++;
    await turn();
    throw new Error("down");
  });
  await expect(work).rejects.toThrow("down");
  for (let passed = 0; passed < 100; passed++) await turn();
  expect(begun).toBeLessThanOrEqual(8);
});

test.each([
  ["stop", ["slow"]],
  ["goOn", ["later", "slow"]],
] as const)("a failure is thrown only after the work under way has ended, with %s", async (afterFailure, expected) => {
  const ended: string[] = [];
  const work = eachAtOnce(["slow", "broken", "later"], { width: 2, afterFailure }, async (item) => {
    if (item === "broken") throw new Error(item);
    if (item === "slow") await turn();
    ended.push(item);
  });
  await expect(work).rejects.toThrow("broken");
  expect(ended).toEqual(expected);
});
