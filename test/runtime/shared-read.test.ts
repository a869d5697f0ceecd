import { setImmediate as settle } from "node:timers/promises";
import { expect, test } from "vitest";
import { sharedRead } from "../../src/runtime/shared-read.ts";

test("callers share a read, but never one that began before they asked, nor its failure", async () => {
  const reads = [];
  const read = sharedRead(() => new Promise((resolve, reject) => reads.push({ resolve, reject })));
  const early = Promise.allSettled([read(), read()]);
  await settle();
  const late = Promise.all([read(), read()]);
  await settle();
  expect(reads).toHaveLength(1);
  reads[0].reject("lost");
  expect((await early).map(({ reason }) => reason)).toEqual(["lost", "lost"]);
  await settle();
  reads[1].resolve("new");
  expect(await late).toEqual(["new", "new"]);
  expect(reads).toHaveLength(2);
});
