import { expect, test } from "vitest";
import { Status } from "../../src/csi/status.ts";
import { describeRoot, needs } from "../support/root.ts";
import { MiB, TOPOLVM_LVMD, useGuestDriver } from "./guest-driver.ts";

const thin = (name: string, ratio: number) => ({
  name,
  "volume-group": "main",
  type: "thin",
  "thin-pool": { name, "overprovision-ratio": ratio },
});

describeRoot("local volumes on real device-mapper, with a read-only /etc/lvm", needs.guest, () => {
  const node = useGuestDriver({
    disks: [2048 * MiB, 256 * MiB, 256 * MiB, 273 * MiB],
    prepare: [
      "vgcreate main /dev/vda",
      "vgcreate pair /dev/vdb /dev/vdc",
      "vgcreate reused /dev/vdd",
      "lvcreate --thinpool main/unzeroed --size 8m --zero n",
      "lvcreate --thinpool main/thin --size 512m",
      "lvcreate --thinpool main/strict --size 32m",
      "lvcreate --thinpool main/measured --size 100m",
      // Otherwise a write to the full pool hangs for a minute before it fails.
      "lvcreate --thinpool main/tiny --size 8m --errorwhenfull y",
    ],
    config: {
      "device-classes": [
        { name: "thick", "volume-group": "main", default: true, "spare-gb": 1 },
        thin("thin", 4),
        thin("strict", 3),
        thin("measured", 4),
        thin("tiny", 10),
        { name: "striped", "volume-group": "pair", "spare-gb": 0, stripe: 2, "stripe-size": "64" },
        thin("unzeroed", 1),
        { name: "reused", "volume-group": "reused", "spare-gb": 0 },
        { name: "absent", "volume-group": "absent" },
      ],
      "lvcreate-option-classes": [{ name: "mirror", options: ["--type=raid1", "--mirrors=1", "--nosync"] }],
    },
  });
  const outOfSpace = { code: Status.resourceExhausted };
  const sizeOf = async (volume) => Number((await volume.stats()).usage[0].total) / MiB;
  const conditionOf = async (volume) => (await volume.stats()).volumeCondition;
  const slowly = { interval: 1000, timeout: 120_000 };

  const fill = (path) =>
    node.shell('yes secret | dd of="$1" bs=1M iflag=fullblock oflag=direct 2>/dev/null || true', path);
  /** The bytes that are not zero, up to a hundred. */
  const contentOf = (path) =>
    node.shell(
      `node -e 'const fs = require("fs"), fd = fs.openSync(process.argv[1]), part = Buffer.alloc(2 ** 22), zeros = Buffer.alloc(2 ** 22);
      let text = "", last = 0;
      while (text.length < 100 && (last = fs.readSync(fd, part))) if (!part.equals(zeros)) text += part.latin1Slice(0, last).split(/\\0+/, 9).join("");
      process.stdout.write(text.slice(0, 100))' "$1"`,
      path,
    );
  const writeRaw = (volume, text) =>
    node.shell('printf %s "$2" | dd of="$1" conv=notrunc,fsync 2>/dev/null', volume.path, text);
  /** As any earlier user of the group leaves it. */
  async function leaveDataIn(group, ...size) {
    await node.lvm("lvcreate", "--yes", "--name=earlier", ...size, group);
    await fill(`/dev/${group}/earlier`);
    await node.lvm("lvremove", "--force", `${group}/earlier`);
  }
  async function discard(volume) {
    await volume.unpublish();
    await volume.delete();
  }
  const raw = (mib, more = {}) => ({ deviceClass: "reused", mib, fsType: "block", ...more });

  test("a class whose group is missing has no room and says why, while the others serve", async () => {
    const { classes } = await node.report();
    expect(classes.filter(({ problem }) => problem)).toMatchObject([
      { name: "absent", problem: expect.stringMatching(/volume group/) },
    ]);
    expect(await node.freeMiB("absent")).toBe(0);
    expect(await node.freeMiB("thin")).toBe(2048);
  });

  test("`zea capacity` agrees with lvs and df, and finds what a snapshot alone holds", async () => {
    const wish = { deviceClass: "measured", mib: 64, fsType: "ext4" };
    const [db, idle] = await Promise.all([node.mount("db", wish), node.create("idle", wish)]);
    const write = (mib) =>
      node.shell('dd if=/dev/zero of="$1/data" bs=1M count="$2" conv=notrunc,fsync 2>&1', db.path, `${mib}`);
    await write(24);
    const snapshot = await db.snapshot("before");
    await write(12);
    await node.shell("sync");
    await db.stats();

    /** In MiB. */
    async function lvs() {
      const flags = ["--units=m", "--nosuffix", "--reportformat=json", "--options=lv_name,lv_size,data_percent"];
      const rows = JSON.parse(await node.lvm("lvs", ...flags, "main")).report[0].lv;
      const used = new Map(rows.map((row) => [row.lv_name, (row.lv_size * row.data_percent) / 100]));
      return { inPool: used.get("measured"), inVolume: used.get(db.id) };
    }
    const df = Number(await node.shell('df --block-size=1 --output=used "$1" | tail -1', db.path)) / MiB;
    const first = await lvs();
    expect(df).toBeGreaterThanOrEqual(24);
    expect(first.inPool - first.inVolume, "the blocks that were written again").toBeGreaterThanOrEqual(12);

    /** The figures that are off by a step, which is 1 MiB here. ext4 may still be writing its inode tables. */
    async function errors() {
      const { inPool, inVolume } = await lvs();
      const { pools, volumes } = await node.capacity({ db, idle });
      const [pool, one, other] = ["measured", "db", "idle"].map((name) =>
        [...pools, ...volumes].find((entry) => entry.name === name),
      );
      const pairs = {
        size: [pool.sizeBytes, 100],
        promised: [pool.promisedBytes, 128],
        pool: [pool.usedBytes, inPool],
        volume: [one.usedBytes, inVolume],
        files: [one.fileSystemBytes, df],
        snapshot: [one.snapshotBytes, inPool - inVolume],
        idle: [other.usedBytes + other.snapshotBytes, 0],
      };
      return Object.entries(pairs).filter(([, [bytes, mib]]) => !(Math.abs(bytes / MiB - mib) < 1));
    }
    await expect.poll(errors, { interval: 10_000, timeout: 240_000 }).toEqual([]);
    await snapshot.delete();
    await Promise.all([discard(db), idle.delete()]);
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

  test("erasing: a block volume over a deleted one's extents reads as zeros, also after a kill half way", async () => {
    const tenant = await node.mount("tenant", raw(272));
    await fill(tenant.path);
    expect(await contentOf(tenant.path)).toContain("secret");
    await discard(tenant);

    // The first request outlasts a step, so that progress is recorded. The second hangs for as long as its caller lives.
    const slow = `#!/bin/sh
      echo "$2" >>/tmp/requests
      case $(wc -l </tmp/requests) in 1) sleep 5;; 2) exec tail --pid=$PPID -f /dev/null;; esac
      exec /usr/sbin/blkdiscard "$@"`;
    await node.shell('mkdir -p /tmp/bin; printf %s "$1" >/tmp/bin/blkdiscard; chmod +x /tmp/bin/blkdiscard', slow);
    const requests = async () => (await node.shell("cat /tmp/requests || true")).match(/\d+/g)?.map((at) => at / MiB);
    const creating = node.create("next-tenant", raw(272));
    await expect.poll(requests, slowly).toEqual([0, 256]);
    const meanwhile = await node.create("meanwhile", { deviceClass: "thick", mib: 32, fsType: "ext4" });
    await node.killNode();
    await node.startNode();

    const volume = await creating;
    await volume.publish();
    expect(await contentOf(volume.path)).toBe("");
    expect(await requests(), "it resumes, and erases nothing for a file system").toEqual([0, 256, 256]);
    await node.shell("rm /tmp/bin/blkdiscard");
    await discard(volume);
    await meanwhile.delete();
  });

  test.for([
    ["linear", {}, "reused", ["--size=32m"]],
    ["striped", { deviceClass: "striped" }, "pair", ["--size=64m", "--stripes=2"]],
    ["raid,raid1", { deviceClass: "striped", optionClass: "mirror" }, "pair", ["--size=64m", "--stripes=2"]],
  ])("erasing: a %s block volume that grows in use keeps its data, and gains only zeros", async (row) => {
    const [layout, wish, group, size] = row;
    await leaveDataIn(group, ...size);
    const volume = await node.mount(`growing-${layout.slice(0, 4)}`, raw(8, wish));
    await writeRaw(volume, "mine");
    await volume.grow(24);
    expect(await node.lv(volume.id)).toMatchObject({ lv_layout: layout, lv_size: "24.00m" });
    expect(await contentOf(volume.path)).toBe("mine");
    expect(await node.lv(`zea-grow-${volume.id}`)).toBeUndefined();
    await discard(volume);
  });

  test("erasing: a small write in a pool that was made without zeroing uncovers no deleted data", async () => {
    const tenant = await node.mount("thin-tenant", raw(4, { deviceClass: "unzeroed" }));
    await fill(tenant.path);
    await discard(tenant);
    await node.shell("yes secret | dd of=/dev/mapper/main-unzeroed_tdata bs=1M count=8 iflag=fullblock oflag=direct");
    const volume = await node.mount("next-thin-tenant", raw(4, { deviceClass: "unzeroed" }));
    await writeRaw(volume, "mine");
    expect(await contentOf(volume.path)).toBe("mine");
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

  test("erasing: through zea lvmd, a new block volume and its growth are zeros", async () => {
    await leaveDataIn("reused", "--size=32m");
    await node.useLvmd("node", "/share/lvmd.mjs", "--config=/share/lvmd.yaml");
    const volume = await node.mount("through-zea", raw(8));
    await writeRaw(volume, "mine");
    await volume.grow(24);
    expect(await contentOf(volume.path)).toBe("mine");
    await discard(volume);
  });

  test.skipIf(!TOPOLVM_LVMD)("erasing: through TopoLVM's lvmd too (needs ZEA_TEST_TOPOLVM_LVMD)", async () => {
    await leaveDataIn("reused", "--size=32m");
    const config = JSON.stringify({
      "lvm-command-prefix": ["env", "LVM_SYSTEM_DIR=/tmp/lvm", "/sbin/lvm"],
      "device-classes": [{ name: "reused", "volume-group": "reused", "spare-gb": 0, default: true }],
    });
    await node.shell('cp -r /etc/lvm /tmp/lvm; mkdir -p /run/topolvm; printf %s "$1" >/tmp/lvmd.yaml', config);
    await node.useLvmd("/share/topolvm-lvmd", "--config=/tmp/lvmd.yaml");
    const volume = await node.mount("through-topolvm", raw(8));
    await writeRaw(volume, "mine");
    await volume.grow(24);
    expect(await contentOf(volume.path)).toBe("mine");
  });
});
