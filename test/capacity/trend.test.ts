import fc from "fast-check";
import { expect, test } from "vitest";
import { historyData, historyIn } from "../../src/cluster/capacity/history.ts";
import { HistoryRecorder } from "../../src/cluster/capacity/recorder.ts";
import { DAY_MS, forecastPool } from "../../src/decide/pools/trend.ts";

const [GiB, HOUR, START] = [2 ** 30, 3_600_000, Date.UTC(2030, 0, 1)];
const SIZE = 1000 * GiB;

/** The real recorder, called every ten minutes of virtual time, on a ConfigMap in memory. */
function recording(stored = undefined) {
  const world = { now: START, writes: 0, stored, warnings: [], refuses: false };
  const client = {
    get: async () => world.stored,
    async apply(object) {
      if (world.refuses) throw new Error("refused");
      world.writes++;
      world.stored = object;
      return object;
    },
  };
  const clock = { now: () => world.now, date: () => new Date(world.now) };
  const log = { warn: ({ error }) => world.warnings.push(error) };
  const start = () => new HistoryRecorder({ client, clock, log, signal: new AbortController().signal });
  let recorder = start();
  const gibAt = (use) => use((world.now - START) / DAY_MS) * GiB;
  return Object.assign(world, {
    restart: () => (recorder = start()),
    samples: () => historyIn(world.stored)?.get("replicated/a/p") ?? [],
    /** `use` gives the GiB after so many days. */
    async run(days, use) {
      for (const end = world.now + days * DAY_MS; world.now < end; world.now += HOUR / 6)
        await recorder.take([{ kind: "replicated", node: "a", name: "p", sizeBytes: SIZE, usedBytes: gibAt(use) }]);
      const forecast = forecastPool(world.samples(), [world.now, gibAt(use)], SIZE);
      return { ...forecast, days: (Date.parse(forecast.fullAt) - world.now) / DAY_MS };
    },
  });
}

test("even growth is foreseen to within a tenth, at any rate and after any time", async () => {
  const rates = fc.double({ min: 3, max: 20, noNaN: true });
  await fc.assert(
    fc.asyncProperty(rates, fc.double({ min: 2.1, max: 35, noNaN: true }), async (rate, days) => {
      const forecast = await recording().run(days, (day) => 100 + rate * day);
      expect(Math.abs(forecast.days / (900 / rate - days) - 1)).toBeLessThan(0.1);
    }),
    { seed: 1, numRuns: 20 },
  );
});

test.for([
  ["nothing changes", () => 500],
  ["one restore adds a third", (day) => (day > 6.5 ? 800 : 500)],
  ["a restore was last night", (day) => (day > 9.6 ? 800 : 500)],
  ["each night's dump is deleted in the morning", (day) => 500 + 200 * ((day + 0.3) % 1)],
  ["it shrinks", (day) => 500 - 10 * day],
])("a pool is steady if %s", async ([, use]) => {
  expect(await recording().run(10, use)).toMatchObject({ state: "Steady" });
});

test.for([
  ["a clean-up", (day) => 500 + 20 * day - (day > 8.5 ? 400 : 0), 35],
  ["figures that come in steps of a hundredth", (day) => 500 + 10 * Math.floor(0.5 * day), 90],
  ["a quiet week before the last two days", (day) => 500 + 50 * Math.max(day - 8, 0), 8],
])("growth is seen through %s", async ([, use, days]) => {
  expect(Math.abs((await recording().run(10, use)).days / days - 1)).toBeLessThan(0.15);
});

test("it says when it has too little to go on, and a full pool needs no history", async () => {
  expect(await recording().run(1.5, (day) => 100 * day)).toMatchObject({
    state: "Unknown",
    why: "it takes 48 hours of history, and has 35",
  });
  expect(forecastPool([], [START, SIZE], SIZE)).toEqual({ state: "Full" });
});

test("a quiet pool is written once, whatever wobbles or restarts", async () => {
  const world = recording();
  for (let week = 0; week < 6; week++) {
    await world.run(7, (day) => 500 + 0.4 * Math.sin(50 * day));
    world.restart();
  }
  expect(world.writes).toBe(1);
});

test("a busy pool is written eight times a day at most, across restarts, and its history stays small", async () => {
  const world = recording();
  for (let hour = 0; hour < 60 * 24; hour++) {
    await world.run(1 / 24, (day) => 15 * day);
    world.restart();
  }
  expect(world.writes).toBeLessThanOrEqual(60 * 8);
  expect(world.samples().length).toBeLessThan(90);
  expect(world.now - world.samples()[0][0]).toBeGreaterThan(30 * DAY_MS);
});

test("a refused write is tried again", async () => {
  const world = Object.assign(recording(), { refuses: true });
  await world.run(0.1, () => 1);
  world.refuses = false;
  await world.run(0.01, () => 1);
  expect([world.writes, world.warnings[0]]).toEqual([1, "refused"]);
});

test("3,000 busy pools fit into a ConfigMap, and can still be judged", () => {
  const samples = Array.from({ length: 240 }, (_, index) => [START + index * 3 * HOUR, index * GiB]);
  const now = samples.at(-1)[0];
  const keys = Array.from(
    { length: 3_000 },
    (_, index) => `replicated/ip-10-0-1-${index}.eu-west-1.compute.internal/pool`,
  );
  const data = historyData(new Map(keys.map((key) => [key, samples])), now);
  expect(data["history.json"].length).toBeLessThan(2 ** 20);
  const { bytesPerDay } = forecastPool(historyIn({ data }).get(keys[0]), samples.at(-1), SIZE);
  expect(bytesPerDay / GiB).toBeCloseTo(8, 0);
});

test("a later release's history is left alone, and damage is passed over", async () => {
  const world = recording({ data: { "history.json": '{"version":2}' } });
  await world.run(1, () => 1);
  expect([world.writes, world.warnings[0]]).toEqual([0, expect.stringContaining("a later release")]);
  fc.assert(
    fc.property(fc.array(fc.oneof(fc.jsonValue(), fc.tuple(fc.maxSafeInteger(), fc.nat()))), (list) => {
      const data = { "history.json": JSON.stringify({ version: 1, pools: { a: list, b: [[1, 2]] } }) };
      const history = historyIn({ data });
      expect(history.get("b")).toEqual([[60_000, 2 * 2 ** 20]]);
      for (const [at] of history.get("a")) expect(new Date(at).getTime()).toBe(at);
    }),
    { seed: 1 },
  );
});
