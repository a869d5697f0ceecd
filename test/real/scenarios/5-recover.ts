import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { expect } from "vitest";
import { listBackingDisks } from "../../../src/cluster/disks/backing.ts";
import { output } from "../../../src/cluster/disks/devices.ts";
import { inSatellites } from "../../../src/cluster/satellites.ts";
import { placeOfRecords } from "../../../src/decide/recovery/layout.ts";
import { configure, patchCluster } from "../actions.ts";
import { nodesOf, untilCalm } from "../health.ts";
import { install } from "../install.ts";
import { until } from "../patience.ts";
import { expectNoLoss, scenario } from "../scenario.ts";
import { startWriter } from "../writer.ts";

const runOn = async (bed, node) => inSatellites(bed.client, await bed.podsOf("linstor-satellite"))(node);

async function recover(bed, ...args) {
  const { stdout, stderr } = await bed.zea("recover", ...args, "--output=json");
  const { exitCode, volumes } = JSON.parse(stdout);
  const said = `${stdout}${stderr}`;
  return { exitCode, said, of: ({ volume }) => volumes.find(({ name }) => name === volume) };
}

const statesOf = ({ copies }) => Object.fromEntries(copies.map(({ node, state }) => [node, state]));

/** Gives their names. */
async function addOtherPools(bed) {
  // A guest makes a zvol's link in turn with all its other events, for which LINSTOR's 5 s are short.
  const properties = [{ name: "StorDriver/WaitTimeoutAfterCreate", value: "60000" }];
  const zvols = bed.parts.zfs ? [{ name: "zvols", zfsThinPool: { zPool: "tank" }, properties }] : [];
  const storagePools = [{ name: "files", fileThinPool: {} }, ...zvols];
  await configure(bed, "other-pools", { storagePools });
  // Each class's capacity is asked of every pool every minute, which is more than an emulated satellite can answer.
  const slow = { name: "TIMEOUT", value: "5m" };
  const containers = [
    { name: "csi-provisioner", env: [slow, { name: "ENABLE_CAPACITY", value: "false" }] },
    { name: "csi-attacher", env: [slow] },
  ];
  await patchCluster(bed, { csiController: { podTemplate: { spec: { containers } } } });
  for (const { name } of storagePools) {
    const isEverywhere = async () =>
      (await bed.linstorGet(`/v1/view/storage-pools?storage_pools=${name}`)).length === 3;
    await until(isEverywhere, { what: `the pool ${name}` });
  }
  await untilCalm(bed);
  return storagePools.map(({ name }) => name);
}

