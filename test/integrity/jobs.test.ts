import { readFileSync } from "node:fs";
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import {
  checkVerify,
  INTEGRITY_RECORD,
  INTEGRITY_REQUEST,
  parseRequest,
  recordOf,
  verifySettings,
} from "../../src/api/integrity.ts";
import { chooseTurns, faultOf, isInWindow, planPass } from "../../src/decide/integrity/jobs.ts";
import { planResolution, splitNodes } from "../../src/decide/integrity/split.ts";
import { UntrustedState } from "../../src/drbd/model/events.ts";
import { parseGenerations, parseStatus } from "../../src/drbd/model/status.ts";
import { POOL_BACKEND } from "../../src/linstor/model/properties.ts";
import { carryOut } from "../../src/operator/controllers/integrity/apply.ts";
import { observe } from "../../src/operator/controllers/integrity/observe.ts";
import { createLogger } from "../../src/runtime/log.ts";
import { sized } from "../support/size.ts";
import { BLOCK, simulateDrbd } from "./drbd.ts";

const NODES = ["a", "b", "c"];
const holds = (numRuns, ...rest) => fc.assert(fc.asyncProperty(...rest), { seed: 16, numRuns });

/** The operator's passes over one volume, with nothing kept between them but the annotations. */
function volumeOn(nodes = NODES, { provider = "LVM_THIN", verify = { maxRate: "1Mi" }, blocks = 16 } = {}) {
  const drbd = simulateDrbd("db", nodes, blocks);
  const pv = { metadata: { name: "db", creationTimestamp: new Date(0).toISOString(), annotations: {} } };
  const [offline, snapshots] = [new Set(), {}];
  const runOn = (node) => async (argv) => {
    const { exitCode, ...texts } = drbd.run(node, argv);
    return { code: exitCode, ...texts };
  };
  const replicas = () =>
    nodes.map((node_name) => ({
      ...{ name: "db", node_name, flags: [], layer_object: { drbd: {} } },
      state: offline.has(node_name) ? undefined : {},
      volumes: [{ storage_pool_name: "pool", provider_kind: provider }],
    }));
  const volume = {
    ...{ drbd, offline, snapshots, now: 1 },
    record: () => recordOf(pv),
    view: () => observe(runOn, "db", replicas(), true),
    ask: (request) => Object.assign(pv.metadata.annotations, { [INTEGRITY_REQUEST]: JSON.stringify(request) }),
    keep: async (node) => planResolution(await volume.view(), node, true).request,
    /** `killed` ends the operator after its commands, before it has written the record. */
    async pass(killed = false) {
      const pass = planPass(pv, await volume.view(), verifySettings(verify), { now: volume.now, hasTurn: true });
      if (pass.snapshot) snapshots[pass.snapshot.node] ??= [...drbd.on(pass.snapshot.node).blocks];
      await carryOut({ log: createLogger("silent") }, runOn, { resource: "db" }, { commands: pass.commands });
      if (!killed) pv.metadata.annotations[INTEGRITY_RECORD] = JSON.stringify(pass.record);
      volume.now += pass.againMs ?? 0;
      return pass.againMs !== undefined;
    },
    /** Runs to the end, with one of these mishaps before each of the first passes. */
    async finish(mishaps = []) {
      for (let index = 0; index < 1_000; index++) {
        const mishap = mishaps[index];
        if (mishap === "adjust") drbd.adjust();
        if (mishap === "flap") drbd.cut("a");
        drbd.tick();
        if (nodes.includes(mishap)) drbd.cut(mishap);
        if (!(await volume.pass(mishap === "kill")) && mishap !== "kill") return volume.record().outcome;
      }
      throw new Error(`it does not end: ${JSON.stringify(volume.record())}`);
    },
    contents: () => drbd.nodes.map((one) => [...one.blocks]),
  };
  return volume;
}

const mishaps = (...kinds) => fc.array(fc.constantFrom("none", "none", ...kinds), { maxLength: 30, size: "max" });

