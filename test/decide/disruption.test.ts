import fc from "fast-check";
import { describe, expect, test } from "vitest";
import {
  CLAIMS,
  claimInTheWay,
  drainsBeside,
  waveInTheWay,
  withClaim,
  withMoves,
} from "../../src/decide/disruption/claims.ts";
import { judgeDrain } from "../../src/decide/disruption/drain.ts";
import { nextStep } from "../../src/decide/disruption/rollout.ts";
import { progressSince } from "../../src/decide/removal/progress.ts";
import { judgeRemoval } from "../../src/decide/removal/step.ts";
import { layoutOf } from "../../src/decide/volumes/replicas.ts";
import { OK, SYNC, TIE, volume } from "./volumes.ts";

const NOW = new Date("2026-01-01T00:00:00Z");
const later = (ms) => new Date(NOW.getTime() + ms);
const clusterWith = (text) => ({ metadata: { annotations: { [CLAIMS]: text } } });
const flagged = (resources, nodes) =>
  resources.map((one) => (nodes.includes(one.node_name) ? { ...one, flags: [...one.flags, "EVACUATE"] } : one));

describe("a claim", () => {
  const before = clusterWith(undefined);
  const claimed = clusterWith(withClaim(before, "the evacuation of a", 1_000, NOW));

  test("is in the way until it runs out, whichever way the clocks differ", () => {
    const held = [-1_000, -999, 0, 999, 1_000].map((ms) => claimInTheWay(claimed, later(ms)) !== undefined);
    expect(held).toEqual([false, true, true, true, false]);
  });

  test("that has come and gone outdates the replicas that were read before it", () => {
    const released = clusterWith(withClaim(claimed, "the evacuation of a", 0, NOW));
    expect(claimInTheWay(released, NOW)).toBeUndefined();
    expect(claimInTheWay(released, NOW, before)).toContain("may have changed");
  });

  test("can be made over any damaged annotation", () => {
    fc.assert(
      fc.property(fc.oneof(fc.string(), fc.json()), (text) => {
        expect(claimInTheWay(clusterWith(text), NOW)).toBeUndefined();
        expect(claimInTheWay(clusterWith(withClaim(clusterWith(text), "x", 1, NOW)), NOW)).toContain("x");
      }),
      { seed: 1 },
    );
  });
});

describe("a drain of b", () => {
  const three = volume("v", { a: OK, b: OK, c: OK }, { inUse: "a" });
  const two = volume("v", { a: OK, b: OK, c: TIE }, { inUse: "a" });
  const removal = { action: "Evacuate", phase: "Evacuating", remaining: [{ name: "v", peers: ["b"] }] };
  test.each([
    ["goes ahead with no evacuation", three, {}, false],
    ["waits while a's replica goes as soon as its pod does", flagged(three, ["a"]), { removal }, true],
    ["waits for an evacuation that was started by hand", flagged(three, ["a"]), {}, true],
    ["waits for a move that a restore could not stop", three, { restoration: { moving: ["v"] } }, true],
    ["waits while that restore is being recorded", three, { removal }, true],
    ["goes ahead if LINSTOR has found no replacement", flagged(two, ["a"]), { removal }, false],
  ])("%s", (_, resources, status, held) => {
    const layout = withMoves(layoutOf(resources), [{ metadata: { name: "a" }, status }]);
    expect(judgeDrain(layout, "b", new Set()).waits).toEqual(held ? [expect.stringContaining("a is being evac")] : []);
  });
});

test("two drained nodes that are both to be evacuated do not wait for each other", () => {
  expect(drainsBeside("a", new Set(["a", "b", "c"]), new Set(["b"]))).toEqual(["c"]);
  expect(drainsBeside("a", new Set(["b", "c"]), new Set(["b"]))).toEqual(["b", "c"]);
});

const NODES = ["a", "b", "c", "d", "e", "f"];

/**
 * LINSTOR, DRBD and the LinstorCluster. Quorum is counted here, with none of the code under test. Like LINSTOR, it deletes
 * the source of a move without looking at the other replicas.
 */
class World {
  volumes;
  cluster = { metadata: { annotations: {} }, version: 0, wave: [], drained: [] };
  down = new Set();
  evacuating = new Set();
  statuses = new Map();

  constructor(placements) {
    this.volumes = placements.map(({ nodes, tie, user }, index) => ({
      name: `v${index}`,
      states: Object.fromEntries(nodes.map((node, at) => [node, tie && nodes.length === 3 && at === 2 ? TIE : OK])),
      user: nodes[user],
      moves: new Map(),
    }));
  }

  /** Fails if the cluster has changed since `read`, as the API server does. */
  write(fields, read = this.cluster) {
    if (read !== this.cluster) return false;
    this.cluster = { ...read, ...fields };
    return true;
  }

  claim(what, forMs, read = this.cluster) {
    return this.write(clusterWith(withClaim(read, what, forMs, NOW)), read);
  }

  resources() {
    return this.volumes.flatMap(({ name, states, user }) => {
      const seen = Object.entries(states).map(([node, state]) => [node, this.down.has(node) ? null : state]);
      const all = volume(name, Object.fromEntries(seen), { inUse: user, quorum: "majority" });
      const withFlags = all.map((one) => ({ ...one, flags: states[one.node_name] === TIE ? ["DISKLESS"] : [] }));
      return flagged(withFlags, [...this.evacuating]);
    });
  }

  satellites = () => [...this.statuses].map(([name, status]) => ({ metadata: { name }, status }));
  layout = () => withMoves(layoutOf(this.resources()), this.satellites());

