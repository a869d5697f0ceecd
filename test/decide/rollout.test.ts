import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { nextStep } from "../../src/decide/disruption/rollout.ts";
import { layoutOf } from "../../src/decide/volumes/replicas.ts";
import { OK, SYNC, TIE, volume } from "./volumes.ts";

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
      "begins no wave beside an evacuation or an upgrade that is starting",
      step([a, b], shared, { waitFor: "waiting for the start of the evacuation of d" }),
      { wave: [], phase: "Waiting", message: "waiting for the start of the evacuation of d" },
    ],
    [
      "repairs two silent partners one at a time, although a third node has lost both",
      step(
        ["a", "b"].map((name) => node(name, { state: "broken" })),
        volume("v", { a: null, b: null, c: TIE }),
      ),
      { repair: ["a"] },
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
