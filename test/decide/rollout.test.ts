import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { describeUnready, podRevision } from "../../src/decide/pods.ts";
import { nextStep } from "../../src/decide/rollout.ts";
import { degradation, layoutOf, lossBlockers, outageBlockers } from "../../src/decide/safety.ts";
import { judgeImage } from "../../src/decide/versions.ts";
import { imageRelease } from "../../src/kube/model/release.ts";

/** LINSTOR's view of one volume. A replica's state is a disk state, `Diskless`, or null for an offline satellite. */
function volume(name, states, { inUse = undefined, cut = [] } = {}) {
  return Object.entries(states).map(([node, state]) => {
    const peers = Object.keys(states).filter((peer) => peer !== node);
    const connected = (peer) => states[peer] !== null && !(cut.includes(node) && cut.includes(peer));
    const connections = Object.fromEntries(peers.map((peer) => [peer, { connected: connected(peer) }]));
    return {
      name,
      node_name: node,
      flags: state === "Diskless" ? ["DISKLESS"] : [],
      state: state === null ? undefined : { in_use: node === inUse },
      layer_object: { drbd: state === null ? {} : { connections } },
      volumes: [{ state: state === null ? undefined : { disk_state: state } }],
    };
  });
}
const [OK, TIE, SYNC] = ["UpToDate", "Diskless", "SyncTarget(46.86%)"];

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

const node = (name, fields = {}) => ({
  name,
  outdated: true,
  state: "serving",
  counts: true,
  overdue: false,
  ...fields,
});
const step = (nodes, resources = [], more = {}) =>
  nextStep({
    nodes,
    layout: resources && layoutOf(resources),
    lastWave: [],
    draining: new Set(),
    paused: false,
    maxWaveSize: Infinity,
    ...more,
  });
const done = { outdated: false };
const shared = volume("v", { a: OK, b: OK, c: TIE });

describe("the next step", () => {
  const afterFailedRepair = [node("a", { ...done, state: "broken", overdue: true }), node("b", { state: "broken" })];
  const [a, b, c, d] = ["a", "b", "c", "d"].map((name) => node(name));
  test.each([
    [
      "spreads no repair that has failed to a partner whose DRBD may run",
      step(afterFailedRepair, volume("v", { a: null, b: null, c: null })),
      { repair: [] },
    ],
    [
      "but repairs a partner whose DRBD is seen to be down",
      step(afterFailedRepair, volume("v", { a: null, b: null, c: OK })),
      { repair: ["b"] },
    ],
    [
      "reloads no module under the only disk of a volume that another node uses",
      step([node("a", { onlyReload: true })], volume("v", { a: OK, b: TIE }, { inUse: "b" })),
      { wave: [] },
    ],
    ["joins nodes that share no volume", step([a, b, c, d], shared), { wave: ["a", "d"] }],
    ["keeps to maxWaveSize", step([a, d], [], { maxWaveSize: 1 }), { wave: ["a"] }],
    ["waits while LINSTOR is silent", step([a], null), { phase: "Waiting", wave: [] }],
    ["waits for the last wave", step([node("a", { ...done, state: "starting" }), d]), { phase: "Rolling", wave: [] }],
    [
      "waits for its resync",
      step([node("a", done), d], volume("v", { a: SYNC, b: OK }), { lastWave: ["a"] }),
      { wave: [], message: expect.stringContaining(SYNC) },
    ],
    [
      "stops after a failed wave",
      step([node("a", { ...done, state: "broken", overdue: true }), d]),
      { phase: "Failed", wave: [] },
    ],
    [
      "passes a node that never worked",
      step([node("a", { ...done, state: "unstarted", counts: false, overdue: true }), d]),
      { wave: ["d"] },
    ],
    [
      "passes a dead node, but not onto its partners",
      step([node("a", { state: "away" }), b, c, d], volume("v", { a: null, b: OK, c: TIE })),
      { wave: ["d"] },
    ],
    [
      "spares the partners of a draining node",
      step([node("a", done), b, d], shared, { draining: new Set(["a"]) }),
      { wave: ["d"] },
    ],
    [
      "pauses, but still repairs",
      step([a, node("d", { state: "unstarted" })], [], { paused: true }),
      { wave: [], repair: ["d"] },
    ],
    [
      "repairs broken partners in turn",
      step(
        ["a", "b", "d"].map((name) => node(name, { state: "broken" })),
        shared,
      ),
      { repair: ["d", "a"] },
    ],
    [
      "swaps a new version everywhere, even when paused",
      step(
        ["a", "b"].map((name) => node(name, { image: "swap", state: "broken" })),
        null,
        { paused: true },
      ),
      { swap: ["a", "b"], repair: [], wave: [] },
    ],
    [
      "restarts nothing into a version that the controller lacks",
      step([node("a", { image: "early" })]),
      { phase: "Waiting", wave: [] },
    ],
    [
      "reloads no module under an open volume",
      step([node("a", { onlyReload: true })], volume("v", { a: OK, b: OK }, { inUse: "a" })),
      { wave: [] },
    ],
  ])("%s", (_, actual, expected) => {
    expect(actual).toMatchObject(expected);
  });
});

/**
 * Runs a rollout against a model in which a restarted replica comes back behind, and catches up at random. After each
 * step it counts votes and good copies by itself, with no help from the code under test.
 */
