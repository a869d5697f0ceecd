// Real API server and command line. LINSTOR, DRBD and the disks are simulated.
import { pino } from "pino";
import { afterEach, beforeAll, expect, onTestFinished, test } from "vitest";
import { kinds } from "../../src/kube/resources.ts";
import { simulateSwaps } from "../../src/sandbox/simulated-hardware.ts";
import { pullDisk } from "../../src/sandbox/simulator/inventory.ts";
import { useCluster } from "../support/cluster.ts";
import { zea } from "../support/programs.ts";
import { brisk, configuration, label, podOf, resyncs, satelliteIs, settled, storageCluster } from "./support.ts";

const names = ["node-1", "node-2", "node-3"];
const cluster = useCluster({ nodes: names.map((name) => ({ name, nodeInfo: { machineID: name } })), operator: brisk });
const run = (args: string[], input = "") =>
  zea([...args, "--kubeconfig", cluster.plane.kubeconfig, "--linstor-url", cluster.linstor.url], { input });
const replace = (node, ...flags) => run(["node", "replace-disk", node, "--pool=data", ...flags]);
const disksOf = (node) => cluster.machine(node).disks;
const byId = (serial) => `/dev/disk/by-id/ata-${serial}`;
const plugIn = (node, name, serial, model = "FAST", more = {}) =>
  disksOf(node).addDevice({ path: `/dev/${name}`, links: [byId(serial)], hardware: { serial, model }, ...more });
const pull = (node, serial, options) => pullDisk(cluster.linstor.world, cluster.machine(node), byId(serial), options);
const serialsIn = (node, group = "linstor_data") =>
  disksOf(node)
    .volumeGroups.get(group)
    ?.devices.map(({ hardware }) => hardware.serial);
const data = { name: "data", lvmThinPool: {}, source: { selector: { model: "FAST" } } };
const pools = (...more) => configuration("pools", { storagePools: [data, ...more] });
const statesOf = (volume) => Object.values(cluster.linstor.volumes.describe(volume));
const isAside = (volume, node) =>
  cluster.linstor.world.definitions
    .get(volume)
    .replicas.some((one) => one.node.name === node && one.props.has("DrbdOptions/SkipDisk"));
const recordOf = (node) => cluster.linstor.world.node(node).pools.get("data").props.get("Aux/piraeus.io/disks");
const scan = (value) =>
  cluster.kubectl("annotate", "nodes", "--all", "--overwrite", `zea.piraeus.io/scan-devices=${value}`);

async function addPersistentVolume(name, source) {
  const spec = { accessModes: ["ReadWriteOnce"], capacity: { storage: "1Gi" }, ...source };
  await cluster.client.create({ apiVersion: "v1", kind: "PersistentVolume", metadata: { name }, spec });
}

async function addVolume(name, replicas) {
  await addPersistentVolume(name, { csi: { driver: "linstor.csi.linbit.com", volumeHandle: name } });
  const tieBreaker = names.find((one) => !replicas.includes(one));
  cluster.linstor.volumes.add({ name, replicas, tieBreaker, pool: "data", group: { name } });
}

beforeAll(async () => {
  for (const [index, node] of names.entries()) {
    plugIn(node, "sda", `OS${index}`, "FAST", { signature: "gpt" });
    plugIn(node, `sd${"bcd"[index]}`, `A${index}`);
  }
  plugIn("node-1", "sde", "PV");
  await addPersistentVolume("theirs", { volumeMode: "Block", hostPath: { path: byId("PV") } });
  await cluster.apply(storageCluster());
  for (const node of names) await satelliteIs(cluster, node, "Ready");
});
afterEach(() => expect(names.flatMap((node) => disksOf(node).destroyed)).toEqual([]));

