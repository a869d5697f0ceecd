import fc from "fast-check";
import { expect, test } from "vitest";
import { InTurn } from "../../src/runtime/in-turn.ts";

test("work on one key never overlaps and keeps its order, whatever fails and whenever it ends", async () => {
  const jobs = fc.array(fc.record({ keys: fc.subarray(["a", "b", "c"]), fails: fc.boolean() }), { maxLength: 12 });
  const property = fc.asyncProperty(fc.scheduler(), jobs, async (scheduler, all) => {
    const turns = new InTurn();
    const log = { a: [], b: [], c: [] };
    const results = all.map(async ({ keys, fails }, index) => {
      await scheduler.schedule(Promise.resolve());
      const asked = keys.map((key) => ({ key, entry: { index, ended: false } }));
      for (const { key, entry } of asked) log[key].push(entry);
      return turns.run(keys, async () => {
        for (const { key, entry } of asked) expect(log[key].find(({ ended }) => !ended)).toBe(entry);
        await scheduler.schedule(Promise.resolve());
        for (const { entry } of asked) entry.ended = true;
        if (fails) throw "failed";
        return index;
      });
    });
    const outcomes = await scheduler.waitFor(Promise.all(results.map((one) => one.catch((error) => error))));
    expect(outcomes).toEqual(all.map(({ fails }, index) => (fails ? "failed" : index)));
  });
  await fc.assert(property, { seed: 1 });
});

test("a free key begins at once, while another is busy", () => {
  const turns = new InTurn();
  const begun = [];
  for (const key of ["a", "a", "b"]) void turns.run([key], () => new Promise(() => begun.push(key)));
  expect(begun).toEqual(["a", "b"]);
});
