import { describe, expect, test } from "vitest";
import { degradation, layoutOf, lossBlockers, outageBlockers } from "../../src/decide/safety.ts";
import { OK, SYNC, TIE, volume } from "./volumes.ts";

describe("node a may go down for a while", () => {
  test.each([
    [{ a: OK, b: OK, c: TIE }, {}, undefined],
    [{ a: TIE, b: OK, c: OK }, {}, undefined],
    [{ a: OK, b: OK }, {}, undefined],
    [{ a: TIE, b: OK }, {}, undefined],
    [{ a: SYNC, b: OK, c: TIE }, {}, undefined],
    [{ a: OK }, {}, "OnlyCopy"],
    [{ a: OK, b: OK }, { cut: ["a", "b"] }, "LastGoodCopy"],
    [{ a: OK, b: OK, c: TIE }, { cut: ["a", "b"], inUse: "a" }, "LastGoodCopy"],
    [{ a: OK, b: SYNC, c: TIE }, {}, "LastGoodCopy"],
    [{ a: OK, b: null, c: TIE }, {}, "LastGoodCopy"],
    [{ a: OK, b: OK, c: null }, {}, "Quorum"],
    [{ a: TIE, b: OK, c: null }, {}, "Quorum"],
    [{ a: OK, b: OK, c: OK }, { cut: ["b", "c"] }, "Quorum"],
    [{ a: OK, b: OK, c: OK, d: OK, e: OK }, { inUse: "b", cut: ["b", "c", "d"] }, "Quorum"],
  ])("%j %j: blocked by %s", (states, options, reason) => {
    expect(outageBlockers(layoutOf(volume("v", states, options)), "a", new Set())[0]?.reason).toBe(reason);
  });

  test("not beside a node that is going down too, and the message shows a resync's progress", () => {
    const healthy = layoutOf(volume("v", { a: OK, b: OK, c: OK }));
    expect(outageBlockers(healthy, "a", new Set(["b"]))[0].message).toBe("v would lose quorum: b is going down too");
    expect(lossBlockers(healthy, "a", new Set(["b"]))).toEqual([]);
    expect(lossBlockers(layoutOf(volume("v", { a: OK, b: SYNC })), "a", new Set())[0].message).toContain(
      `b is ${SYNC}`,
    );
  });

  test("and not for good after a split brain, in which both sides say that they are up to date", () => {
    const split = layoutOf(volume("v", { a: OK, b: OK }, { cut: ["a", "b"] }));
    expect(lossBlockers(split, "a", new Set())).toMatchObject([{ reason: "LastGoodCopy" }]);
  });

  test("a cut link degrades a volume whose disks are all up to date", () => {
    const of = (options) => degradation(layoutOf(volume("v", { a: OK, b: OK, c: TIE }, options)).get("a")[0]);
    expect([of({}), of({ cut: ["a", "b"] })]).toEqual([undefined, "v on a is not connected to b"]);
  });
});