  evacuate(node, avoid) {
    this.evacuating.add(node);
    for (const { states, moves } of this.volumes) {
      if (!states[node] || moves.has(node)) continue;
      const fits = (one) => ![...avoid, ...this.down, ...this.evacuating].includes(one);
      const target =
        NODES.find((one) => fits(one) && states[one] === TIE) ?? NODES.find((one) => fits(one) && !states[one]);
      if (states[node] === TIE) delete states[node];
      else if (target) {
        states[target] = SYNC;
        moves.set(node, target);
      }
    }
  }

  /** Fills the replacements, moves the pod away, and drops the sources. */
  *linstor() {
    for (;;) {
      for (const one of this.volumes) {
        for (const [from, to] of one.moves) {
          if (this.down.has(from) || this.down.has(to)) continue;
          if (one.states[to] === SYNC) one.states[to] = OK;
          else if (one.user === from) one.user = undefined;
          else {
            delete one.states[from];
            one.moves.delete(from);
          }
        }
      }
      yield;
    }
  }

  withoutQuorum() {
    return this.volumes.filter(({ states }) => {
      const disks = Object.keys(states).filter((node) => states[node] !== TIE);
      const present = disks.filter((node) => !this.down.has(node));
      const backed = Object.keys(states).some((node) => states[node] === TIE && !this.down.has(node));
      const hasQuorum = 2 * present.length > disks.length || (2 * present.length === disks.length && backed);
      return !hasQuorum || !present.some((node) => states[node] === OK);
    });
  }
}

// Each actor takes the steps of the operator in their order, and any other may run at each `yield`.

function* rollout(world, done) {
  const outdated = new Set(NODES);
  for (;;) {
    yield;
    const judgedOn = world.cluster;
    yield;
    const layout = world.layout();
    yield;
    const { drained } = world.cluster;
    const state = (name) => (world.down.has(name) ? "away" : "serving");
    const { wave } = nextStep({
      nodes: NODES.map((name) => ({ name, outdated: outdated.has(name), state: state(name), counts: true })),
      layout,
      lastWave: [],
      draining: new Set(drained),
      maxWaveSize: Infinity,
      waitFor: claimInTheWay(world.cluster, NOW, judgedOn),
    });
    if (wave.length === 0) continue;
    yield;
    world.write({ wave });
    const isNew = (node) => !drained.includes(node);
    if (!world.cluster.drained.some(isNew) && !claimInTheWay(world.cluster, NOW, judgedOn)) {
      yield* outage(world, wave);
      for (const node of wave) outdated.delete(node);
      done.waves++;
    }
    world.write({ wave: [] });
  }
}

function* outage(world, nodes) {
  yield;
  for (const node of nodes) world.down.add(node);
  yield;
  for (const node of nodes) world.down.delete(node);
}

function* drain(world, done, node) {
  for (;;) {
    yield;
    const judgedOn = world.cluster;
    yield;
    const layout = world.layout();
    yield;
    const read = world.cluster;
    const out = new Set([judgedOn, read].flatMap(({ wave, drained }) => [...wave, ...drained]));
    out.delete(node);
    if (claimInTheWay(read, NOW, judgedOn) || judgeDrain(layout, node, out).waits.length > 0) continue;
    yield;
    if (world.write({ drained: [...read.drained, node] }, read)) break;
  }
  yield* outage(world, [node]);
  world.write({ drained: world.cluster.drained.filter((one) => one !== node) });
  done.drains++;
}

function* evacuation(world, done, name) {
  const judge = () =>
    judgeRemoval({
      action: "Evacuate",
      node: { name, flags: [], connection_status: world.down.has(name) ? "OFFLINE" : "ONLINE" },
      resources: world.resources(),
      snapshots: [],
      satellites: world.satellites(),
      out: new Set(drainsBeside(name, new Set(world.cluster.drained), new Set())),
    });
  const removal = { action: "Evacuate", phase: "Preparing", ...progressSince(undefined, judge().remaining) };
  world.statuses.set(name, { removal });
  for (let called = false; !called; ) {
    yield;
    const read = world.cluster;
    if (waveInTheWay(read.wave)) continue;
    yield;
    if (!world.claim(name, 1, read)) continue;
    yield;
    called = judge().step === "evacuate";
    const avoid = world.cluster.drained;
    yield;
    if (called) world.evacuate(name, avoid);
    yield;
    world.claim(name, 0);
  }
  done.evacuations++;
}

test("no interleaving of waves, drains and an evacuation costs a volume its quorum", () => {
  const node = fc.constantFrom(...NODES);
  const placement = fc.record({
    nodes: fc.shuffledSubarray(NODES, { minLength: 3, maxLength: 5 }),
    tie: fc.boolean(),
    user: fc.nat(2),
  });
  const turn = fc.tuple(fc.nat(4), fc.integer({ min: 1, max: 7 }));
  const done = { waves: 0, drains: 0, evacuations: 0 };
  fc.assert(
    fc.property(
      fc.array(placement, { minLength: 1, maxLength: 2 }),
      node,
      fc.uniqueArray(node, { minLength: 2, maxLength: 2 }),
      fc.array(turn, { minLength: 30, maxLength: 40 }),
      (placements, leaving, drained, schedule) => {
        const world = new World(placements);
        const drains = drained.map((one) => drain(world, done, one));
        const actors = [world.linstor(), rollout(world, done), evacuation(world, done, leaving), ...drains];
        for (const [actor, steps] of schedule) {
          for (let step = 0; step < steps; step++) {
            actors[actor].next();
            const [stopped] = world.withoutQuorum();
            if (stopped) throw new Error(`${JSON.stringify(stopped.states)} has no quorum without ${[...world.down]}`);
          }
        }
      },
    ),
    { seed: 16, numRuns: 1_000 },
  );
  // Waiting for ever would be safe too.
  expect(Math.min(...Object.values(done))).toBeGreaterThan(300);
});
