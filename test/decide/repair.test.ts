import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { INTEGRITY_RECORD } from "../../src/api/integrity.ts";
import { writePoolRecord } from "../../src/decide/disks/records.ts";
import { outageBlockers } from "../../src/decide/disruption/safety.ts";
import { hostsOf, ownersOf, policyOf, REMOTE_ACCESS } from "../../src/decide/repair/facts.ts";
import { planRepairs } from "../../src/decide/repair/plan.ts";
import { placedVolumes } from "../../src/decide/repair/volumes.ts";
import { layoutOf } from "../../src/decide/volumes/replicas.ts";
import { resourceDefinitionSchema } from "../../src/linstor/model/objects.ts";
import * as recorded from "../linstor/on-drbd.ts";
import { sized } from "../support/size.ts";
import { GIB, MAJORITY, persistent, useWorlds, ZONE } from "./repair-world.ts";

const [THREE, FOUR, SIX] = [3, 4, 6].map((count) => [..."abcdef"].slice(0, count));

/** The volume `v` has disks on a and b and its tie-breaker on c, and is in use on a. */
async function usual(names = FOUR, options = {}, volume = {}) {
  const it = await useWorlds()(names, options);
  it.add("v1", ["a", "b"], { tieBreaker: "c", inUse: "a", props: MAJORITY, ...volume });
  return it;
}
const propsOf = ({ world }) => [...world.definitions.get("v1").props.keys()].filter((key) => /^Aux|^Balance/.test(key));

test("a replica that gave up its disk connects anew to one disk after the other, but not under its pod", async () => {
  const it = await usual(THREE);
  it.ask("v1", { "move-from": "b" });
  expect([await it.settle(), it.layout("v1")]).toEqual([[], "a c (b)"]);
  const anew = (id) => ["disconnect", "connect", "wait-connect-connection"].map((verb) => `b: ${verb} ${id}`);
  expect(it.commands.splice(0)).toEqual([...anew(0), ...anew(2)]);

  it.ask("v1", { "move-from": "a" });
  await it.settle();
  expect([it.layout("v1"), it.commands]).toEqual(["b c (a)", []]);
  it.volumes.use("v1", "b");
  await it.settle();
  expect(it.commands).toHaveLength(6);
});

const differences = [{ nodes: ["a", "b"], volume: 0, bytes: 4096 }];
test.each([
  ["SplitBrain", { split: ["a", "b"] }, (it) => it.die("b")],
  ["ReplicasDiffer", { verified: { at: "then", differences } }, (it) => it.ask("v1", { "move-from": "b" })],
])("a volume with %s keeps its replicas until that is settled", async (reason, record, change) => {
  const it = await usual();
  it.state.annotations = { [INTEGRITY_RECORD]: JSON.stringify(record) };
  change(it);
  expect([await it.settle(10), it.layout("v1")]).toEqual([[reason], "a b (c)"]);
  it.state.annotations = {};
  expect([await it.settle(), it.layout("v1")]).toEqual([[], expect.not.stringContaining("a b")]);
});

test("a dead replica that was found to differ gets a successor, and is kept", async () => {
  const it = await usual();
  it.state.annotations = { [INTEGRITY_RECORD]: JSON.stringify({ verified: { at: "then", differences } }) };
  it.die("b");
  expect([await it.settle(10), it.layout("v1")]).toEqual([["ReplicasDiffer"], "a b c"]);
});

test.each([
  ["a repair", (it) => it.die("b")],
  ["a move", (it) => it.ask("v1", { "move-from": "b" })],
])("a volume in LINSTOR's default group has as many replicas after %s as before", async (_, change) => {
  const it = await usual(SIX);
  it.world.definitions.get("v1").group = it.world.groups.get("DfltRscGrp");
  change(it);
  expect([await it.settle(10), it.layout("v1")]).toEqual([[], expect.stringMatching(/^a [c-f] \(.\)$/)]);
});

describe("a volume with more replicas than its group asks for", () => {
  async function ample() {
    const it = await usual(SIX);
    await it.client.addDisk("v1", "c", "data");
    it.world.definitions.get("v1").group.placeCount = 1;
    return { ...it, disks: () => it.layout("v1").replace(/ \(.\)/g, "") };
  }

  test.each([
    ["a repair", (it) => it.die("b"), /^a c$/],
    ["a move", (it) => it.ask("v1", { "move-from": "b" }), /^a c [d-f]$/],
  ])("loses no good one to %s", async (_, change, disks) => {
    const it = await ample();
    change(it);
    expect([await it.settle(10), it.disks()]).toEqual([[], expect.stringMatching(disks)]);
  });

  test("shrinks when its claim asks for that, even during a move", async () => {
    const it = await ample();
    it.volumes.holdResyncs();
    it.ask("v1", { "move-from": "b" });
    expect(await it.settle()).toEqual(["Copying"]);
    it.ask("v1", { "move-from": "b", replicas: "2" });
    it.volumes.finishResyncs();
    expect([await it.settle(), it.disks()]).toEqual([[], expect.stringMatching(/^a [c-f]$/)]);
  });
});