function roll(nodeCount, volumes, catchesUp) {
  const nodes = Array.from({ length: nodeCount }, (_, index) => node(`n${index}`));
  let lastWave = [];
  let waves = 0;
  for (let round = 0; round < 50 * nodeCount; round++) {
    const next = step(
      nodes,
      volumes.flatMap((states, index) => volume(`v${index}`, states)),
      { lastWave },
    );
    if (next.phase === "Complete") return waves;
    if (next.wave.length > 0) [lastWave, waves] = [next.wave, waves + 1];
    for (const states of volumes) {
      const all = Object.entries(states);
      const disks = all.filter(([, state]) => state !== TIE);
      const left = all.filter(([name]) => !next.wave.includes(name));
      if (left.length < all.length && disks.length > 1) {
        if (!left.some(([, state]) => state === OK)) throw new Error(`${next.wave} took the last good copy of ${all}`);
        if (all.length > 2 && left.length * 2 <= all.length) throw new Error(`${next.wave} broke the quorum of ${all}`);
      }
      for (const [name] of disks) {
        if (next.wave.includes(name) && disks.length > 1) states[name] = SYNC;
        else if (catchesUp()) states[name] = OK;
      }
    }
    for (const one of nodes) if (next.wave.includes(one.name)) one.outdated = false;
  }
  throw new Error("the rollout did not end");
}

const placed = (members, shape) => Object.fromEntries(shape.map((state, index) => [`n${members[index]}`, state]));
const distinct = (nodes) => fc.uniqueArray(fc.nat(nodes - 1), { minLength: 4, maxLength: 4 });

test("over random layouts, no wave breaks quorum or takes the last good copy, and every rollout ends", () => {
  const shapes = fc.constantFrom(
    [OK],
    [OK, TIE],
    [OK, OK],
    [OK, SYNC],
    [OK, OK, TIE],
    [OK, SYNC, TIE],
    [OK, OK, OK],
    [OK, SYNC, SYNC],
    [OK, OK, OK, TIE],
  );
  const property = fc.property(
    fc.array(fc.tuple(distinct(8), shapes), { maxLength: 12 }),
    fc.noShrink(fc.array(fc.boolean(), { maxLength: 200, size: "max" })),
    (layout, luck) => {
      const dice = [...luck];
      expect(
        roll(
          8,
          layout.map(([members, shape]) => placed(members, shape)),
          () => dice.pop() ?? true,
        ),
      ).toBeLessThanOrEqual(8);
    },
  );
  fc.assert(property, { seed: 5, numRuns: 300 });
});

test("100 nodes with 1,000 volumes of two replicas and a tie-breaker roll in 18 waves", () => {
  const members = fc.sample(fc.noBias(distinct(100)), { seed: 1, numRuns: 1_000 });
  expect(
    roll(
      100,
      members.map((one) => placed(one, [OK, OK, TIE])),
      () => true,
    ),
  ).toBe(18);
});

test.each([
  ["r/s:v1.2.3", "mirror/s:v1.2.3", "1.2.3", false, undefined],
  ["r/s:v1.2.3", "r/s:v1.2.4", "1.2.3", false, "early"],
  ["r/s:v1.2.3", "r/s:v1.2.4", undefined, false, "early"],
  ["r/s:v1.2.3", "r/s:v1.2.4", "1.2.4", false, "swap"],
  ["r/s:v1.2.3", "r/s:v1.2.5", "1.2.4", true, "early"],
  ["r/s:v1.2.3", "r/s:v1.2.3", "1.2.4", true, "early"],
  ["typo/s:v1.2.4", "r/s:v1.2.4", "1.2.4", true, "swap"],
  ["r/s:blue", "r/s:green", "1.2.4", true, "swap"],
  ["r/s:blue", "r/s:green", "1.2.4", false, undefined],
])("from %s to %s, under controller %s, mismatch %s: %s", (running, wanted, controllerVersion, mismatch, verdict) => {
  expect(judgeImage({ running, wanted, controllerVersion, mismatch })).toBe(verdict);
});

test("a release is read from the tag alone", () => {
  const images = ["r:5000/s:v1.35.3@sha256:ab", "s:1.2.3-rc.1", "10.0.0.1:5000/s", "r/s@sha256:1.2.3", "s:latest"];
  expect(images.map(imageRelease)).toEqual(["1.35.3", "1.2.3", undefined, undefined, undefined]);
});

test.each([
  ["3", { observedGeneration: 2, currentNumberScheduled: 1 }, "current"],
  ["2", { observedGeneration: 2, currentNumberScheduled: 1 }, "unknown"],
  ["2", { observedGeneration: 3, currentNumberScheduled: 1 }, "outdated"],
  ["1", { observedGeneration: 3, currentNumberScheduled: 1, updatedNumberScheduled: 1 }, "current"],
])("a pod of template %s under the third, with status %j, is %s", (generation, status, revision) => {
  const metadata = { generation: 3, annotations: { "deprecated.daemonset.template.generation": "3" } };
  expect(podRevision({ metadata: { labels: { "pod-template-generation": generation } } }, { metadata, status })).toBe(
    revision,
  );
});

test("a crashing init container is told the same between crashes as during one", () => {
  const terminated = { exitCode: 1, message: "no headers\n" };
  const pod = (fields) => ({
    metadata: { name: "p" },
    status: {
      initContainerStatuses: [
        { name: "done", state: { terminated: { exitCode: 0 } } },
        { name: "loader", ...fields },
      ],
    },
  });
  for (const fields of [
    { state: { terminated } },
    { state: { waiting: { reason: "CrashLoopBackOff" } }, lastState: { terminated } },
  ]) {
    expect(describeUnready(pod(fields))).toBe("pod p is not ready: container loader exited with code 1: no headers");
  }
});
