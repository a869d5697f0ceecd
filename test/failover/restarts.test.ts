/** Real agents on virtual time, while satellites restart on the pod network. Disks are on a and b; c breaks ties. */
import { readFileSync } from "node:fs";
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { KubeError } from "../../src/kube/errors.ts";
import { RESTART_LIMIT_MS } from "../../src/render/restart-lease.ts";
import { sleep } from "../../src/runtime/clock.ts";
import { LOST_QUORUM } from "./objects.ts";
import { createWorld } from "./world.ts";

const MINUTE = 60_000;
const REMOVALS = /delete|evict|release|demote/;

async function start({ nodes = ["a", "b", "c"], on = "a", replicas = {}, pod = {}, ...options } = {}) {
  const world = createWorld(nodes, options);
  world.addVolume("data", { replicas });
  world.addPod("db", on, ["data"], pod);
  world.tainted = new Map();
  world.api.listeners.push((kind, name) => {
    if (kind === "Node" && world.taints(name).length > 0 && !world.tainted.has(name))
      world.tainted.set(name, world.clock.now());
  });
  for (const name of nodes) world.startAgent(name);
  await world.run(9_000);
  return world;
}
const harm = (world) => [...world.done(REMOVALS), ...[...world.tainted.keys()].map((name) => `taint ${name}`)];
const timeOf = (world, verb) => world.api.writes.find((write) => write.verb === verb)?.at;

describe("a rollout that was recorded on real DRBD, with pods on node-2", () => {
  const lines = readFileSync(new URL("../fixtures/rollout/unannounced.txt", import.meta.url), "utf8").split("\n");
  const at = (text) => Date.parse(`2030-01-01T${lines.find((line) => line.includes(text)).slice(0, 12)}Z`);
  const nodes = ["node-2", "node-3", "node-4"];
  const after = (node, text) => at(text) - at(`stops ${node}`);

  async function replay(announce) {
    // The node's own DRBD notices at once, and its peers at their next ping, 5 s before they evict.
    const pingMs = after("node-2", "node-2 Terminating") - 5_000;
    const world = await start({ nodes, on: "node-2", detectionMs: (node) => (node === "node-2" ? 500 : pingMs) });
    const began = world.clock.now();
    for (const node of nodes) {
      if (announce) world.announceRestart(node);
      world.isolate(node);
      await world.run(after(node, `taints ${node} none`));
      world.isolate(node, true);
      world.clock.after(12_000, () => world.withdrawRestart(node));
      await world.run(1_000);
    }
    await world.run(MINUTE);
    return { world, began };
  }

  test("unannounced, it taints and evicts as it did there", async () => {
    const { world, began } = await replay(false);
    const recorded = [after("node-2", `node-2 ${LOST_QUORUM}`), after("node-2", "node-2 Terminating")];
    const simulated = [world.tainted.get("node-2") - began, timeOf(world, "evict") - began];
    for (const [index, ms] of simulated.entries()) expect(Math.abs(ms - recorded[index])).toBeLessThan(1_000);
  });

  test("announced, it only pauses the pod, and says so", async () => {
    const { world } = await replay(true);
    expect([harm(world), world.said("db")]).toEqual([[], ["SatelliteRestart"]]);
    expect(world.drbd.isWritable("data", "node-2")).toBe(true);
  });
});