describe("a dead node", () => {
  test("is replaced after the deadline, by way of the tie-breaker, and leaves nothing behind", async () => {
    const it = await usual();
    expect(await it.settle()).toEqual([]);
    it.die("b");
    expect([await it.settle(9.9), it.layout("v1")]).toEqual([["RepairPending"], "a b (c)"]);
    it.volumes.holdResyncs();
    expect([await it.settle(0.1), it.layout("v1")]).toEqual([["Copying"], "a b c"]);
    expect(it.world.definitions.get("v1").props.get("BalanceResourcesEnabled")).toBe("false");
    it.volumes.finishResyncs();
    expect([await it.settle(), it.layout("v1"), propsOf(it)]).toEqual([[], "a c (d)", []]);
    it.revive("b");
    expect([await it.settle(), it.layout("v1"), it.volumes.outages]).toEqual([[], "a c (d)", []]);
  });

  test("keeps its vote while no node can take that over, and on its return is no longer needed", async () => {
    const it = await usual(THREE);
    it.die("b");
    expect([await it.settle(10), it.layout("v1")]).toEqual([["NoPlaceForTieBreaker"], "a b c"]);
    it.revive("b");
    expect([await it.settle(), it.layout("v1"), propsOf(it)]).toEqual([[], expect.stringMatching(/^a . \(.\)$/), []]);
  });

  test("is replaced within its zone, and the new node connects before its disk gets a vote", async () => {
    const it = await usual(SIX, { zones: { a: "1", b: "2", c: "3", d: "1", e: "2", f: "3" }, bare: ["c", "f"] });
    it.world.definitions.get("v1").group.apart = [ZONE];
    it.die("b");
    it.state.now = 600_000;
    expect((await it.plan())[0].step).toEqual({ act: "addDiskless", node: "e" });
    expect([await it.settle(), it.layout("v1")]).toEqual([[], expect.stringMatching(/^a e \([cf]\)$/)]);
  });

  test("that had the tie-breaker is replaced too", async () => {
    const it = await usual();
    it.die("c");
    expect([await it.settle(10), it.layout("v1")]).toEqual([[], "a b (d)"]);
  });

  test.each([
    ["drained", {}, (it) => it.state.drained.add("b"), []],
    ["one of too many", {}, (it) => it.die("d"), ["TooManyNodesDown"]],
    ["in a cluster without repair", { enabled: false }, () => {}, ["RepairDisabled"]],
    ["under an external controller", {}, (it) => (it.cluster.spec.externalController = {}), ["RepairDisabled"]],
    [
      "beside pools that would pass 85%",
      {},
      (it) => [..."cd"].map((node) => it.machines[node].disks.usedKib.set("vg/thin", 84.5 * GIB)),
      ["NoPlaceForReplica"],
    ],
    [
      "beside nodes that the class does not allow",
      {},
      (it) =>
        it.classes.push({
          metadata: { name: "c" },
          allowedTopologies: [{ matchLabelExpressions: [{ key: "k", values: ["v"] }] }],
        }),
      ["NoPlaceForReplica"],
    ],
  ])("is not replaced if it is %s", async (_, repair, arrange, reasons) => {
    const it = await usual(FOUR, { repair });
    arrange(it);
    it.die("b");
    it.state.writes.length = 0;
    expect([await it.settle(59), it.state.writes]).toEqual([reasons, []]);
  });

  test("is not replaced while only its satellite is down, nor for a volume without a PersistentVolume", async () => {
    const it = await usual(SIX);
    it.volumes.add({ name: "foreign", replicas: ["d", "e"], tieBreaker: "f" });
    it.die("e");
    it.state.downAt.set("b", 0);
    it.machines.b.kill();
    it.state.writes.length = 0;
    expect([await it.settle(100), it.state.writes]).toEqual([[], []]);
  });

  test("is replaced beside a satellite that hangs, whose own volumes wait and hold up no other", async () => {
    const it = await useWorlds()(SIX);
    for (const name of ["v1", "v2"]) it.add(name, ["a", "b", "c"]);
    it.add("v3", ["a", "b"], { tieBreaker: "f" });
    it.die("b");
    it.state.hung.add("c");
    expect([await it.settle(10), it.layout("v1")]).toEqual([["WaitingForNode", "WaitingForNode"], "a b c"]);
    expect(it.layout("v3")).toMatch(/^a [def] \([def]\)$/);
  });

  test("has its most endangered volumes copied first, two for each node", async () => {
    const it = await useWorlds()(SIX);
    for (const name of ["v1", "v2"]) it.add(name, ["a", "b", "c"]);
    for (const name of ["v3", "v4", "v5"]) it.add(name, ["a", "b"], { tieBreaker: "d" });
    it.volumes.holdResyncs();
    it.die("b");
    await it.settle(10);
    const copying = (await it.plan()).filter(({ wait }) => wait.reason === "Copying");
    // c is a source too, but d and a have no room for a third copy.
    expect(copying.map(({ survey }) => survey.volume.name)).toEqual(["v3", "v4", "v1", "v2"]);
    it.volumes.finishResyncs();
    expect(await it.settle()).toEqual([]);
  });
});

