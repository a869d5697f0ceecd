import { beforeAll, expect, test } from "vitest";
import { useCluster } from "../support/cluster.ts";
import {
  brisk,
  clusterIs,
  configuration,
  fromLinstor,
  onNode,
  podOf,
  resyncs,
  satelliteIs,
  storageCluster,
  toLinstor,
} from "./support.ts";

const cluster = useCluster({ nodes: 1, operator: brisk });
beforeAll(() => cluster.apply(storageCluster()));

let count = 0;

/** A new, connected node, and the means to give it pools. */
async function newNode(...devices) {
  const name = `disks-${++count}`;
  const { disks } = cluster.machine(name);
  for (const device of devices) disks.addDevice(typeof device === "string" ? { path: device } : device);
  await cluster.nodes.add({ name });
  await satelliteIs(cluster, name, "Ready");
  return {
    name,
    disks,
    configure: (...storagePools) => cluster.apply(configuration(name, { nodeSelector: onNode(name), storagePools })),
    configured: (status, message) => satelliteIs(cluster, name, "Configured", status, message),
    pools: async () => {
      const all = await fromLinstor(cluster, `/nodes/${name}/storage-pools`);
      return Object.fromEntries(
        all.filter((pool) => pool.provider_kind !== "DISKLESS").map((pool) => [pool.storage_pool_name, pool]),
      );
    },
    formats: () => cluster.linstor.writes.filter(({ path }) => path === `/v1/physical-storage/${name}`),
  };
}

const from = (...hostDevices) => ({ source: { hostDevices } });

test("all six types are made, each with one format at most", async () => {
  const node = await newNode("/dev/a", "/dev/b", "/dev/c", "/dev/d");
  node.disks.addZpool({ name: "tank", datasets: ["k8s"] });
  await node.configure(
    {
      name: "thick",
      lvmPool: {},
      ...from("/dev/a", "/dev/b"),
      properties: [{ name: "Aux/host", valueFrom: { nodeFieldRef: "metadata.name" } }],
    },
    { name: "thin", lvmThinPool: {}, ...from("/dev/c") },
    { name: "zfs", zfsPool: {}, ...from("/dev/d") },
    { name: "zfs-thin", zfsThinPool: { zPool: "tank/k8s" } },
    { name: "file", filePool: { directory: "/srv/file" } },
    { name: "file-thin", fileThinPool: {} },
  );
  await node.configured("True", /6 pools/);
  const pools = await node.pools();
  expect(
    Object.values(pools)
      .map((pool) => `${pool.provider_kind} ${pool.props["StorDriver/StorPoolName"]}`)
      .sort(),
  ).toEqual([
    "FILE /srv/file",
    "FILE_THIN /var/lib/linstor-pools/file-thin",
    "LVM thick",
    "LVM_THIN linstor_thin/thin",
    "ZFS zfs",
    "ZFS_THIN tank/k8s",
  ]);
  expect(pools.thick.props["Aux/host"]).toBe(node.name);
  expect(node.formats()).toHaveLength(3);
  // A file pool registered before its pod had the directory would have been refused.
  expect(cluster.linstor.writes.filter(({ status }) => status >= 400)).toEqual([]);
});

test.each([
  ["a file system", { signature: "ext4" }, /ext4/],
  ["a partition table", { signature: "gpt", partitions: [{ path: "/dev/full1" }] }, /gpt, used by \/dev\/full1/],
  ["an unused physical volume", { signature: "LVM2_member" }, /LVM2_member/],
  ["a mount with no signature", { unmarkedData: true, mountpoint: "/data" }, /mounted at \/data/],
])("a device with %s is not formatted, even with --yes, and other pools proceed", async (_, held, message) => {
  const node = await newNode(
    "/dev/blank",
    { path: "/dev/full", ...held },
    { path: "/dev/other", ...held },
    "/dev/good",
  );
  await node.configure(
    { name: "a-lvm", lvmPool: { physicalVolumeCreateArguments: ["--yes"] }, ...from("/dev/blank", "/dev/full") },
    { name: "b-zfs", zfsPool: {}, ...from("/dev/other") },
    { name: "c-good", lvmPool: {}, ...from("/dev/good") },
  );
  const condition = await node.configured("False", /pool a-lvm: \/dev\/full holds data.*\npool b-zfs/);
  expect(condition).toMatchObject({ reason: "DeviceInUse", message: expect.stringMatching(message) });
  expect(Object.keys(await node.pools())).toEqual(["c-good"]);
  expect(node.formats()).toHaveLength(1);
  expect(node.disks.destroyed).toEqual([]);
  expect(node.disks.device("/dev/blank").signature).toBeUndefined();
});