describe("what DRBD prints", () => {
  test("a real status of a split brain", () => {
    const text = readFileSync(new URL("../fixtures/drbd/08-split-brain/node-a.status.json", import.meta.url), "utf8");
    const devices = [{ volume: 0, replication: "Off", markedBytes: 6564 * 1024, unverifiedBytes: 0 }];
    expect(parseStatus(text)).toEqual({
      ...{
        nodeId: 0,
        primary: true,
        devices: [
          { volume: 0, disk: "UpToDate", sizeBytes: 65484 * 1024, readBytes: 53 * 1024, writtenBytes: 6892 * 1024 },
        ],
      },
      links: [{ peerId: 1, name: "node-b", state: "StandAlone", primary: false, devices }],
    });
  });

  // The first two are from the kernel's log on the real bed, where DRBD said split brain and resync.
  const ours = "3B7E9463B0F2D348:ECC3FC4022E17582:1E745CD912028DDC:4F72987E66672916:";
  test.each([
    ["76563B5B277803F4:C75E84368E437E33:ECC3FC4022E17582:1E745CD912028DDC:", ["a", "b"]],
    ["ECC3FC4022E17583:0000000000000000:1E745CD912028DDC:4F72987E66672916:", undefined],
    ["3B7E9463B0F2D349:0000000000000000:0000000000000000:0000000000000000:", undefined],
    ["0000000000000004:0000000000000000:0000000000000000:0000000000000000:", undefined],
  ])("beside the generations %s, the split is %j", async (theirs, expected) => {
    const volume = volumeOn(["a", "b"]);
    volume.drbd.cut("a");
    const view = await volume.view();
    for (const [index, text] of [ours, theirs].entries()) view.sides[index].generations = { 0: parseGenerations(text) };
    expect(splitNodes(view)).toEqual(expected);
  });

  test("anything else is refused, and never read as a state or a request", () =>
    holds(300, fc.oneof(fc.string(), fc.json()), async (text) => {
      expect(() => parseStatus(text)).toThrow(UntrustedState);
      expect(() => parseGenerations(text)).toThrow(UntrustedState);
      expect(parseRequest(text)).toContain(INTEGRITY_REQUEST);
      expect(faultOf(recordOf({ metadata: { annotations: { [INTEGRITY_RECORD]: text } } }))).toBeUndefined();
    }));
});

