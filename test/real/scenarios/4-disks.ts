import { expect } from "vitest";
import { conditionOf, configure, promptly, quietNode, record, volumeRow } from "../actions.ts";
import type { Bed } from "../attach.ts";
import { untilCalm } from "../health.ts";
import { until } from "../patience.ts";
import { scenario } from "../scenario.ts";

/** With a replica on every node, a lost one can only be refilled where it was. */
const everywhere = { parameters: { "linstor.csi.linbit.com/placementCount": "3" } };
const disksOf = async (bed: Bed, node: string) =>
  JSON.parse((await bed.zea("node", "disks", node, "-o", "json")).stdout).disks;

scenario("a disk is pulled and replaced", async ({ bed, writer, note }) => {
  const db = await writer({ ...everywhere, on: await quietNode(bed) });
  const { node } = db;
  // It is plugged in again without its label, and so is a blank disk. The kernel may give it another name.
  const swap = `wipefs --all --force /dev/vdb; device=$(basename "$(readlink /sys/block/vdb/device)")
    cd /sys/bus/virtio/drivers/virtio_blk; echo $device > unbind; echo $device > bind`;
  await bed.onNode(node, "sh", "-ec", swap);
  const isNamed = async () => (await conditionOf(bed, node, "PoolsHealthy")).message.includes("/dev/vdb is missing");
  note(`named after ${await promptly(isNamed)} s`);
  await db.writes();
  await record(bed, "disk-swapped");

  const blank = (await disksOf(bed, node)).find((one) => one.sizeBytes === 2 ** 31 && one.reason !== "HoldsData");
  expect(await bed.zea("node", "replace-disk", node, `--device=${blank.path}`, "--yes", "--timeout=10m")).toMatchObject(
    { code: 0 },
  );
  await expect.poll(async () => (await volumeRow(bed, db.volume)).state).toBe("Healthy");
});

scenario("a reinstalled node", async ({ bed, writer }) => {
  const db = await writer({ ...everywhere, on: await quietNode(bed) });
  const { node } = db;
  // The stand-in for the kubelet reports no machine ID.
  const install = async (machineID = crypto.randomUUID()) => {
    const patch = JSON.stringify({ status: { nodeInfo: { machineID } } });
    await bed.kubectl("patch", "node", node, "--subresource=status", "--type=merge", `--patch=${patch}`);
    return async () =>
      JSON.stringify(await bed.linstorGet(`/v1/nodes/${node}/storage-pools?cached=true`)).includes(machineID);
  };
  await until(await install());
  await untilCalm(bed);
  await bed.powerOff(node);
  await db.moves();
  await bed.replaceDisks(node);
  const isWhole = await install();
  await bed.powerOn(node);
  await until(isWhole);
  await record(bed, "node-reinstalled");
  await expect.poll(async () => (await volumeRow(bed, db.volume)).state).toBe("Healthy");
});

scenario("a pool by selector", async ({ bed }) => {
  const node = await quietNode(bed);
  await configure(
    bed,
    "selected",
    { storagePools: [{ name: "selected", lvmPool: {}, source: { selector: { maxSize: "100Mi" } } }] },
    node,
  );
  const taken = async () =>
    (await disksOf(bed, node)).flatMap((one) => (one.user === "pool selected" ? [`${one.path} ${one.reason}`] : []));
  await expect.poll(taken).toEqual(["/dev/vdc Member", "/dev/vdd Member"]);
  await bed.kubectl("delete", "linstorsatelliteconfiguration", "selected");
  await until(
    async () =>
      !JSON.stringify(await bed.linstorGet(`/v1/nodes/${node}/storage-pools?cached=true`)).includes("selected"),
  );
  await bed.onNode(node, "sh", "-ec", "vgremove selected; pvremove /dev/vdc /dev/vdd");
});