test("a missing device is named with its node, and optional devices use those present", async () => {
  const [whole, short] = [await newNode("/dev/a", "/dev/b"), await newNode("/dev/a")];
  const pool = { name: "data", lvmPool: {}, ...from("/dev/a", "/dev/b") };
  await Promise.all([whole.configure(pool), short.configure(pool, { name: "files", filePool: {} })]);
  await whole.configured("True", /1 pool/);
  await expect.poll(async () => Object.keys(await short.pools())).toEqual(["files"]);
  await clusterIs(
    cluster,
    "Ready",
    "False",
    new RegExp(`satellite ${short.name}: pool data: there is no block device /dev/b`),
  );
  expect(short.formats()).toEqual([]);

  await short.configure({ ...pool, source: { ...pool.source, optionalDevices: true } });
  await short.configured("True", /1 pool/);
  expect(short.disks.volumeGroups.get("data").devices.map(({ path }) => path)).toEqual(["/dev/a"]);
});

test("a missing volume group is not registered, and is noticed when it appears", async () => {
  const node = await newNode();
  await node.configure({ name: "data", lvmPool: { volumeGroup: "vg0" } });
  await node.configured("False", /there is no volume group vg0/);
  expect(await node.pools()).toEqual({});
  node.disks.addVolumeGroup({ name: "vg0" });
  await node.configured("True", /1 pool/);
});

test("a thin pool is never carved out of a volume group that exists", async () => {
  const node = await newNode("/dev/a");
  node.disks.addVolumeGroup({ name: "system", volumes: ["root"] });
  await node.configure({ name: "data", lvmThinPool: { volumeGroup: "system" }, ...from("/dev/a") });
  await node.configured("False", /volume group system exists, but has no thin pool data/);
  expect(node.formats()).toEqual([]);
});

test("an existing pool is adopted only if type and backend agree, and others' pools stay", async () => {
  const node = await newNode();
  for (const [name, group] of [
    ["same", "vg1"],
    ["backend", "vg2"],
    ["kind", "vg3"],
    ["foreign", "vg4"],
  ]) {
    node.disks.addVolumeGroup({ name: group });
    const props = { "StorDriver/StorPoolName": group, "Aux/by-hand": "1" };
    await toLinstor(cluster, "POST", `/nodes/${node.name}/storage-pools`, {
      storage_pool_name: name,
      provider_kind: "LVM",
      props,
    });
  }
  await node.configure(
    { name: "same", lvmPool: { volumeGroup: "vg1" } },
    { name: "backend", lvmPool: { volumeGroup: "vg1" } },
    { name: "kind", lvmThinPool: { volumeGroup: "vg3" } },
  );
  await node.configured(
    "False",
    /^pool backend: LINSTOR has it as LVM on vg2, but it is configured as LVM on vg1.*\npool kind: .*LVM_THIN[^\n]*$/,
  );
  const pools = await node.pools();
  expect(pools.same.props).toMatchObject({ "Aux/piraeus.io/managed-by": "piraeus-operator", "Aux/by-hand": "1" });
  for (const name of ["backend", "kind", "foreign"])
    expect(pools[name].props["Aux/piraeus.io/managed-by"]).toBeUndefined();
});

test("a pool taken out of the spec goes only if it is empty, and its backend stays", async () => {
  const node = await newNode("/dev/a");
  await node.configure({ name: "empty", lvmPool: {}, ...from("/dev/a") }, { name: "used", filePool: {} });
  await satelliteIs(cluster, node.name, "Ready");
  await node.configured("True", /2 pools/);
  cluster.linstor.placeReplica({ resource: "pvc-1", node: node.name, pool: "used" });
  await node.configure();
  await node.configured("False", /^pool used: it is no longer configured/);
  expect(Object.keys(await node.pools())).toEqual(["used"]);
  expect(node.disks.volumeGroups.has("empty")).toBe(true);
});

test("a backend that vanished under a registered pool is reported, not made anew", async () => {
  const node = await newNode("/dev/a");
  await node.configure({ name: "data", lvmPool: {}, ...from("/dev/a") });
  await node.configured("True", /1 pool/);
  node.disks.remove("volumeGroups", "data");
  await toLinstor(cluster, "PUT", `/nodes/${node.name}/reconnect`);
  await node.configured("False", /it is registered, but its volume group data is gone/);
  expect(node.formats()).toHaveLength(1);
  node.disks.addVolumeGroup({ name: "data", devices: ["/dev/a"] });
  await node.configured("True", /1 pool/);
});

