import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { changesBetween } from "../../src/console/changes.ts";
import { Watcher } from "../../src/console/watcher.ts";
import { sleep, systemClock } from "../../src/runtime/clock.ts";

beforeEach(() => void vi.useFakeTimers());
afterEach(() => void vi.useRealTimers());

function watching(readMs) {
  const cluster = { reads: 0, readMs, error: undefined };
  async function read() {
    cluster.reads++;
    await sleep(systemClock, cluster.readMs);
    if (cluster.error) throw new Error(cluster.error);
    return cluster.reads;
  }
  const watcher = new Watcher({ read, onRead() {}, intervalMs: 5_000, clock: systemClock });
  /** Three tabs, each asking every 100 ms. */
  async function stayOpen(ms) {
    const seen = [];
    for (let at = 0; at < ms; at += 100) {
      seen.push(watcher.ask(), watcher.ask(), watcher.ask());
      await vi.advanceTimersByTimeAsync(100);
    }
    return seen;
  }
  return { cluster, watcher, stayOpen };
}

test.each([
  [1_000, 10],
  [4_000, 3],
])("with readings of %i ms, any number of tabs cause %i a minute, and none is stale", async (readMs, reads) => {
  const { cluster, stayOpen } = watching(readMs);
  expect((await stayOpen(60_000)).filter(({ stale }) => stale)).toEqual([]);
  expect(cluster.reads).toBe(reads);
});

test("without a page nothing is read, and the old reading is then called stale until there is a new one", async () => {
  const { cluster, watcher, stayOpen } = watching(100);
  await stayOpen(1_000);
  await vi.advanceTimersByTimeAsync(3_600_000);
  expect(cluster.reads).toBe(1);
  expect(watcher.ask()).toMatchObject({ serial: 1, stale: true });
  expect((await stayOpen(1_000)).at(-1)).toMatchObject({ serial: 2, stale: false });
});

test("a reading that hangs or fails makes the last one stale, and keeps it", async () => {
  const { cluster, watcher, stayOpen } = watching(100);
  await stayOpen(1_000);
  Object.assign(cluster, { readMs: 15_000, error: "no answer" });
  expect((await stayOpen(11_000)).at(-1)).toEqual({ serial: 1, stale: true, readAt: expect.any(String) });
  expect((await stayOpen(10_000)).at(-1)).toMatchObject({ serial: 1, stale: true, error: "no answer" });
  expect(watcher.latest).toBe(1);
});

test("what happens to many volumes at once is one change, and coming back into sight is no move", () => {
  const seen = (state, replicas) => ({ nodes: [], volumes: ["a", "b"].map((name) => ({ name, state, replicas })) });
  const on = (node) => [{ node, diskful: false, inUse: true }];
  const texts = (before, after) => changesBetween(before, after, "").map(({ names, text }) => `${names}: ${text}`);
  expect(texts(seen("Healthy", on("n1")), seen("Healthy", on("n1")))).toEqual([]);
  expect(texts(seen("Unknown", []), seen("Healthy", on("n1")))).toEqual(["a,b: Healthy, was Unknown"]);
  expect(texts(seen("Healthy", on("n1")), seen("Healthy", on("n2")))).toEqual(["a,b: Now in use on n2"]);
});