test.each([
  ["05", "node-1", { "pvc-10b4": "step", "pvc-07a6": "step" }],
  ["10", "node-1", { "pvc-10b4": "NoCurrentReplica" }],
])("recording %s with %s dead for an hour gives %j", (moment, dead, expected) => {
  const resources = recorded.replicasAt(moment);
  const definitions = recorded.rawAt("definitions").map((one) => resourceDefinitionSchema.parse(one));
  for (const { props } of definitions) Object.assign(props, MAJORITY);
  const resourceGroups = definitions.map((one) => ({
    name: one.resource_group_name,
    props: {},
    select_filter: { place_count: 2 },
  }));
  const linstorNodes = [1, 2, 3, 4]
    .map((number) => `node-${number}`)
    .map((name) => ({
      name,
      type: "SATELLITE",
      flags: [],
      props: {},
      connection_status: name === dead ? "OFFLINE" : "ONLINE",
    }));
  const pools = linstorNodes.map(({ name }) => ({
    node_name: name,
    storage_pool_name: "pool1",
    provider_kind: "LVM_THIN",
    props: {},
    total_capacity: GIB,
    free_capacity: GIB,
  }));
  const cluster = { metadata: { name: "c" } };
  const plans = planRepairs({
    ...{ now: 3_600_000, policy: policyOf(cluster), hosts: hostsOf({ cluster, linstorNodes, pools }, () => 0) },
    volumes: placedVolumes({ resources, definitions, resourceGroups, linstorProperties: {} }),
    owners: ownersOf(
      definitions.map(({ name }) => persistent(name)),
      [],
      [],
    ),
  });
  const verdicts = plans.map(({ survey, step, wait }) => [survey.volume.name.slice(0, 8), step ? "step" : wait.reason]);
  expect(Object.fromEntries(verdicts)).toMatchObject(expected);
});

describe("a failed pool", () => {
  const fail = ({ machines }, node) => {
    const { thinPools } = machines[node].disks.volumeGroups.get("vg");
    thinPools.delete("thin");
    return () => thinPools.add("thin");
  };

  test("is replaced at once, even under the pod and while it says UpToDate", async () => {
    const it = await usual();
    fail(it, "a");
    expect([await it.settle(), it.layout("v1")]).toEqual([[], expect.stringMatching(/^b [cd] \(a\)$/)]);
    expect(it.world.definitions.get("v1").replicas[0].props.has("DrbdOptions/SkipDisk")).toBe(false);
  });

  test("gets no other volume's replica, even while LINSTOR goes on showing its size", async () => {
    const it = await usual(FOUR, { bare: ["c"] });
    await it.client.modifyPool("d", "data", { override_props: writePoolRecord({ version: 1, stage: "broken" }) });
    it.die("b");
    expect([await it.settle(10), it.layout("v1")]).toEqual([["NoPlaceForReplica"], "a b (c)"]);
  });

  test("is refilled once it is back, but only beside a current replica", async () => {
    const it = await usual(THREE, { bare: ["c"] });
    const mend = fail(it, "b");
    it.volumes.failDisk("v1", "b");
    expect(await it.settle()).toEqual(["NoPlaceForReplica"]);
    it.die("a");
    mend();
    expect([await it.settle(), it.volumes.describe("v1").b]).toEqual([["NoCurrentReplica"], "Diskless"]);
    it.revive("a");
    expect([await it.settle(), it.volumes.describe("v1").b]).toEqual([[], "UpToDate"]);
  });
});

