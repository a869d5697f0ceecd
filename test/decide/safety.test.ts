import { describe, expect, test } from "vitest";
import { degradation, isCutOff, lossBlockers, outageBlockers } from "../../src/decide/disruption/safety.ts";
import { layoutOf } from "../../src/decide/volumes/replicas.ts";
import { CLIENT, OK, SYNC, TIE, volume } from "./volumes.ts";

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
    [{ a: OK, b: OK }, { quorum: "majority" }, "TooFewVoters"],
    [{ a: OK, b: OK, c: OK }, { quorum: "all" }, "TooFewVoters"],
    [{ a: OK, b: OK, c: TIE }, { quorum: "all" }, undefined],
    [{ a: OK, b: OK, c: TIE }, { quorum: 2 }, "TooFewVoters"],
    [{ a: OK, b: OK, c: OK }, { quorum: 2 }, undefined],
    [{ a: OK, b: OK }, { quorum: 1 }, undefined],
    [{ a: OK, b: OK, c: TIE }, { upToDate: 2 }, "TooFewVoters"],
    [{ a: OK, b: OK, c: SYNC }, { upToDate: 2 }, "Quorum"],
    [{ a: OK, b: OK, c: null }, { quorum: "off" }, undefined],
    // A connected disk votes in any state.
    [{ a: TIE, b: OK, c: SYNC }, {}, undefined],
    [{ a: TIE, b: OK, c: "Failed" }, {}, undefined],
    [{ a: OK, b: OK, c: TIE, d: TIE }, { inUse: "d" }, undefined],
    [{ a: OK, b: OK, c: TIE, d: TIE }, { inUse: "d", cut: ["b", "c"] }, "Quorum"],
    [{ a: OK, b: OK, c: CLIENT }, { inUse: "c" }, "TooFewVoters"],
    [{ a: OK, b: OK, c: TIE, d: CLIENT }, { inUse: "d" }, undefined],
    [{ a: OK, b: OK, c: TIE, d: CLIENT }, { cut: ["b", "d"] }, undefined],
    [{ a: CLIENT, b: OK, c: null, d: TIE }, {}, undefined],
    [{ a: OK, b: OK, c: TIE }, { quorum: "off", inUse: "c", cut: ["b", "c"] }, "Quorum"],
    // A tie-breaker does not bring quorum back.
    [{ a: OK, b: OK, c: TIE }, { scores: { b: 0 } }, "Quorum"],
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
    expect(lossBlockers(split, "a", new Set())).toMatchObject([{ reason: "UnprovenCopy" }]);
  });

  test("not while its quorum setting is unknown", () => {
    const unknown = volume("v", { a: OK, b: OK, c: OK }).map((one) => ({ ...one, quorum: undefined }));
    expect(outageBlockers(layoutOf(unknown), "a", new Set())).toMatchObject([{ reason: "Quorum" }]);
  });

  test("beside a deleted attachment on a dead node, once the disks have forgotten it", () => {
    const deleted = (all) => ({ ...all[3], flags: ["DISKLESS", "DELETE"] });
    const listed = volume("v", { a: OK, b: OK, c: TIE, d: null });
    const reasons = [listed.slice(0, 3), volume("v", { a: OK, b: OK, c: TIE })].map(
      (rest) => outageBlockers(layoutOf([...rest, deleted(listed)]), "a", new Set())[0]?.reason,
    );
    expect(reasons).toEqual(["Quorum", undefined]);
  });

  test("a cut link degrades a volume whose disks are all up to date", () => {
    const of = (options) => degradation(layoutOf(volume("v", { a: OK, b: OK, c: TIE }, options)).get("a")[0]);
    expect([of({}), of({ cut: ["a", "b"] })]).toEqual([undefined, "v on a is not connected to b"]);
  });
});

test.each([
  [{ a: null, b: OK, c: TIE }, { scores: { b: 10101 } }, undefined],
  [{ a: null, b: OK, c: TIE }, { scores: { b: 0 } }, "UnprovenCopy"],
  [{ a: null, b: OK, c: TIE }, {}, "UnprovenCopy"],
  [{ a: null, b: OK, c: OK }, {}, undefined],
  [{ a: null, b: OK, c: OK }, { cut: ["b", "c"] }, "UnprovenCopy"],
  [{ a: null, b: OK }, { scores: { b: 10101 }, inUse: "b" }, "UnprovenCopy"],
  [{ a: null, b: OK }, { scores: { b: 10101 }, quorum: 1 }, "UnprovenCopy"],
  [{ a: "Consistent", b: OK }, { cut: ["a", "b"] }, "UnprovenCopy"],
  [{ a: "Outdated", b: OK }, { cut: ["a", "b"] }, undefined],
])("giving node a up for good, with %j %j: %s", (states, options, reason) => {
  expect(lossBlockers(layoutOf(volume("v", states, options)), "a", new Set())[0]?.reason).toBe(reason);
});

describe("a node is cut off", () => {
  const apart = () => volume("db", { a: null, b: OK, c: TIE });
  const withLinks = (connections) => (one) =>
    one.node_name === "b" ? { ...one, layer_object: { drbd: { connections } } } : one;

  test("if each of its peers says so", () => expect(isCutOff(layoutOf(apart()), "a")).toBe(true));

  test.each([
    ["has reported its disk, but no connection", apart().map(withLinks(undefined))],
    ["has reported only its other connections", apart().map(withLinks({ c: { connected: true } }))],
    ["has reported nothing", volume("db", { a: null, b: null, c: TIE })],
    ["is behind, but connected", volume("db", { a: null, b: SYNC, c: TIE }).map(withLinks({ a: { connected: true } }))],
  ])("but not if one %s", (_, resources) => expect(isCutOff(layoutOf(resources), "a")).toBe(false));
});