test("one selector gives each node its own blank disk, as the plan has said", async () => {
  const plan = await run(["plan", "-f", "-", "-o", "json"], JSON.stringify(pools()));
  expect(JSON.parse(plan.stdout).formats).toEqual(
    names.map((node, at) => ({ node, device: byId(`A${at}`), pool: "data", probed: true })),
  );
  await cluster.apply(pools());
  for (const node of names) await satelliteIs(cluster, node, "Configured", "True", /1 pool/);
  expect(names.map((node) => serialsIn(node))).toEqual([["A0"], ["A1"], ["A2"]]);
  await expect
    .poll(async () => (await cluster.read("LinstorSatellite", "node-1")).status.disks)
    .toEqual([{ pool: "data", name: byId("A0"), serial: "A0", model: "FAST" }]);

  plugIn("node-1", "sdf", "B0");
  await scan(1);
  await settled(cluster);
  const { disks } = JSON.parse((await run(["node", "disks", "node-1", "-o", "json"])).stdout);
  expect(Object.fromEntries(disks.map(({ serial, reason }) => [serial, reason]))).toEqual({
    OS0: "HoldsData",
    A0: "Member",
    PV: "PersistentVolume",
    B0: "AppearedLater",
  });
  expect(await cluster.writesDuring(() => resyncs(cluster))).toEqual([]);
});

test("the plan of a device class lists its disks, and none that a pool selects", async () => {
  plugIn("node-2", "sdg", "L1", "LOCAL");
  const classes = [{ name: "ssd", "volume-group": "ssd", "disk-selector": { "min-size": "1Gi" } }];
  const map = {
    apiVersion: "v1",
    kind: "ConfigMap",
    metadata: { name: "lvmd" },
    data: { "lvmd.yaml": JSON.stringify({ "device-classes": classes }) },
  };
  const { stdout } = await run(["plan", "-f", "-"], JSON.stringify(map));
  expect(stdout.match(/\/dev\/.*/g)).toEqual([`${byId("L1")} on node-2 for device class ssd (blank now)`]);
});

test("a selector that found nothing waits to be told, and addNewDisks grows a pool", async () => {
  const slow = (more) => ({ name: "slow", lvmPool: {}, source: { selector: { model: "SLOW", ...more } } });
  await cluster.apply(pools(slow()));
  await satelliteIs(cluster, "node-3", "Configured", "False", /selector took no disk/);
  plugIn("node-3", "sdh", "S1", "SLOW");
  await resyncs(cluster, 5);
  expect(serialsIn("node-3", "slow")).toBeUndefined();
  await scan(2);
  await expect.poll(() => serialsIn("node-3", "slow")).toEqual(["S1"]);

  plugIn("node-3", "sdi", "S2", "SLOW");
  await cluster.apply(pools(slow({ addNewDisks: true })));
  await expect.poll(() => serialsIn("node-3", "slow")).toEqual(["S1", "S2"]);
  await cluster.apply(pools());
  for (const node of names) await satelliteIs(cluster, node, "Configured", "True", /1 pool/);
});

test("a pulled disk is named everywhere, and is replaced on request, once", async () => {
  await addVolume("db", names);
  pull("node-1", "A0");
  const named = /disk \S+ata-A0 \(FAST, serial A0\) is missing/;
  await satelliteIs(cluster, "node-1", "PoolsHealthy", "False", named);
  for (const command of ["status", "volumes", "why node node-1"])
    expect((await run([...command.split(" "), "-o", "json"])).stdout, command).toMatch(named);

  const dry = JSON.parse((await replace("node-1", "--dry-run", "-o", "json")).stdout);
  expect(dry).toMatchObject({ method: "create", format: [{ serial: "B0" }], refilled: ["db"], atStake: [] });
  for (const [serial, why] of [
    ["OS0", /holds data/],
    ["PV", /PersistentVolume theirs/],
    ["NONE", /no block device .*zea node disks node-1/],
  ])
    expect(await replace("node-1", "--yes", `--device=${byId(serial)}`)).toMatchObject({
      code: 1,
      stderr: expect.stringMatching(why),
    });
  expect(serialsIn("node-1")).toBeUndefined();

  cluster.linstor.world.drbd.heldAt = 40;
  expect((await replace("node-1", "--yes", "--no-wait")).code).toBe(0);
  await expect.poll(() => statesOf("db")[0]).toMatch(/^SyncTarget/);
  expect(await replace("node-1", "--timeout=1s")).toMatchObject({
    code: 3,
    stdout: expect.stringMatching(/1 replica to refill: 40% of 1Gi/),
  });
  cluster.linstor.world.drbd.heldAt = undefined;
  cluster.linstor.world.settle();
  expect((await replace("node-1")).code).toBe(0);
  expect([serialsIn("node-1"), statesOf("db")]).toEqual([["B0"], ["UpToDate", "UpToDate", "UpToDate"]]);
  await satelliteIs(cluster, "node-1", "PoolsHealthy", "True");

  // The request is still there, as under GitOps, and its device is blank again.
  const stop = new AbortController();
  onTestFinished(() => stop.abort());
  await simulateSwaps(
    { client: cluster.client, log: pino({ level: "silent" }), signal: stop.signal },
    cluster,
    () => {},
  );
  await label(cluster, "node-1", { "zea-sandbox/swap-disk": "sdf" });
  await satelliteIs(cluster, "node-1", "PoolsHealthy", "False", /serial B0/);
  await resyncs(cluster, 5);
  expect(serialsIn("node-1")).toBeUndefined();
  expect((await replace("node-1", "--yes")).code).toBe(0);
});

