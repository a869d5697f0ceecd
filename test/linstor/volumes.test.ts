/** The simulator's DRBD where no recording shows it, and its record of harm, which other tests assert to be empty. */
import { describe, expect, test } from "vitest";
import { runKernelCommand } from "../../src/sandbox/simulator/kernel.ts";
import { interfaceAt, simulatorWithPools } from "./fixtures.ts";

const HEALTHY = { "node-1": "UpToDate", "node-2": "UpToDate", "node-3": "TieBreaker" };

async function withVolume(spec = {}) {
  const machines = [1, 2, 3, 4].map((n) => ({ hostname: `node-${n}`, addresses: [`127.1.0.${n}`], version: "1.33.3" }));
  const { linstor, client } = await simulatorWithPools(machines, "pool1");
  const { volumes } = linstor;
  volumes.add({ name: "db", replicas: ["node-1", "node-2"], tieBreaker: "node-3", ...spec });
  const machine = (n) => linstor.machine(`node-${n}`);
  return {
    linstor,
    client,
    volumes,
    machine,
    start: (n, more = {}) => machine(n).start({ ...machines[n - 1], ...more }),
    async peersOf(n) {
      const [{ layer_object }] = await client.viewResources({ nodes: [`node-${n}`] });
      return Object.entries(layer_object.drbd.connections).flatMap(([peer, { connected }]) => (connected ? peer : []));
    },
  };
}

describe("connections", () => {
  test("a satellite at a new address is cut off until LINSTOR knows it, and then resyncs", async () => {
    const { client, volumes, start, peersOf } = await withVolume();
    volumes.holdResyncs(20);
    start(1, { addresses: ["127.1.1.1"] });
    expect(await peersOf(2)).toEqual(["node-3"]);
    await client.modifyInterface("node-1", interfaceAt("127.1.1.1"));
    expect(await peersOf(2)).toEqual(["node-1", "node-3"]);
    expect(volumes.describe("db")).toEqual({ ...HEALTHY, "node-1": "SyncTarget(20.00%)" });
    volumes.finishResyncs();
    expect([volumes.describe("db"), volumes.outages]).toEqual([HEALTHY, []]);
  });

  test("a satellite of another version reports nothing and learns no address, while its DRBD stays connected", async () => {
    const { linstor, client, volumes, start, peersOf } = await withVolume();
    volumes.holdResyncs();
    linstor.restart("1.34.0");
    expect((await client.version()).version).toBe("1.34.0");
    expect((await client.getNode("node-1")).connection_status).toBe("VERSION_MISMATCH");
    for (const n of [2, 3]) start(n, { version: "1.34.0" });
    expect(volumes.describe("db")).toEqual({ ...HEALTHY, "node-1": "unknown" });
    expect(await peersOf(3)).toEqual(["node-1", "node-2"]);

    start(3, { version: "1.34.0", addresses: ["127.1.1.3"] });
    await client.modifyInterface("node-3", interfaceAt("127.1.1.3"));
    expect(await peersOf(3)).toEqual(["node-2"]);
    start(1, { version: "1.34.0" });
    expect(await peersOf(3)).toEqual(["node-1", "node-2"]);
    expect([volumes.describe("db"), volumes.outages]).toEqual([HEALTHY, []]);
  });

  test("a cut link outdates the replica that the user cannot reach", async () => {
    const { volumes } = await withVolume({ inUse: "node-2" });
    const heal = volumes.cut("node-1", "node-2");
    expect(volumes.describe("db")).toEqual({ ...HEALTHY, "node-1": "Outdated" });
    heal();
    expect(volumes.describe("db")).toEqual(HEALTHY);
  });
});

describe("the record of harm", () => {
  test.each([
    ["two of three voters die", {}, ({ machine }) => [3, 1].map((n) => machine(n).die()), "has no quorum"],
    [
      "the source of a resync is unplugged",
      {},
      ({ volumes, machine, start }) => [volumes.holdResyncs(), machine(1).die(), start(1), machine(2).unplug()],
      "has no up-to-date replica within reach",
    ],
    [
      "the only good replica dies",
      {},
      ({ volumes, machine }) => [volumes.setState("db", "node-1", "Failed"), machine(2).die()],
      "has no up-to-date replica within reach",
    ],
    [
      "a user is cut off from all its peers",
      { inUse: "node-1" },
      ({ volumes }) => volumes.isolate("node-1"),
      "has no up-to-date replica within reach on node-1",
    ],
  ])("holds one outage when %s", async (_, spec, trouble, what) => {
    const stage = await withVolume(spec);
    trouble(stage);
    stage.machine(4).die();
    expect([stage.volumes.outages, stage.volumes.losses]).toEqual([[{ volume: "db", what }], []]);
  });

  test("stays empty when every satellite is killed, and when machines restart in turn", async () => {
    const { volumes, machine, start } = await withVolume({ inUse: "node-1" });
    for (const n of [1, 2, 3]) machine(n).kill();
    for (const n of [1, 2, 3]) start(n);
    for (const n of [1, 2, 3]) {
      machine(n).die();
      start(n);
    }
    expect([volumes.describe("db"), volumes.outages, volumes.losses]).toEqual([HEALTHY, [], []]);
  });

  test("holds a loss when the last good replica is removed, and not when another is", async () => {
    const { client, volumes } = await withVolume({ replicas: ["node-1", "node-2", "node-4"], tieBreaker: undefined });
    volumes.setState("db", "node-4", "Outdated");
    await client.deleteNode("node-1");
    expect(volumes.losses).toEqual([]);
    await client.deleteNode("node-2");
    expect(volumes.losses).toEqual([{ volume: "db", what: "lost its last copy, on node-2" }]);
  });
});

test("the DRBD module unloads only in order, with every replica down and none in use", async () => {
  const { linstor, volumes, machine, start, peersOf } = await withVolume({ inUse: "node-1" });
  const run = (command) => runKernelCommand(linstor.world, machine(1), command.split(" "));
  const succeeds = (...commands) => commands.map((command) => run(command).exitCode === 0);
  machine(1).loadDrbd("9.2.0");
  expect(run("cat /proc/modules").stdout).toMatch(/^drbd_transport_tcp .*\ndrbd \d+ \d+ drbd_transport_tcp, Live/);
  expect(succeeds("drbdsetup down all", "rmmod drbd_transport_tcp")).toEqual([false, false]);
  volumes.use("db", undefined);
  expect(succeeds("drbdsetup down all", "rmmod drbd")).toEqual([true, false]);
  expect(succeeds("rmmod drbd_transport_tcp", "rmmod drbd")).toEqual([true, true]);
  expect([machine(1).drbdVersion, await peersOf(2)]).toEqual([undefined, ["node-3"]]);
  start(1);
  expect(volumes.describe("db")).toEqual(HEALTHY);
});
