import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { parseCron } from "../../src/api/cron.ts";
import { retain } from "../../src/decide/retention.ts";

const HOUR = 3_600_000;
const iso = (ms) => new Date(ms).toISOString().slice(0, 16);
const kept = (times, keep, zone = undefined) => retain(times, (time) => Date.parse(`${time}Z`), keep, zone).kept;

describe("retention", () => {
  const everySixHours = Array.from({ length: 4 * 70 }, (_, index) => iso(Date.UTC(2026, 0, 1) + index * 6 * HOUR));

  test("keeps the newest of each period, and what any rule wants", () => {
    expect(kept(everySixHours, { last: 2, daily: 2, weekly: 2, monthly: 3 })).toEqual([
      "2026-03-11T18:00",
      "2026-03-11T12:00",
      "2026-03-10T18:00",
      "2026-03-08T18:00",
      "2026-02-28T18:00",
      "2026-01-31T18:00",
    ]);
  });

  test("ends a day where the time zone does", () => {
    expect(kept(everySixHours, { daily: 2 }, "Asia/Tokyo")).toEqual(["2026-03-11T18:00", "2026-03-11T12:00"]);
  });

  test("counts only periods that have an item, and a week across the new year as one", () => {
    const times = ["2027-01-03T10:00", "2026-12-28T10:00", "2026-12-27T10:00", "2020-05-05T10:00"];
    expect(kept(times, { weekly: 3 })).toEqual(times.toSpliced(1, 1));
  });

  test("counts the hour that comes twice as two", () => {
    const times = ["2026-10-25T01:30", "2026-10-25T00:30", "2026-10-24T23:30"];
    expect(kept(times, { hourly: 2 }, "Europe/Vienna")).toEqual(times.slice(0, 2));
  });

  test("keeps the newest, stays within the counts, and deleting as it goes loses nothing that it would keep", () => {
    const count = fc.option(fc.nat(4), { nil: undefined });
    const keeps = fc.record({ last: count, hourly: count, daily: count, weekly: count, monthly: count });
    const gaps = fc.array(fc.oneof(fc.integer({ min: 1, max: HOUR }), fc.integer({ min: 1, max: 400 * HOUR })), {
      minLength: 1,
      maxLength: 30,
    });
    const zones = fc.constantFrom("UTC", "Europe/Vienna", "Australia/Lord_Howe");
    const holds = (keep, steps, zone) => {
      const keptOf = (items) => retain(items, Number, keep, zone).kept;
      let [all, left, now] = [[], [], Date.UTC(2026, 2, 20)];
      for (const step of steps) {
        now += step;
        [all, left] = [[...all, now], keptOf([...left, now])];
      }
      expect(left[0]).toBe(now);
      expect(left.length).toBeLessThanOrEqual(
        Math.max(
          Object.values(keep).reduce((sum, one = 0) => sum + one, 0),
          1,
        ),
      );
      expect(left).toEqual(keptOf(all));
    };
    fc.assert(fc.property(keeps, gaps, zones, holds), { seed: 1 });
  });
});

describe("a cron line", () => {
  function runs(line, zone, from, count) {
    const next = parseCron(line, zone);
    const times = [Date.parse(`${from}Z`)];
    while (times.length <= count) times.push(next(times.at(-1)));
    return times.slice(1).map(iso);
  }

  test("is in UTC unless a zone is given", () => {
    expect(runs("@daily", undefined, "2026-06-01T12:00", 1)).toEqual(["2026-06-02T00:00"]);
    expect(runs("0 2 * * sun", "America/New_York", "2026-06-01T12:00", 1)).toEqual(["2026-06-07T06:00"]);
  });

  test.each(["30 2 * * *", "30 2,14 * * *"])("%s runs once on the nights when the clocks change", (line) => {
    const nights = (from) =>
      runs(line, "Europe/Vienna", from, 4)
        .filter((time) => time.slice(11) < "06")
        .slice(0, 2);
    expect(nights("2026-03-28T20:00")).toEqual(["2026-03-29T01:00", "2026-03-30T00:30"]);
    expect(nights("2026-10-24T20:00")).toEqual(["2026-10-25T00:30", "2026-10-26T01:30"]);
  });

  test.each([
    ["0 25 * * *", /hour: 25/],
    ["0 2 * *", /no cron line/],
    ["* * * * * *", /no cron line/],
    ["2030-01-01T00:00:00", /no cron line/],
    ["@reboot", /no cron line/],
    ["*/0 * * * *", /no cron line/],
    ["0 0 30 2 *", /never comes/],
    ["TZ=UTC 0 2 * * *", /time zone/],
    ["", /no cron line/],
  ])("%j is refused", (line, message) => {
    expect(parseCron(line)).toMatchObject({ field: "schedule", message: expect.stringMatching(message) });
  });

  test("of any text is refused, or moves forward by whole minutes", () => {
    const field = fc.oneof(
      fc.constantFrom("*", "1", "*/7", "2-5"),
      fc.string({ unit: fc.constantFrom(..."0139*/-,?L#W+"), maxLength: 4 }),
    );
    const holds = (fields, from) => {
      const next = parseCron(fields.join(" "), "Europe/Vienna");
      if (typeof next !== "function") return next.field === "schedule";
      return next(from) > from && next(from) % 60_000 === 0;
    };
    const times = fc.integer({ min: Date.UTC(2026, 0), max: Date.UTC(2030, 0) });
    fc.assert(fc.property(fc.array(field, { minLength: 5, maxLength: 5 }), times, holds), { seed: 1, numRuns: 300 });
  });
});
