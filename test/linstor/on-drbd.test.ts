/** The simulator is put through what a real cluster went through, and has to answer as that did. */
import fc from "fast-check";
import { expect, test } from "vitest";
import { lossBlockers, outageBlockers } from "../../src/decide/disruption/safety.ts";
import { layoutOf } from "../../src/decide/volumes/replicas.ts";
import { QUORUM } from "../../src/linstor/model/quorum.ts";
import { simulatorWithPools } from "./fixtures.ts";
import { AUTO, MAJORITY, rawAt } from "./on-drbd.ts";

const node = (n) => `node-${n}`;
const group = { name: "chosen", props: { [QUORUM]: "majority" } };

async function stage(count = 4) {
  const machines = [1, 2, 3, 4, 5].slice(0, count).map((n) => ({ hostname: node(n), addresses: [`127.1.0.${n}`] }));
  const { linstor, client } = await simulatorWithPools(machines, "pool1");
  const { volumes } = linstor;
  const view = async () => (await fetch(`${linstor.url}/v1/view/resources`)).json();
  return {
    ...{ linstor, client, volumes, view },
    die: (n) => linstor.machine(node(n)).die(),
    start: (n) => linstor.machine(node(n)).start(machines[n - 1]),
    use: (auto, majority) => [volumes.use(AUTO, auto && node(auto)), volumes.use(MAJORITY, majority && node(majority))],
    quorumOf: async (name) => (await client.viewReplicas({ resources: [name] }))[0].quorum.votes,
    /** Several cuts in one moment. */
    cutAll: () => volumes.isolate(...machines.map(({ hostname }) => hostname)),
    async expectAsAt(moment) {
      expect.soft((await view()).map(shape), `at ${moment}`).toEqual(rawAt(moment).map(shape));
    },
  };
}

function shape({ name, node_name, flags, props, state, layer_object: { drbd }, volumes: [volume] }) {
  const { disk_state, replication_states = {} } = volume.state ?? {};
  return {
    ...{ name, node_name, flags, state, disk_state, skipDisk: props["DrbdOptions/SkipDisk"] },
    ...{ connections: drbd.connections, score: drbd.promotion_score, mayPromote: drbd.may_promote },
    transfers: Object.entries(replication_states).map(([peer, one]) => `${peer} ${one.replication_state}`),
  };
}

test("through a cut link, a dead node, a resync, a partition, and the death of the only current copy", async () => {
  const { volumes, die, start, use, expectAsAt } = await stage(3);
  volumes.add({ name: AUTO, replicas: [1, 2].map(node), tieBreaker: node(3) });
  volumes.add({ name: MAJORITY, replicas: [1, 3].map(node), tieBreaker: node(2), group });
  use(1, 1);
  await expectAsAt("02");
  const mend = volumes.cut(node(1), node(2));
  await expectAsAt("03");
  mend();
  die(1);
  use(3, 3);
  await expectAsAt("05");
  volumes.holdResyncs(0.52);
  start(1);
  await expectAsAt("06");
  volumes.finishResyncs();
  await expectAsAt("07");
  const heal = volumes.isolate(node(3));
  use(3, 1);
  await expectAsAt("08");
  use(1, 1);
  await expectAsAt("09");
  die(1);
  await expectAsAt("10");

  // The tie-breaker tells the stale disk that it is.
  heal();
  expect(volumes.describe(MAJORITY)[node(3)]).toBe("Outdated");
});

test("with every link cut", async () => {
  const { linstor, volumes, use, cutAll, expectAsAt } = await stage();
  volumes.add({ name: AUTO, replicas: [1, 2].map(node), clients: [node(3)] });
  volumes.add({ name: MAJORITY, replicas: [1, 3].map(node), tieBreaker: node(2), group });
  use(1, 1);
  cutAll();
  linstor.machine(node(2)).kill();
  await expectAsAt("12");
});

test("with two diskless nodes, and then a failed disk", async () => {
  const { volumes, use, expectAsAt } = await stage();
  volumes.add({ name: AUTO, replicas: [1, 2].map(node), clients: [node(3)] });
  volumes.add({ name: MAJORITY, replicas: [3, 4].map(node), tieBreaker: node(1), group });
  use(4, 4);
  await expectAsAt("15");
  volumes.failDisk(AUTO, node(1));
  await expectAsAt("16");
});

test("a disk is filled from one source, and the other is paused", async () => {
  const { client, volumes, view } = await stage();
  volumes.add({ name: MAJORITY, replicas: [3, 4].map(node), tieBreaker: node(2), inUse: node(3), group });
  volumes.holdResyncs();
  await client.evacuateNode(node(4));
  expect((await view()).map(shape)).toEqual(
    rawAt("20")
      .filter(({ name }) => name === MAJORITY)
      .map(shape),
  );
});

