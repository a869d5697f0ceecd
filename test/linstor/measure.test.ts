/** Pools' figures: the simulator's cache against that of a real controller on thin LVM, and reading past it. */
import { readFileSync } from "node:fs";
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { currentPools } from "../../src/cluster/linstor/pools.ts";
import { judgePools } from "../../src/decide/pools/capacity.ts";
import { measurePools } from "../../src/linstor/measure.ts";
import { MEASURE_EVERY_MS, PoolGauge } from "../../src/operator/manager/linstor/gauge.ts";
import { sleep } from "../../src/runtime/clock.ts";
import { createLogger } from "../../src/runtime/log.ts";
import { manualClock } from "../kube/support.ts";
import { until } from "../support/until.ts";
import { clientFor, nodeAt, serving, simulator } from "./fixtures.ts";

const RECORDED_KIB = 4_182_016;

async function recorded(name) {
  const text = readFileSync(new URL(`../fixtures/linstor/pools/${name}.json`, import.meta.url));
  const { url } = await serving((_, response) => response.end(text));
  return (await clientFor(url).viewPools()).at(-1);
}

const figures = ({ free_capacity, total_capacity, reports }) => ({
  free_capacity,
  total_capacity,
  reports: reports.map(({ severity, code }) => ({ severity, code })),
});

async function thinNodes(names, waits = {}) {
  const clock = manualClock();
  const disks = {
    devices: [{ path: "/dev/vdb", sizeKib: RECORDED_KIB + 4096 }],
    volumeGroups: [{ name: "vg", devices: ["/dev/vdb"], thinPools: ["thin"] }],
  };
  const machines = names.map((hostname, index) => ({ hostname, addresses: [`127.1.0.${index + 1}`], disks }));
  const linstor = await simulator({ machines, clock, waits });
  const client = clientFor(linstor.url);
  for (const { hostname, addresses } of machines) {
    await client.createNode(nodeAt(hostname, addresses[0]));
    const props = { "StorDriver/StorPoolName": "vg/thin" };
    await client.createPool(hostname, { storage_pool_name: "pool1", provider_kind: "LVM_THIN", props });
  }
  const fill = (name, freeKib) => linstor.machine(name).disks.usedKib.set("vg/thin", RECORDED_KIB - freeKib);
  return { linstor, client, clock, fill };
}

const thinOn = (pools, node) => pools.find((pool) => pool.node_name === node && pool.provider_kind === "LVM_THIN");

describe("the simulator answers as the recorded controller", () => {
  async function oneNode() {
    const bed = await thinNodes(["node-a"]);
    const read = async (cached) => figures(thinOn(await bed.client.viewPools({ cached }), "node-a"));
    const expectAs = async (name) => expect(await read(name.endsWith("cached"))).toEqual(figures(await recorded(name)));
    return { ...bed, read, expectAs };
  }

  test("for a new thin pool, whatever is written to it", async () => {
    const { client, read, expectAs } = await oneNode();
    await client.modifyPool("node-a", "pool1", { override_props: { "Aux/a": "1" } });
    await expectAs("new-cached");
    await expectAs("new");
    expect((await read(true)).total_capacity).toBe(RECORDED_KIB);
  });

  test("for one that fills, until three minutes are over", async () => {
    const { clock, fill, read, expectAs } = await oneNode();
    fill("node-a", 4_139_777);
    await clock.advance(180_000);
    fill("node-a", 125_000);
    await clock.advance(179_000);
    await expectAs("full-cached");
    await clock.advance(1_000);
    expect((await read(true)).free_capacity).toBe(125_000);
  });

  test("for one whose disk is pulled", async () => {
    const { linstor, clock, fill, read, expectAs } = await oneNode();
    fill("node-a", 4_111_758);
    await read(false);
    linstor.machine("node-a").disks.remove("volumeGroups", "vg");
    await clock.advance(25_000);
    await expectAs("pulled-cached");
    await clock.advance(155_000);
    await expectAs("pulled-refreshed-cached");
    await expectAs("pulled");
    await expectAs("pulled-refreshed-cached");
  });
});