test("no restart harms anybody, whatever the layout, the timing and the users", async () => {
  const layouts = [
    { disks: ["a", "b"], diskless: ["c"] },
    { disks: ["a", "b", "c"], diskless: [] },
    { disks: ["a", "b"], diskless: [] },
    { disks: ["b"], diskless: ["a"] },
    { disks: ["b", "c"], diskless: ["a"] },
  ];
  const restart = fc.record({
    node: fc.constantFrom("a", "b", "c"),
    // A pod that is deleted by hand is announced late.
    lateMs: fc.constantFrom(0, 0, 2_000),
    downMs: fc.integer({ min: 3_000, max: 2 * MINUTE }),
    skewMs: fc.integer({ min: 0, max: 10_000 }),
    restartsAgent: fc.option(fc.constantFrom("a", "b", "c")),
  });
  const scene = fc.record({
    replicas: fc.constantFrom(...layouts),
    pod: fc.constantFrom({}, { readOnly: true }, { open: false }, { metadata: { deletionTimestamp: "2030-01-01" } }),
    detections: fc.infiniteStream(fc.integer({ min: 0, max: 11_000 })),
    delays: fc.infiniteStream(fc.constantFrom(0, 0, 0, 0, 0, 700)),
    restarts: fc.array(restart, { minLength: 1, maxLength: 3 }),
  });
  const property = fc.asyncProperty(scene, async ({ replicas, pod, detections, delays, restarts }) => {
    const world = await start({ replicas, pod, detectionMs: () => detections.next().value });
    world.network = async (_node, _isWrite, perform) => {
      const answer = perform(Infinity);
      await sleep(world.clock, delays.next().value);
      return answer;
    };
    for (const { node, lateMs, downMs, skewMs, restartsAgent } of restarts) {
      world.clock.after(lateMs, () => world.announceRestart(node));
      world.isolate(node);
      await world.run(downMs / 2);
      if (restartsAgent) world.startAgent(restartsAgent);
      await world.run(downMs / 2);
      // The peers learn the new address one by one.
      for (const peer of ["c", "b", "a"]) {
        world.drbd.setLink(node, peer, true);
        await world.run(skewMs);
      }
      await world.run(12_000);
      world.withdrawRestart(node);
    }
    await world.run(30_000);
    for (const name of world.nodes.keys()) world.stopAgent(name);
    expect(harm(world)).toEqual([]);
  });
  await fc.assert(property, { seed: 23, numRuns: 60 });
});

test("a node that dies during its restart fails over as soon as any other", async () => {
  const times = [];
  for (const announce of [false, true]) {
    const world = await start();
    if (announce) world.announceRestart("a");
    world.isolate("a");
    world.powerOff("a");
    await world.run(MINUTE);
    expect(world.done(REMOVALS)).toEqual(["delete db", "release a"]);
    times.push(timeOf(world, "release"));
  }
  expect(times[1]).toBe(times[0]);
});

test("a restart that overruns ends in a fail-over, however its Lease is edited", async () => {
  const world = await start();
  const { metadata } = world.announceRestart("a");
  world.isolate("a");
  await world.run(RESTART_LIMIT_MS - 2_000);
  expect(harm(world)).toEqual([]);
  const spec = { leaseDurationSeconds: 1e9, renewTime: "2099-01-01T00:00:00.000000Z" };
  world.api.patch("Lease", metadata.name, { spec, metadata: { managedFields: [{ time: world.api.serverTime() }] } });
  await world.run(25_000);
  expect(harm(world)).toEqual(["evict db", "demote data", "taint a"]);
});

test("an answer that was on its way when the restart was announced is not acted on", async () => {
  const world = await start();
  world.addVolume("idle", { replicas: { disks: ["a", "c"], diskless: ["b"] } });
  world.print("b", ["change connection name:idle peer-node-id:0 conn-name:a connection:Connecting role:Unknown"]);
  let asked = false;
  world.network = async (_node, _isWrite, perform) => {
    const answer = perform(Infinity);
    if (asked || !answer?.heartbeat) return answer;
    asked = true;
    await sleep(world.clock, 100);
    world.announceRestart("a");
    world.isolate("a");
    await sleep(world.clock, 10_000);
    return answer;
  };
  await world.run(MINUTE);
  expect([asked, harm(world)]).toEqual([true, []]);
});

test("a node that is really cut off fails over while another is still announced", async () => {
  const world = await start();
  world.announceRestart("b");
  world.isolate("a");
  await world.run(25_000);
  expect(harm(world)).toEqual(["evict db", "demote data", "taint a"]);
});

test("a fail-over that has begun is finished", async () => {
  const world = await start();
  world.onSend = (_by, verb) => verb === "evict" && world.announceRestart("a");
  world.isolate("a");
  await world.run(25_000);
  expect(world.done(REMOVALS)).toEqual(["evict db", "demote data"]);
});

test("a pod that gets I/O errors is moved, but an unused volume of that kind taints nothing", async () => {
  for (const [node, expected] of [
    ["a", ["evict db", "taint a"]],
    ["b", []],
  ]) {
    const world = await start({ replicas: { onNoQuorum: "io-error" } });
    world.announceRestart(node);
    world.isolate(node);
    await world.run(MINUTE);
    expect(harm(world)).toEqual(expected);
  }
});

test("an agent that may not read the announcement still fails over", async () => {
  const world = await start();
  world.announceRestart("a");
  world.network = async (_node, _isWrite, perform) => {
    const answer = perform(Infinity);
    if (answer?.kind === "Lease") throw new KubeError(403, "Forbidden", "no");
    return answer;
  };
  world.isolate("a");
  await world.run(25_000);
  expect(world.done(REMOVALS)).toContain("evict db");
});