test("with two members a chosen quorum stays and an automatic one goes, until the remedies are tried", async () => {
  const { linstor, client, volumes, die, start, use, quorumOf, expectAsAt } = await stage();
  volumes.add({ name: AUTO, replicas: [2, 3].map(node) });
  volumes.add({ name: MAJORITY, replicas: [2, 3].map(node), group });
  use(3, 3);
  await expectAsAt("21");
  expect([await quorumOf(AUTO), await quorumOf(MAJORITY)]).toEqual(
    rawAt("definitions").map(({ props }) => props[QUORUM]),
  );
  die(2);
  await expectAsAt("22");
  start(2);

  const blockersAfter = async (change) => {
    const request = { method: "PUT", headers: { "content-type": "application/json" }, body: JSON.stringify(change) };
    expect((await fetch(`${linstor.url}/v1/resource-definitions/${MAJORITY}`, request)).ok).toBe(true);
    return outageBlockers(layoutOf(await client.viewReplicas()), node(2), new Set());
  };
  expect(await blockersAfter({ override_props: { [QUORUM]: "off" } })).toEqual([]);
  const override_props = { "DrbdOptions/auto-add-quorum-tiebreaker": "true" };
  expect(await blockersAfter({ override_props, delete_props: [QUORUM] })).toEqual([]);
  expect([await quorumOf(MAJORITY), volumes.describe(MAJORITY)[node(1)]]).toEqual(["majority", "TieBreaker"]);
});

test("a tie-breaker that returns brings no quorum back, while a new diskless node has that of its peer", async () => {
  const { volumes, die, start, view } = await stage();
  const serving = async () => (await view()).map(shape).flatMap(({ node_name, score }) => (score > 0 ? node_name : []));
  volumes.add({ name: "db", replicas: [1, 2].map(node), tieBreaker: node(3) });
  die(3);
  die(1);
  start(3);
  expect(await serving()).toEqual([]);
  start(1);
  die(1);
  volumes.use("db", node(4));
  expect(await serving()).toEqual([2, 3, 4].map(node));
});

test("from LINSTOR 1.34 an attachment has no vote, so the volume gets a tie-breaker beside it", async () => {
  const { linstor, client, volumes } = await stage();
  linstor.restart("1.34.0");
  volumes.add({ name: "db", replicas: [1, 2].map(node), inUse: node(4) });
  const [{ replicas }] = layoutOf(await client.viewReplicas()).get(node(4));
  expect(replicas.map(({ node, votes }) => `${node} ${votes}`).slice(2)).toEqual(["node-3 true", "node-4 false"]);
});

test("a setting comes from the volume, else from its group, else from the controller", async () => {
  const { linstor, client, volumes } = await stage();
  const key = `${QUORUM}-minimum-redundancy`;
  const replicas = [1, 2, 3].map(node);
  const strict = { name: "strict", props: { [key]: "all" } };
  await client.modifyControllerProperties({ override_props: { [key]: "1" } });
  volumes.add({ name: "aa", replicas, group: strict, props: { [key]: "2", [QUORUM]: "3" } });
  volumes.add({ name: "bb", replicas, group: strict });
  volumes.add({ name: "cc", replicas });
  expect((await client.viewReplicas({ nodes: [node(1)] })).map(({ quorum }) => quorum)).toEqual([
    { votes: 3, upToDate: 2 },
    { votes: "majority", upToDate: "all" },
    { votes: "majority", upToDate: 1 },
  ]);
  linstor.inject({ effect: "error", path: "/resource-definitions" });
  await expect(client.viewReplicas()).rejects.toThrow("resource-definitions");
});

test("whatever has gone before, a node that the guards let go takes neither I/O nor an acknowledged write along", async () => {
  const NODES = [1, 2, 3, 4, 5];
  const { linstor, client, volumes, die, start } = await stage(5);
  const allowed = { down: 0, lost: 0 };
  const cases = fc.record({
    disks: fc.integer({ min: 2, max: 4 }),
    diskless: fc.integer({ min: 0, max: 2 }),
    quorum: fc.constantFrom("majority", "majority", "all", "off", "2", "3"),
    user: fc.constantFrom(...NODES),
    troubles: fc.array(fc.tuple(fc.constantFrom("die", "start", "isolate"), fc.constantFrom(...NODES)), {
      maxLength: 3,
    }),
    leaver: fc.constantFrom(...NODES),
  });
  const property = fc.asyncProperty(cases, async ({ disks, diskless, quorum, user, troubles, leaver }) => {
    linstor.world.definitions.delete("db");
    linstor.world.drbd.cuts.clear();
    for (const n of NODES) start(n);
    const [replicas, clients] = [NODES.slice(0, disks).map(node), NODES.slice(disks, disks + diskless).map(node)];
    volumes.add({ name: "db", replicas, clients, props: { [QUORUM]: quorum }, inUse: node(user) });
    const acts = { die, start, isolate: (n) => volumes.isolate(node(n)) };
    for (const [what, n] of troubles) acts[what](n);
    const look = async () => layoutOf(await client.viewReplicas());
    const before = await look();
    const own = before.get(node(leaver))?.[0].replicas.find((one) => one.node === node(leaver));
    if (!own) return;
    const mayGo = outageBlockers(before, node(leaver), new Set()).length === 0;
    die(leaver);
    const after = await look();
    if (mayGo && quorum !== "off") {
      allowed.down++;
      const others = after.get(node(leaver))[0].replicas;
      expect([others.some(({ serves }) => serves), others.filter((one) => one.inUse && !one.serves)]).toEqual([
        true,
        [],
      ]);
    }
    if (!own.diskful || lossBlockers(after, node(leaver), new Set()).length > 0) return;
    allowed.lost++;
    const definition = linstor.world.definitions.get("db");
    linstor.world.drbd.erase(
      definition,
      definition.replicas.find((one) => one.node.name === node(leaver)),
    );
    expect(volumes.losses).toEqual([]);
  });
  await fc.assert(property, { seed: 13, numRuns: 120 });
  expect(Math.min(allowed.down, allowed.lost)).toBeGreaterThan(15);
});