describe("split brain", () => {
  test("a link that is down is none while only one side writes", async () => {
    const volume = volumeOn();
    volume.drbd.cut("a");
    volume.drbd.write("b", 1);
    await volume.pass();
    expect(volume.record().split).toBeUndefined();
    volume.drbd.write("a", 1);
    await volume.pass();
    expect(volume.record().split).toEqual(NODES);
    expect(volume.drbd.commands).toEqual([]);
  });

  test("it stays on record while a side cannot be asked", async () => {
    const volume = volumeOn(["a", "b"]);
    volume.drbd.split("a");
    await volume.pass();
    volume.offline.add("a");
    await volume.pass();
    expect(volume.record().split).toEqual(["a", "b"]);
  });

  test("whatever goes wrong on the way, all end with the chosen data, and the rest is in snapshots", () =>
    holds(
      sized(37, 150),
      fc.constantFrom(["a", "b"], NODES),
      fc.nat(),
      fc.nat(),
      mishaps("kill", "adjust", "flap", ...NODES),
      async (nodes, apart, chosen, trouble) => {
        const volume = volumeOn(nodes);
        volume.drbd.split(nodes[apart % nodes.length]);
        const [before, kept] = [volume.contents(), chosen % nodes.length];
        volume.ask(await volume.keep(nodes[kept]));
        expect(await volume.finish(trouble)).toMatchObject({ refused: false });
        expect(volume.contents()).toEqual(nodes.map(() => before[kept]));
        const lost = nodes
          .map((node, index) => [node, before[index]])
          .filter(([, one]) => `${one}` !== `${before[kept]}`);
        expect(volume.snapshots).toEqual(Object.fromEntries(lost));
        volume.drbd.tick();
        expect(volume.drbd.nodes.flatMap(({ links }) => links).filter(({ state }) => state !== "Connected")).toEqual(
          [],
        );
        expect(volume.record().split).toBeUndefined();
      },
    ));

  test.each([
    ["the losing side has rewritten a block", ({ drbd }) => drbd.write("b", 2), "have changed"],
    [
      "the losing side has been written, and a reboot has left its counter as it was",
      ({ drbd }) => {
        const { written } = drbd.on("b");
        drbd.write("b", 3);
        drbd.on("b").written = written;
      },
      "have changed",
    ],
    ["the losing side is in use", ({ drbd }) => Object.assign(drbd.on("b"), { primary: true }), "in use on b"],
    ["the kept side is outdated", ({ drbd }) => Object.assign(drbd.on("a"), { disk: "Outdated" }), "is Outdated"],
    ["the kept side has other data", ({ drbd }) => Object.assign(drbd.on("a"), { current: 64 }), "have changed"],
    [
      "it was carried out for an earlier split",
      async (volume) => {
        await volume.finish();
        volume.drbd.tick();
        volume.ask({ action: "verify" });
        await volume.finish();
        volume.drbd.split("a");
      },
      "have changed",
    ],
  ])("a request discards nothing if %s", async (_, change, message) => {
    const volume = volumeOn(["a", "b"]);
    volume.drbd.split("a");
    const request = await volume.keep("a");
    volume.ask(request);
    await change(volume);
    volume.drbd.commands.length = 0;
    volume.ask(request);
    expect(await volume.finish()).toMatchObject({ refused: true, message: expect.stringContaining(message) });
    expect(volume.drbd.commands).toEqual([]);
  });

  test("a side is not overwritten if the snapshot that was promised cannot be taken", async () => {
    const volume = volumeOn(["a", "b"], { provider: "LVM" });
    volume.drbd.split("a");
    volume.ask({ ...(await volume.keep("a")), snapshotsOn: ["b"] });
    expect(await volume.finish()).toMatchObject({ refused: true, message: expect.stringContaining("no snapshots") });
    expect(volume.drbd.commands).toEqual([]);
  });

  test("a ZFS snapshot is taken once, on the node", async () => {
    const [calls, taken] = [[], []];
    const run = async (argv) => {
      calls.push(argv[1]);
      if (argv[1] === "snapshot") taken.push(argv[2]);
      return { code: 0, stdout: taken.join("\n"), stderr: "" };
    };
    const pools = [{ storage_pool_name: "pool", props: { [POOL_BACKEND]: "tank/zea" } }];
    const context = { linstor: { client: { listPools: async () => pools } } };
    const snapshot = { node: "b", name: "kept", pool: "pool", kind: "ZFS", volumes: [0] };
    for (const _ of [1, 2]) await carryOut(context, () => run, { resource: "db" }, { snapshot });
    expect([calls, taken]).toEqual([["list", "snapshot", "list"], ["tank/zea/db_00000@kept"]]);
  });

  test("a side that a pod reads from another node is in use", async () => {
    const volume = volumeOn();
    volume.drbd.split("a");
    volume.drbd.on("c").primary = true;
    const view = await volume.view();
    view.disks.pop();
    expect(planResolution(view, "a", true)).toContain("the data on b is in use on c");
  });

  test.each([
    ["LVM_THIN", "UpToDate", { node: "b", pool: "pool", kind: "LVM" }],
    ["LVM_THIN", "Outdated", { node: "b", pool: "pool", kind: "LVM" }],
    ["ZFS", "Outdated", { node: "b", pool: "pool", kind: "ZFS" }],
    ["LVM", "UpToDate", undefined],
  ])("in %s, a loser that is %s gets the snapshot %j", async (provider, disk, expected) => {
    const volume = volumeOn(["a", "b"], { provider });
    volume.drbd.split("a");
    volume.drbd.on("b").disk = disk;
    const [{ snapshot }] = planResolution(await volume.view(), "a", true).discard;
    expect(snapshot).toEqual(
      expected && { ...expected, name: expect.stringMatching(/^split-brain-\w{8}$/), volumes: [0] },
    );
  });
});