describe("a claim", () => {
  test("scales its volume up and down within the ceiling, and back to its class", async () => {
    const it = await usual(SIX);
    const scale = async (annotations) => {
      it.ask("v1", annotations);
      return [await it.settle(), it.layout("v1").replace(/[b-f]/g, "x")];
    };
    expect(await scale({ replicas: "3" })).toEqual([[], "a x x"]);
    for (const replicas of ["4", "0", "two", ""])
      expect(await scale({ replicas })).toEqual([["InvalidReplicaCount"], "a x x"]);
    expect(await scale({ replicas: "1" })).toEqual([[], expect.stringMatching(/^a( \(x\))?$/)]);
    expect([await scale({}), propsOf(it), it.volumes.outages]).toEqual([[[], "a x (x)"], [], []]);
  });

  test("moves the replica under its pod, and can call a move off", async () => {
    const it = await usual();
    it.volumes.holdResyncs();
    it.ask("v1", { "move-from": "a", "move-to": "d" });
    expect([await it.settle(), it.layout("v1")]).toEqual([["Copying"], "a b d"]);
    it.ask("v1", {});
    expect([await it.settle(), it.layout("v1")]).toEqual([[], "a b (d)"]);
    it.volumes.finishResyncs();
    it.ask("v1", { "move-from": "a", "move-to": "c" });
    expect([await it.settle(), it.layout("v1"), it.volumes.outages]).toEqual([
      [],
      expect.stringMatching(/^b c \(a\)/),
      [],
    ]);
  });

  test("whose class allows no remote access keeps the replica under its pod", async () => {
    const it = await usual();
    it.state.attributes = { [REMOTE_ACCESS]: "false" };
    it.ask("v1", { "move-from": "a", "move-to": "d" });
    expect([await it.settle(), it.layout("v1")]).toEqual([["ReplicaInUse"], "a b d"]);
  });

  test("is not shrunk below a quorum that was set by hand", async () => {
    const it = await useWorlds()(FOUR);
    it.add("v1", ["a", "b", "c"], { inUse: "a", props: { "DrbdOptions/Resource/quorum": "3" } });
    it.ask("v1", { replicas: "2" });
    expect([await it.settle(), it.layout("v1"), it.volumes.outages]).toEqual([["TooFewVoters"], "a b c", []]);
  });

  test("leaves alone a replica that was added by hand, and follows a class's nodeList even after the class has changed", async () => {
    const it = await usual();
    await it.client.addDisk("v1", "c", "data");
    expect([await it.settle(), it.layout("v1")]).toEqual([[], "a b c"]);
    it.classes.push({ metadata: { name: "c" }, parameters: { nodeList: "a b c" } });
    await it.settle();
    it.classes.pop();
    it.die("c");
    expect(await it.settle(10)).toEqual(["NoPlaceForReplica"]);
  });
});

describe("pools", () => {
  async function crowded(count) {
    const it = await useWorlds()(FOUR);
    for (let index = 0; index < count; index++) it.add(`v${index}`, ["a", "b"], { tieBreaker: "c", usedKib: 8 * GIB });
    const used = async () =>
      (await it.client.viewPools()).flatMap((pool) =>
        pool.storage_pool_name === "data" ? Math.round((pool.total_capacity - pool.free_capacity) / GIB) : [],
      );
    return { ...it, used };
  }

  test("shed replicas from 95% down to 85%, and not before", async () => {
    const [below, above] = [11, 12];
    for (const [count, expected] of [
      [below, [88, 88]],
      [above, [80, 80]],
    ]) {
      const it = await crowded(count);
      expect([await it.settle(), (await it.used()).slice(0, 2)]).toEqual([[], expected]);
    }
  });

  test("shed nothing to a node that a claim keeps its volume off", async () => {
    const it = await crowded(12);
    it.machines.d.disks.usedKib.set("vg/thin", 84 * GIB);
    for (let index = 0; index < 12; index++) it.ask(`v${index}`, { "move-from": "c" });
    it.state.writes.length = 0;
    expect([await it.settle(), it.state.writes]).toEqual([[], []]);
  });

  test("are evened out on request", async () => {
    const it = await crowded(8);
    it.cluster.metadata.annotations["zea.piraeus.io/rebalance"] = "1";
    await it.pass();
    it.cluster.status.repair = { rebalanced: "1" };
    expect([await it.settle(), await it.used(), it.volumes.outages]).toEqual([[], [32, 32, 32, 32], []]);
  });
});