describe("a command", () => {
  test("gets the present figures with one request, also while a node is offline", async () => {
    const { linstor, client, fill } = await thinNodes(["node-a", "node-b"]);
    fill("node-a", 7);
    linstor.machine("node-b").kill();
    const [before, unseen] = [linstor.requestCount, []];
    expect(thinOn(await currentPools(client, {}, unseen), "node-a").free_capacity).toBe(7);
    expect([linstor.requestCount - before, unseen]).toEqual([1, []]);
  });

  test.each(["hangStorage", "freeze"])("gets those of the others after %s, and names the node", async (fault) => {
    const { linstor, client, fill } = await thinNodes(["node-a", "node-b", "node-c"], { silenceMs: Infinity });
    await client.viewPools();
    for (const name of ["node-a", "node-b"]) fill(name, 7);
    linstor.machine("node-b")[fault]();
    linstor.machine("node-c").disks.remove("volumeGroups", "vg");
    const unseen = [];
    const pools = await currentPools(client, { timeoutMs: 1_500 }, unseen);
    expect(["node-a", "node-b"].map((name) => thinOn(pools, name).free_capacity)).toEqual([7, RECORDED_KIB]);
    expect(thinOn(pools, "node-c").reports).toMatchObject([{ severity: "error" }]);
    expect(unseen).toMatchObject([{ what: "the present state of thin pools on node-b" }]);
  });

  test("fails if the controller does, without asking for each node", async () => {
    const { linstor, client } = await thinNodes(["node-a", "node-b"]);
    linstor.inject({ effect: "error" });
    const before = linstor.requestCount;
    await expect(measurePools(client)).rejects.toThrow("Simulated fault");
    expect(linstor.requestCount - before).toBe(2);
  });
});

const pool = (fields) => ({ storage_pool_name: "p", provider_kind: "LVM_THIN", reports: [], ...fields });

test("among up to 1,000 nodes, a few late ones are found exactly, and any number cost few requests", async () => {
  const some = fc.uniqueArray(fc.nat(999), { maxLength: 40 });
  const property = fc.asyncProperty(fc.integer({ min: 1, max: 1_000 }), some, async (size, picked) => {
    const names = Array.from({ length: size }, (_, index) => `n${index}`);
    const hung = names.filter((_, index) => picked.includes(index));
    let requests = 0;
    async function viewPools({ nodes = names, cached }) {
      requests++;
      if (!cached && nodes.some((name) => hung.includes(name))) throw new Error("timed out");
      return nodes.map((node_name) => pool({ node_name, free_capacity: cached ? 1 : 2 }));
    }
    const { pools, late } = await measurePools({ viewPools });
    expect(pools.map(({ node_name }) => node_name)).toEqual(names);
    expect(pools.filter((one) => one.free_capacity === 1).map(({ node_name }) => node_name)).toEqual(late);
    expect(late).toEqual(hung.length <= 4 ? hung : expect.arrayContaining(hung));
    expect(requests).toBeLessThanOrEqual(hung.length === 0 ? 1 : 100);
  });
  await fc.assert(property, { seed: 6, numRuns: 60 });
});

test("the operator asks a hung satellite no more, reads the others at once, and hears when it is back", async () => {
  const { linstor, client, clock, fill } = await thinNodes(["node-a", "node-b"]);
  const known = await client.viewPools();
  const [free, told] = [{}, []];
  const gauge = new PoolGauge({
    client: () => client,
    pools: () => known,
    onFigures: (pools) => {
      for (const one of pools) if (one.provider_kind === "LVM_THIN") free[one.node_name] = one.free_capacity;
    },
    onNode: (name) => told.push([name, gauge.silent.has(name)]),
    timeoutMs: 1_500,
    clock,
    log: createLogger("error"),
    signal: new AbortController().signal,
  });
  linstor.machine("node-b").hangStorage();
  await gauge.measure();
  await clock.advance(5_000);
  await until(() => linstor.requests.filter(({ path }) => path.endsWith("?nodes=node-b")).length === 2);
  const before = linstor.requests.length;
  for (const name of ["node-a", "node-b"]) fill(name, 7);
  await gauge.measure();
  expect(linstor.requests.slice(before).map(({ path }) => path)).toEqual(["/v1/view/storage-pools?nodes=node-a"]);
  expect(free).toEqual({ "node-a": 7, "node-b": RECORDED_KIB });
  linstor.machine("node-b").hangStorage(false);
  await until(() => told.length === 2);
  expect([free["node-b"], ...told]).toEqual([7, ["node-b", true], ["node-b", false]]);
});