describe("verification", () => {
  const pairsIn = ({ verified }) => verified.differences.map(({ nodes }) => nodes.join(""));

  test("every block is compared, though links fail and the operator is killed", () =>
    holds(sized(15, 60), fc.nat(23), mishaps("kill", "flap", "a"), async (at, trouble) => {
      const volume = volumeOn(["a", "b"], { blocks: 24 });
      volume.drbd.on("b").blocks[at] = -1;
      volume.ask({ action: "verify" });
      await volume.finish(trouble);
      expect(volume.record().verified.differences).toEqual([{ nodes: ["a", "b"], volume: 0, bytes: BLOCK }]);
    }));

  test("a slice is compared again if its link failed before its marks were read", async () => {
    const volume = volumeOn(["a", "b"]);
    volume.drbd.on("b").blocks[0] = -1;
    volume.ask({ action: "verify" });
    await volume.pass();
    for (const step of [volume.drbd.tick, () => volume.drbd.cut("a"), volume.pass, volume.finish]) await step();
    expect(pairsIn(volume.record())).toEqual(["ab"]);
  });

  test("a difference that DRBD forgets is found again, and the second time stays on record", async () => {
    const volume = volumeOn(["a", "b"], { blocks: 64 });
    volume.drbd.on("b").blocks[0] = -1;
    volume.ask({ action: "verify" });
    const flapLate = [...Array(55).fill("none"), "flap"];
    await volume.finish([...flapLate, ...flapLate]);
    expect(volume.drbd.compared).toBeGreaterThan(100);
    expect(volume.drbd.on("a").links[1].marks.size).toBe(0);
    expect(pairsIn(volume.record())).toEqual(["ab"]);
  });

  test("blocks that the fail-over agent has resynced meanwhile are not reported", async () => {
    const volume = volumeOn(["a", "b"], { blocks: 64 });
    const agentRuns = async (...args) => {
      expect(volume.drbd.run("a", ["drbdsetup", ...args]).exitCode).toBe(0);
      await volume.pass();
    };
    const ticks = (count) => Array.from({ length: count }, volume.drbd.tick);
    volume.drbd.on("a").blocks[2] = -1;
    volume.ask({ action: "verify" });
    await volume.pass();
    ticks(64);
    await agentRuns("verify", "db", "1", "0", "--start=0s");
    ticks(64);
    await agentRuns("invalidate-remote", "db", "1", "0", "--reset-bitmap=no");
    expect(await volume.finish()).toMatchObject({ message: "the replicas are identical" });
  });

  test("it keeps to the rate, even where DRBD is quick", async () => {
    const volume = volumeOn(["a", "b"], { blocks: 200 });
    volume.ask({ action: "verify" });
    while (await volume.pass()) {
      for (let tick = 0; tick < 200; tick++) volume.drbd.tick();
      expect(volume.drbd.compared * BLOCK).toBeLessThanOrEqual((volume.record().job.notBefore / 1000) * 2 ** 20);
    }
    expect(volume.drbd.compared).toBe(200);
    expect(volume.now).toBeLessThan(101_000);
  });

  test("a repair gives every replica the blocks of the named one, and proves it", () =>
    holds(
      sized(10, 40),
      fc.array(fc.tuple(fc.nat(2), fc.nat(15)), { minLength: 1 }),
      fc.nat(2),
      async (damage, source) => {
        const volume = volumeOn();
        for (const [index, [node, at]] of damage.entries()) volume.drbd.nodes[node].blocks[at] = -1 - index;
        const before = volume.contents();
        volume.ask({ action: "verify" });
        await volume.finish();
        expect(volume.contents()).toEqual(before);
        volume.ask({ action: "repair", from: NODES[source], found: volume.record().verified.at });
        expect(await volume.finish()).toMatchObject({ refused: false });
        expect(volume.contents()).toEqual(NODES.map(() => before[source]));
        expect(faultOf(volume.record())).toBeUndefined();
      },
    ));

  test.each([
    ["is for an earlier finding", () => ({ found: "2020-01-01T00:00:00Z" }), "not the latest"],
    ["names a node without a disk", () => ({ from: "z" }), "z has no replica"],
    ["meets marks that DRBD has forgotten", ({ drbd }) => drbd.cut("a", ["b"]), "has changed"],
    ["meets more marks than were reported", ({ drbd }) => void drbd.on("a").links[1].marks.add(9), "has changed"],
  ])("a repair overwrites nothing if it %s", async (_, change, message) => {
    const volume = volumeOn();
    volume.drbd.on("b").blocks[3] = -1;
    volume.ask({ action: "verify" });
    await volume.finish();
    expect(pairsIn(volume.record())).toEqual(["ab", "bc"]);
    const before = volume.contents();
    volume.ask({ action: "repair", from: "a", found: volume.record().verified.at, ...change(volume) });
    expect(await volume.finish()).toMatchObject({ refused: true, message: expect.stringContaining(message) });
    expect(volume.contents()).toEqual(before);
  });

  test("the schedule verifies once in each interval, and never without one", async () => {
    const [volume, unscheduled] = [volumeOn(NODES, { verify: { interval: "1h" } }), volumeOn()];
    const runs = [];
    for (const minutes of [59, 61, 120, 125]) {
      volume.now = unscheduled.now = minutes * 60_000;
      await Promise.all([volume.finish(), unscheduled.finish()]);
      runs.push(volume.drbd.compared / 48);
    }
    expect([runs, unscheduled.drbd.commands]).toEqual([[0, 1, 1, 2], []]);
  });

  test("no node has two verifications or one beside a resync, and no volume waits without cause", () => {
    const node = fc.constantFrom(..."abcdef");
    const wish = fc.record({ nodes: fc.uniqueArray(node, { maxLength: 3 }), requested: fc.boolean(), dueAt: fc.nat() });
    return holds(200, fc.array(wish), fc.array(node, { maxLength: 1 }), async (wishes, resyncing) => {
      const all = wishes.map((one, index) => {
        const replicas = one.nodes.map((node) => ({ node, diskful: true, healthy: true, peers: new Set(one.nodes) }));
        return { ...one, name: `${index}`, volume: { replicated: true, replicas } };
      });
      const turns = chooseTurns(all, resyncing);
      const chosen = all.filter(({ name }) => turns.has(name));
      const used = [...resyncing, ...chosen.flatMap(({ nodes }) => nodes)];
      expect(new Set(used).size).toBe(used.length);
      for (const one of all.filter(({ name, nodes }) => !turns.has(name) && nodes.length > 1)) {
        const ahead = chosen.filter(({ requested }) => requested || !one.requested).flatMap(({ nodes }) => nodes);
        expect([...resyncing, ...ahead].some((taken) => one.nodes.includes(taken))).toBe(true);
      }
    });
  });

  test.each([
    ["22:00-05:00", [0, 4, 22, 23]],
    ["04:00-05:30", [4, 5]],
    [undefined, [0, 4, 5, 12, 22, 23]],
  ])("the window %s has the hours %j", (window, hours) => {
    const isOpen = (hour) => isInWindow(verifySettings({ window }), Date.UTC(2030, 1, 1, hour));
    expect([0, 4, 5, 12, 22, 23].filter(isOpen)).toEqual(hours);
  });

  test("each bad setting is named", () => {
    expect([...checkVerify({ interval: "168h", window: "22:00-05:00", maxRate: "32Mi" })]).toEqual([]);
    const bad = [...checkVerify({ interval: "7d", window: "24:00-01:00", maxRate: "32" })];
    expect(bad.map(({ path }) => path.at(-1))).toEqual(["interval", "window", "maxRate"]);
  });
});