const node = fc.constantFrom(...SIX);
const volume = fc.constantFrom("v1", "v2", "v3");
const event = fc.oneof(
  { weight: 3, arbitrary: fc.tuple(fc.constantFrom("die", "die", "cut", "return", "drain", "wave"), node) },
  { weight: 3, arbitrary: fc.tuple(fc.constant("time"), fc.constantFrom(1, 11, 61)) },
  { weight: 1, arbitrary: fc.tuple(fc.constantFrom("hold", "finish")) },
  { weight: 1, arbitrary: fc.tuple(fc.constant("kill"), fc.nat(2)) },
  { weight: 1, arbitrary: fc.tuple(fc.constantFrom("scale", "move"), volume, fc.constantFrom("1", "2", "3"), node) },
);

test("no sequence of deaths, cuts, returns, drains, waves, requests and kills costs a copy or a quorum, and all end as wanted", async () => {
  const newWorld = useWorlds();
  const seen = new Set<string>();
  const property = fc.asyncProperty(
    fc.array(event, { minLength: 3, maxLength: 10 }),
    fc.boolean(),
    async (events, slow) => {
      const it = await newWorld(SIX, { bare: ["f"], fixed: true });
      const { volumes, state, client } = it;
      it.add("v1", ["a", "b"], { tieBreaker: "c", inUse: "a", props: MAJORITY });
      it.add("v2", ["b", "c"], { tieBreaker: "f" });
      it.add("v3", ["a", "c", "d"], { inUse: "e" });
      const wanted = { v1: 2, v2: 2, v3: 3 };
      await it.plan();
      if (slow) volumes.holdResyncs();
      const harmless = async (action) => {
        const before = volumes.outages.length;
        await action();
        expect([...volumes.outages.slice(before), ...volumes.losses]).toEqual([]);
      };
      const cuts = new Map();
      const back = (name) => {
        cuts.get(name)?.();
        cuts.delete(name);
        if (state.downAt.has(name)) it.revive(name);
        state.drained.delete(name);
      };

      for (const [kind, subject, count, from] of events) {
        if (kind === "die" && !state.downAt.has(subject)) it.die(subject);
        if (kind === "cut" && !cuts.has(subject)) cuts.set(subject, volumes.isolate(subject));
        if (kind === "return") await harmless(() => back(subject));
        if (kind === "time") state.now += subject * 60_000;
        if (kind === "hold") volumes.holdResyncs();
        if (kind === "finish") volumes.finishResyncs();
        if (kind === "scale" || kind === "move") {
          it.ask(subject, { replicas: count, ...(kind === "move" && { "move-from": from }) });
          wanted[subject] = Number(count);
        }
        const mayGo = async () =>
          outageBlockers(layoutOf(await client.viewReplicas()), subject, state.drained).length === 0;
        if ((kind === "drain" || kind === "wave") && !state.downAt.has(subject) && (await mayGo())) {
          // The operator gets a pass between the permission and the outage. It must not spoil what was judged safe.
          state.drained.add(subject);
          await harmless(async () => {
            await it.pass();
            it.die(subject);
            if (kind === "wave") back(subject);
          });
        }
        state.writesLeft = kind === "kill" ? subject : Infinity;
        await harmless(() => it.pass().catch((error) => expect(error.message).toBe("killed")));
        state.writesLeft = Infinity;
      }

      await harmless(async () => {
        volumes.finishResyncs();
        // One node stays dead for now. Only a volume whose latest data may be there is left as it is.
        for (const name of SIX) if (name !== [...state.downAt.keys()].at(-1)) back(name);
        expect((await it.settle(61)).filter((reason) => reason !== "NoCurrentReplica")).toEqual([]);
        for (const name of SIX) back(name);
        expect(await it.settle()).toEqual([]);
      });
      for (const [name, count] of Object.entries(wanted)) {
        const states = Object.values(volumes.describe(name));
        expect(states.filter((one) => !/Diskless|TieBreaker/.test(one))).toEqual(Array(count).fill("UpToDate"));
        expect(states.length).toBeGreaterThanOrEqual(count === 2 ? 3 : count);
      }
      for (const write of state.writes) seen.add(write.replace(/\/v\d\/|\/[a-f]\b/g, "/").replace(/\/v\d$/, ""));
    },
  );
  await fc.assert(property, { seed: 16, numRuns: sized(2_000, 20_000) });
  // The sequences have to reach each kind of step.
  for (const call of [/autoplace/, /^DELETE/, /toggle-disk/, /^POST.*resources$/])
    expect([...seen].join("\n")).toMatch(new RegExp(call, "m"));
});