test.each(["error", "reset"])("a format that took effect but ended in %s is not repeated", async (effect) => {
  const node = await newNode("/dev/a");
  cluster.linstor.inject({
    method: "POST",
    path: `/physical-storage/${node.name}`,
    times: 1,
    effect,
    afterTakingEffect: true,
  });
  await node.configure({ name: "data", zfsPool: {}, ...from("/dev/a") });
  await node.configured("True", /1 pool/);
  expect(node.formats()).toHaveLength(1);
});

test("a file pool's mount outlasts other pools' coming, and a rename, for as long as it holds volumes", async () => {
  const node = await newNode("/dev/a");
  const files = { name: "files", filePool: { directory: "/mnt/db" } };
  await node.configure(files);
  await node.configured("True", /1 pool/);
  await satelliteIs(cluster, node.name, "Ready");
  cluster.linstor.placeReplica({ resource: "pvc-2", node: node.name, pool: "files" });
  const writes = await cluster.writesDuring(async () => {
    await node.configure({ name: "blocks", lvmPool: {}, ...from("/dev/a") }, files);
    await node.configured("True", /2 pools/);
    await node.configure({ ...files, name: "renamed" });
    await node.configured("False", /pool renamed: its directory \/mnt\/db is still that of pool files/);
    await node.configure();
    await node.configured("False", /^pool files: it is no longer configured[^\n]*$/);
  });
  expect(writes.filter(({ resource, name }) => resource === "daemonsets" && name.endsWith(node.name))).toEqual([]);

  await toLinstor(cluster, "DELETE", "/resource-definitions/pvc-2");
  const mounts = () => podOf(cluster, node.name)?.spec.containers[0].volumeMounts.map(({ mountPath }) => mountPath);
  await expect.poll(() => mounts()?.includes("/mnt/db")).toBe(false);
});

async function thinNode() {
  const node = await newNode("/dev/a");
  await node.configure({ name: "data", lvmThinPool: {}, ...from("/dev/a") });
  await node.configured("True", /1 pool/);
  const { props } = (await node.pools()).data;
  const backend = props["StorDriver/StorPoolName"];
  const { totalKib } = node.disks.capacity("LVM_THIN", backend);
  return {
    ...node,
    group: backend.split("/")[0],
    fill: (percent) => node.disks.usedKib.set(backend, Math.ceil((totalKib * percent) / 100)),
    healthy: (status, message) => satelliteIs(cluster, node.name, "PoolsHealthy", status, message),
  };
}

test("a thin pool shows as full and as failed while another satellite hangs, and creeping causes no writes", async () => {
  const [node, hung] = [await thinNode(), await thinNode()];
  node.fill(97);
  await node.healthy("False", /^pool data has reached 95%/);
  await satelliteIs(cluster, node.name, "Ready");
  await resyncs(cluster, 2);
  const writes = await cluster.writesDuring(async () => {
    for (const percent of [96.8, 97.4]) {
      node.fill(percent);
      await resyncs(cluster, 2);
    }
  });
  // The pools of earlier tests are still failing, each on its own node.
  expect(writes.filter(({ name }) => name === node.name)).toEqual([]);

  cluster.machine(hung.name).hangStorage();
  node.disks.remove("volumeGroups", node.group);
  await node.healthy("False", /^pool data has failed/);
  await satelliteIs(cluster, node.name, "Ready", "False", /thin pool \S+ is gone/);
  await hung.healthy("Unknown", /does not say how full/);
  cluster.machine(hung.name).hangStorage(false);
  await hung.healthy("True");
});

test("a thick pool whose disk is pulled shows as failed once a replica on it has", async () => {
  const node = await newNode("/dev/a");
  await node.configure({ name: "data", lvmPool: {}, ...from("/dev/a") });
  await node.configured("True", /1 pool/);
  cluster.linstor.placeReplica({ resource: "pvc-thick", node: node.name, pool: "data" });
  node.disks.remove("volumeGroups", "data");
  cluster.linstor.world.definitions.get("pvc-thick").replicas[0].props.set("DrbdOptions/SkipDisk", "True");
  await satelliteIs(cluster, node.name, "PoolsHealthy", "False", /volume group data is gone/);
  await satelliteIs(cluster, node.name, "Ready", "False");
});
