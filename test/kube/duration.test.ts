import fc from "fast-check";
import { expect, test } from "vitest";
import { parseDuration } from "../../src/kube/model/duration.ts";

test("terms add up", () => {
  const property = fc.property(fc.nat(99), fc.nat(99), fc.nat(99), fc.nat(999), (h, m, s, ms) => {
    expect(parseDuration(`${h}h${m}m${s}s${ms}ms`)).toBe(((h * 60 + m) * 60 + s) * 1000 + ms);
  });
  fc.assert(property, { seed: 1 });
  expect(["0", "1.5m", "-.5s", "2000us"].map(parseDuration)).toEqual([0, 90_000, -500, 2]);
});

test.each(["", "5", "1d", "5m ", "m", "1e3s", "--1s", "2562048h"])("%j is no duration", (text) => {
  expect(parseDuration(text)).toBeUndefined();
});
