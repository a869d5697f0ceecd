import { expect, test } from "vitest";
import { Status } from "../../src/csi/status.ts";
import { describeRoot, needs } from "../support/root.ts";
import { MiB, useGuestDriver } from "./guest-driver.ts";

const thin = (name: string, ratio: number) => ({
  name,
  "volume-group": "main",
  type: "thin",
  "thin-pool": { name, "overprovision-ratio": ratio },
});

describeRoot("local volumes on real device-mapper, with a read-only /etc/lvm", needs.guest, () => {
  const node = useGuestDriver({
    disks: [2048 * MiB, 256 * MiB, 256 * MiB],
    prepare: [
      "vgcreate main /dev/vda",
      "vgcreate pair /dev/vdb /dev/vdc",
      "lvcreate --thinpool main/thin --size 512m",
      "lvcreate --thinpool main/strict --size 32m",
      // Otherwise a write to the full pool hangs for a minute before it fails.
      "lvcreate --thinpool main/tiny --size 8m --errorwhenfull y",
    ],
    config: {
      "device-classes": [
        { name: "thick", "volume-group": "main", default: true, "spare-gb": 1 },
        thin("thin", 4),
        thin("strict", 3),
        thin("tiny", 10),
        { name: "striped", "volume-group": "pair", "spare-gb": 0, stripe: 2, "stripe-size": "64" },
        { name: "absent", "volume-group": "absent" },
      ],
      "lvcreate-option-classes": [{ name: "mirror", options: ["--type=raid1", "--mirrors=1", "--nosync"] }],
    },
  });
  const outOfSpace = { code: Status.resourceExhausted };
  const sizeOf = async (volume) => Number((await volume.stats()).usage[0].total) / MiB;
  const conditionOf = async (volume) => (await volume.stats()).volumeCondition;
  const slowly = { interval: 1000, timeout: 120_000 };

  test("a class whose group is missing has no room and says why, while the others serve", async () => {
    const { classes } = await node.report();
    expect(classes.filter(({ problem }) => problem)).toMatchObject([
      { name: "absent", problem: expect.stringMatching(/volume group/) },
    ]);
    expect(await node.freeMiB("absent")).toBe(0);
    expect(await node.freeMiB("thin")).toBe(2048);
  });

  test("a thick volume grows its ext4 while mounted, and its deletion frees the space", async () => {
    const free = await node.freeMiB("thick");
    const volume = await node.mount("thick", { deviceClass: "thick", mib: 64, fsType: "ext4" });
    await volume.write("before growth");
    expect(await sizeOf(volume)).toBeLessThan(64);

    await volume.grow(192);
    expect(await node.lv(volume.id)).toMatchObject({ lv_layout: "linear", lv_size: "192.00m" });
    expect(await sizeOf(volume)).toBeGreaterThan(160);
    expect(await volume.read()).toBe("before growth");
    expect(await node.freeMiB("thick")).toBe(free - 192);
    await expect(volume.grow(free + 4), "the spare is kept").rejects.toMatchObject(outOfSpace);

    await volume.unpublish();
    await volume.delete();
    expect(await node.lv(volume.id)).toBeUndefined();
    expect(await node.freeMiB("thick")).toBe(free);
  });

  test("a new thick volume does not show the file system of a deleted one", async () => {
    const volume = await node.mount("successor", { deviceClass: "thick", mib: 64, fsType: "ext4" });
    expect(await node.shell('ls "$1"', volume.path)).toBe("lost+found\n");
  });

  test("an ext4 whose volume grew while unused has the new size at its next mount, even a read-only one", async () => {
    const volume = await node.mount("idle", { deviceClass: "thin", mib: 32, fsType: "ext4" });
    await volume.write("kept");
    await volume.unpublish();
    await volume.growDevice(128);
    await volume.publish({ readonly: true });
    expect(await sizeOf(volume)).toBeGreaterThan(100);
    await expect(volume.write("changed")).rejects.toThrow(/Read-only/);
    expect(await volume.read()).toBe("kept");
  });

  test("a snapshot of a mounted thin xfs is restored, larger, beside its source", async () => {
    const source = await node.mount("source", { deviceClass: "thin", mib: 300, fsType: "xfs" });
    await source.write("at the snapshot");
    const snapshot = await source.snapshot("snapshot");
    await source.write("later");
    expect(await node.lv(snapshot.id)).toMatchObject({ pool_lv: "thin", lv_permissions: "read-only" });

    const copy = await node.mount("copy", { deviceClass: "thin", mib: 400, fsType: "xfs", from: snapshot.asSource });
    await snapshot.delete();
    expect([await copy.read(), await source.read()]).toEqual(["at the snapshot", "later"]);
    expect((await sizeOf(copy)) - (await sizeOf(source))).toBeCloseTo(100, 0);
  });

  test("snapshots count against overprovisioning: the one too many is refused, and the volume works on", async () => {
    const volume = await node.mount("snapped", { deviceClass: "strict", mib: 32, fsType: "ext4" });
    const first = await volume.snapshot("first");
    await volume.snapshot("second");
    await expect(volume.snapshot("third")).rejects.toMatchObject(outOfSpace);
    await volume.write("still writable");
    expect(await volume.read()).toBe("still writable");

    await first.delete();
    expect(await node.lv((await volume.snapshot("third")).id)).toMatchObject({ pool_lv: "strict" });
  });

  test("a pool that is really full takes no new volume, and its volumes say so", async () => {
    const wish = { deviceClass: "tiny", mib: 16, fsType: "block" };
    const volume = await node.mount("filler", wish);
    expect(await conditionOf(volume)).toMatchObject({ abnormal: false });
    const filling = node.shell('dd if=/dev/zero of="$1" bs=1M count=16 oflag=direct conv=notrunc', volume.path);
    await expect(filling).rejects.toThrow(/No space left|Input\/output error/);

    await expect(node.create("too-late", wish)).rejects.toMatchObject(outOfSpace);
    await expect.poll(() => node.freeMiB("tiny"), slowly).toBe(0);
    await expect
      .poll(() => conditionOf(volume), slowly)
      .toMatchObject({ abnormal: true, message: expect.stringMatching(/out of data space/) });
  });

  test("after a lost disk and then a power cut, every volume has its data", { timeout: 900_000 }, async () => {
    const onPair = { deviceClass: "striped", mib: 32, fsType: "ext4" };
    const volumes = {
      striped: await node.mount("striped", onPair),
      mirrored: await node.mount("mirrored", { ...onPair, optionClass: "mirror" }),
      thin: await node.mount("lasting", { ...onPair, deviceClass: "thin" }),
    };
    const { striped, mirrored } = volumes;
    for (const [name, volume] of Object.entries(volumes)) await volume.write(name);
    expect(await node.lv(striped.id)).toMatchObject({ lv_layout: "striped" });
    expect(await node.lv(mirrored.id)).toMatchObject({ lv_layout: "raid,raid1" });
    expect(await conditionOf(mirrored)).toMatchObject({ abnormal: false });

    await node.shell('basename "$(readlink /sys/block/vdc/device)" >/sys/bus/virtio/drivers/virtio_blk/unbind');
    await mirrored.write("on one leg");
    await expect(node.create("degraded", onPair)).rejects.toThrow(/missing/);
    await expect.poll(() => conditionOf(striped), slowly).toMatchObject({ abnormal: true });
    expect(await conditionOf(mirrored)).toMatchObject({ abnormal: true });
    expect(await conditionOf(volumes.thin)).toMatchObject({ abnormal: false });

    // The disk is back after the boot, and nothing but Zea activates volumes there.
    await node.cutPowerAndBoot();
    expect(await node.lv(volumes.thin.id)).toMatchObject({ lv_active: "" });
    for (const volume of Object.values(volumes)) await volume.publish();
    expect([await striped.read(), await mirrored.read(), await volumes.thin.read()]).toEqual([
      "striped",
      "on one leg",
      "thin",
    ]);
  });
});