async function reinstall(node, old, serial) {
  pull(node, old, { noticed: false });
  plugIn(node, "sdk", serial);
  const status = { nodeInfo: { machineID: serial } };
  await cluster.client.patch(kinds.Node, { name: node }, "merge", { status }, { subresource: "status" });
}

test("a reinstalled node makes its pool anew, and refills it", async () => {
  await reinstall("node-2", "A1", "R1");
  await expect
    .poll(() => [serialsIn("node-2"), statesOf("db")])
    .toEqual([["R1"], ["UpToDate", "UpToDate", "UpToDate"]]);
  await satelliteIs(cluster, "node-2", "PoolsHealthy", "True");
});

test("a new machine ID on running nodes detaches nothing", async () => {
  await settled(cluster);
  const from = cluster.linstor.requests.length;
  for (const name of names) {
    const status = { nodeInfo: { machineID: `new-${name}` } };
    await cluster.client.patch(kinds.Node, { name }, "merge", { status }, { subresource: "status" });
    await expect.poll(() => recordOf(name)).toContain(`new-${name}`);
  }
  const changes = cluster.linstor.requests.slice(from).filter(({ method }) => method === "PUT");
  expect(changes.filter(({ path }) => path.includes("/resource-definitions/"))).toEqual([]);
});

test("in a pool that was made anew by hand, replicas are set aside before the satellite is connected", async () => {
  await settled(cluster);
  await cluster.killOperator();
  const [machine, old] = [cluster.machine("node-2"), podOf(cluster, "node-2")];
  pull("node-2", "R1", { noticed: false });
  plugIn("node-2", "sdl", "H1");
  machine.disks.addVolumeGroup({ name: "linstor_data", devices: ["/dev/sdl"], thinPools: ["data"] });
  await cluster.client.delete(kinds.Pod, old.metadata);
  await expect.poll(() => podOf(cluster, "node-2")?.status?.podIP ?? old.status.podIP).not.toBe(old.status.podIP);
  const from = cluster.linstor.requests.length;
  await cluster.startOperator();
  await expect.poll(() => statesOf("db")).toEqual(["UpToDate", "UpToDate", "UpToDate"]);
  const paths = cluster.linstor.requests.slice(from).flatMap(({ method, path }) => (method === "GET" ? [] : path));
  expect(paths.find((path) => /net-interfaces|db\/resources\/node-2/.test(path))).toMatch(/resources/);
  await satelliteIs(cluster, "node-2", "PoolsHealthy", "True");
});

test("when both disks of a volume are gone, it takes consent, and neither empty replica is ever attached", async () => {
  await addVolume("pair", ["node-1", "node-3"]);
  pull("node-3", "A2", { noticed: false });
  await reinstall("node-1", "B0", "R0");
  await reinstall("node-3", "A2", "R2");
  for (const node of ["node-1", "node-3"]) {
    await satelliteIs(cluster, node, "PoolsHealthy", "False", /no good copy of .*pair/);
    expect([serialsIn(node), (await replace(node, "--yes")).code]).toEqual([undefined, 2]);
    expect((await replace(node, `--accept-loss=${node}`, "--no-wait")).code).toBe(0);
    await satelliteIs(cluster, node, "PoolsHealthy", "False", /pair is known to have the data/);
  }
  await resyncs(cluster);
  expect([isAside("pair", "node-1"), isAside("pair", "node-3")]).toEqual([true, true]);
});