scenario("only the disks are left, and one replica is stale", async ({ bed, writer, note, afterwards }) => {
  afterwards(async () => {
    await bed.kubectl("delete", "linstorsatelliteconfiguration", "other-pools");
    await patchCluster(bed, { csiController: null });
  });
  const nodes = await nodesOf(bed);
  // The stale replica thus comes first by name.
  const on = nodes.at(-1);
  const withoutDrbd = {
    "linstor.csi.linbit.com/layerList": "storage",
    "linstor.csi.linbit.com/placementCount": "1",
    "linstor.csi.linbit.com/allowRemoteVolumeAccess": "false",
  };
  const pools = await addOtherPools(bed);
  if (!bed.parts.zfs) note("without ZEA_TEST_ZFS, no volume is on ZFS");
  const inPool = (pool) => ({
    "linstor.csi.linbit.com/storagePool": pool,
    "linstor.csi.linbit.com/placementCount": "3",
  });
  // All at once, they would take an emulated LINSTOR longer than the provisioner waits.
  const [db, bare] = await Promise.all([writer({ on }), startWriter(bed, { on: nodes[0], parameters: withoutDrbd })]);
  const halved = await writer({ on, storageClass: "plain" });
  const others = [];
  for (const pool of pools) others.push(await writer({ on, parameters: inPool(pool) }));
  const otherDiskOf = async (one) => (await one.replicas()).disks.find((node) => node !== on);
  const [stale, givenUp] = [await otherDiskOf(db), await otherDiskOf(halved)];
  const all = [db, halved, bare, ...others];
  const places = (await bed.linstorGet("/v1/view/storage-pools")).flatMap((pool) => placeOfRecords(pool) ?? []);
  const disks = async () =>
    (await Promise.all(nodes.map(async (node) => listBackingDisks(await runOn(bed, node), places)))).flat();
  const hasRecord = ({ name, record }) => record && all.some(({ volume }) => name.startsWith(volume));
  await until(async () => (await disks()).filter(hasRecord).length === 5 + 3 * others.length, {
    what: "every replica to have its record",
    intervalMs: 10_000,
  });
  const settings = async () => {
    const [{ props, resource_group_name, volume_definitions }] = await bed.linstorGet(
      `/v1/resource-definitions?resource_definitions=${db.volume}&with_volume_definitions=true`,
    );
    const group = await bed.linstorGet(`/v1/resource-groups/${resource_group_name}`);
    const { size_kib, props: own } = volume_definitions[0];
    const { claimRef: _, csi, ...spec } = (await bed.get("persistentvolume", db.volume)).spec;
    delete csi.volumeAttributes["storage.kubernetes.io/csiProvisionerIdentity"];
    return {
      props,
      group: [group.name, group.props, group.select_filter],
      size_kib,
      first: own.DrbdCurrentGi,
      csi,
      spec,
    };
  };
  const before = await settings();

  await bed.cut({ node: stale, only: "drbd" });
  await Promise.all([db, ...others].map((one) => one.writes(20)));
  await Promise.all(nodes.map((node) => bed.powerOff(node)));
  await bed.heal();
  // LINSTOR's database is in there too.
  await bed.eraseControlPlane();
  await Promise.all(nodes.map((node) => bed.powerOn(node)));
  await install(bed);
  await addOtherPools(bed);
  note("the new cluster is up");

  const listed = await recover(bed, "--dry-run");
  expect(listed.exitCode, listed.said).toBe(0);
  expect(listed.of(db)).toMatchObject({ claim: `default/${db.name}`, storageClass: "failover", state: "Ready" });
  expect(statesOf(listed.of(db))).toEqual({ [stale]: "Stale", [on]: "Newest" });
  for (const one of others) expect(statesOf(listed.of(one))).toMatchObject({ [stale]: "Stale", [on]: "Newest" });
  expect(await bed.linstorGet("/v1/resource-definitions")).toEqual([]);

  for (const node of process.env.ZEA_TEST_RECORD ? [stale, on] : []) {
    const read = 'tail --bytes=4096 "$(ls /dev/*/"$1"_00000)" | od -An -v -tx1';
    const file = join(process.env.ZEA_TEST_RECORD, `${node === on ? "newest" : "stale"}.od`);
    await writeFile(file, await bed.onNode(node, "sh", "-c", read, "read", db.volume));
  }

  // While the stale replica cannot meet the other, no pod may get the volume.
  await bed.cut({ node: stale, only: "drbd" });
  const cutOff = await recover(bed, db.volume, "--yes", "--timeout=1s");
  expect(cutOff.exitCode, cutOff.said).toBe(3);
  expect(await bed.kubectl("get", "persistentvolumes", "--output=name")).toBe("");
  await bed.heal();

  const alone = await recover(bed, halved.volume, `--without-node=${givenUp}`, "--yes");
  expect(alone.exitCode, alone.said).toBe(0);
  expect(statesOf(alone.of(halved))).toEqual({ [givenUp]: "LeftOut", [on]: "Newest" });
  const rest = await recover(bed, "--yes");
  expect(rest.exitCode, rest.said).toBe(0);
  expect(all.map((one) => rest.of(one).state)).toEqual(all.map((one) => (one === halved ? "Present" : "Recovered")));
  note("the claims are back");

  for (const one of all) await one.deploy();
  for (const one of all) await one.moves();
  await expectNoLoss(bed, bare);
  expect.soft(await settings()).toEqual(before);
  expect.soft((await db.replicas()).diskless).toHaveLength(1);
  await until(async () => (await halved.replicas()).disks.length === 2, {
    what: "a new replica in place of the other",
  });
  const kept = (await disks()).filter(({ name }) => name.startsWith(`${halved.volume}_00000_left-out`));
  expect(kept).toHaveLength(1);
  await output(await runOn(bed, givenUp), ["lvremove", "--force", `${kept[0].group}/${kept[0].name}`]);
});