test("the gauge leaves a failed pool alone, unless its node has one that works", async () => {
  const failed = (node_name) => pool({ node_name, storage_pool_name: "gone", total_capacity: 0 });
  const pools = [failed("a"), failed("b"), pool({ node_name: "b" }), pool({ node_name: "c" })];
  const asked = [];
  const client = { viewPools: async ({ nodes }) => asked.push(nodes) && [], viewSkippedDisks: async () => [] };
  await new PoolGauge({ client: () => client, pools: () => pools, onFigures() {} }).measure();
  expect(asked).toEqual([["b", "c"]]);
});

describe("with a satellite whose lvs takes", () => {
  /** Node b is slow, and keeps each answer for 10 s. `asked` has the times at which a request reached it. */
  function slowNode(lvsMs, more = []) {
    const clock = manualClock();
    const pools = [...["a", "b"].map((node_name) => pool({ node_name })), ...more];
    const state = { lvsMs, readyAt: -Infinity, asked: [], requests: 0, told: [] };
    async function viewPools({ nodes = ["a", "b"], cached, timeoutMs }) {
      state.requests++;
      const now = clock.now();
      if (!cached && nodes.includes("b")) {
        state.asked.push(now);
        if (now >= state.readyAt + 10_000) state.readyAt = now + state.lvsMs;
        await sleep(clock, Math.min(state.readyAt - now, timeoutMs));
        if (clock.now() < state.readyAt) throw new Error("timed out");
      }
      return pools.filter(({ node_name }) => nodes.includes(node_name));
    }
    async function viewSkippedDisks(names) {
      if (names.length > 0) state.requests++;
      return [];
    }
    const client = { viewPools, viewSkippedDisks };
    const gauge = new PoolGauge({
      client: () => client,
      pools: () => pools,
      onFigures() {},
      onNode: (name) => state.told.push(name),
      timeoutMs: 10_000,
      clock,
      log: createLogger("error"),
      signal: new AbortController().signal,
    });
    async function minutes(count) {
      Object.assign(state, { asked: [], requests: 0 });
      for (let round = 0; round < (count * 60_000) / MEASURE_EVERY_MS; round++) {
        void gauge.measure();
        await clock.advance(MEASURE_EVERY_MS);
      }
      return state;
    }
    return { clock, client, state, minutes };
  }

  test.each([
    [7_000, [], 1, 7_000],
    [11_000, [], 2, 11_000],
    [Infinity, ["b"], 2, 12_000],
  ])("%d ms, a command names %j as late", async (lvsMs, late, requests, tookMs) => {
    const { clock, client, state } = slowNode(lvsMs);
    const done = measurePools(client, { timeoutMs: 15_000 }).then(({ late }) => [late, clock.now()]);
    await clock.advance(60_000);
    expect([await done, state.asked.length]).toEqual([[late, tookMs], requests]);
  });

  test.each([4_500, 7_500, 13_000, 16_000])(
    "%d ms, the operator asks it once a round and changes no status, until it is quick again",
    async (lvsMs) => {
      const { state, minutes } = slowNode(lvsMs);
      await minutes(1);
      expect((await minutes(5)).asked.length).toBeLessThanOrEqual(20);
      expect(state.asked.length).toBeGreaterThan(15);
      state.lvsMs = 100;
      await minutes(1);
      expect(await minutes(1)).toMatchObject({ requests: 4, told: [] });
    },
  );

  test("no time, thin and thick pools together cost six requests a minute, of the seven that the polls leave", async () => {
    const { minutes } = slowNode(0, [pool({ node_name: "a", storage_pool_name: "thick", provider_kind: "LVM" })]);
    expect((await minutes(1)).requests).toBe(6);
  });
});

describe("PoolsHealthy", () => {
  test.each([
    ["new-cached", "AsExpected"],
    ["new", "AsExpected"],
    ["pulled-refreshed-cached", "PoolFailed"],
    ["pulled", "PoolFailed"],
  ])("of the recording %s is %s", async (name, reason) => {
    expect(judgePools([await recorded(name)], false, undefined).reason).toBe(reason);
  });

  test("changes once as a pool wavers about the limit, and again when there is room", () => {
    const after = (shown, used) =>
      judgePools([pool({ total_capacity: 1_000, free_capacity: 1_000 - used })], false, shown?.message);
    const full = after(undefined, 950);
    expect([after(undefined, 949).status, full.reason, after(full, 929).status]).toEqual(["True", "PoolFull", "True"]);
    const stays = fc.property(fc.integer({ min: 930, max: 1_000 }), (used) => {
      expect(after(full, used)).toEqual(full);
    });
    fc.assert(stays, { seed: 6 });
  });
});
