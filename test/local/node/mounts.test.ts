import { randomUUID } from "node:crypto";
import {
  chmodSync,
  closeSync,
  existsSync,
  fsyncSync,
  mkdirSync,
  openSync,
  readFileSync,
  readSync,
  realpathSync,
  statSync,
  symlinkSync,
  writeFileSync,
  writeSync,
} from "node:fs";
import { basename, join } from "node:path";
import fc from "fast-check";
import { expect, onTestFinished, test } from "vitest";
import { Status } from "../../../src/csi/status.ts";
import { describeRoot, needs } from "../../support/root.ts";
import { MiB, useBench } from "./bench.ts";

describeRoot("the node service on loop devices, with the API server down", needs.mounts, () => {
  const bench = useBench();
  const { create, publish, unpublish, seen, mounts, onHost } = bench;
  const write = (target, text = "rows") => writeFileSync(seen(target, "data"), text, { flush: true });
  const read = (target) => readFileSync(seen(target, "data"), "utf8");
  const stats = (volumeId, volumePath) => bench.csi.nodeGetVolumeStats({ volumeId, volumePath });
  const totalMiB = async (id, target) => Number((await stats(id, target)).usage[0].total) / MiB;
  const refused = (call, code, text = "") =>
    expect(call).rejects.toMatchObject({ code, message: expect.stringContaining(text) });
  const shim = (name, script) => {
    const remove = bench.shim(name, script);
    onTestFinished(remove);
    return remove;
  };
  const kernelHas = (type) => readFileSync("/proc/filesystems", "utf8").includes(`\t${type}\n`);
  const clonesMount = (type) => type !== "btrfs" || existsSync("/sys/fs/btrfs/features/temp_fsid");

  for (const type of ["ext4", "xfs", "btrfs"]) {
    const here = test.skipIf(!kernelHas(type));

    here(`${type} keeps its data, and each call can be repeated`, async () => {
      const id = await create(320);
      const targetPath = await publish(id, type, { mountFlags: ["noatime"] });
      await Promise.all([1, 2].map(() => publish(id, type, { targetPath })));
      expect(mounts(targetPath)).toMatchObject([{ type, readOnly: false }]);
      expect(await onHost("findmnt", "-no", "OPTIONS", targetPath)).toContain("noatime");
      expect(statSync(seen(targetPath)).mode & 0o7777).toBe(0o2777);
      write(targetPath);
      chmodSync(seen(targetPath), 0o700);
      const { usage, volumeCondition } = await stats(id, targetPath);
      expect([usage.length, volumeCondition.abnormal]).toEqual([type === "btrfs" ? 1 : 2, false]);
      await unpublish(id, targetPath);
      await unpublish(id, targetPath);
      expect([mounts(targetPath), existsSync(seen(targetPath))]).toEqual([[], false]);

      const again = await publish(id, "");
      expect([read(again), statSync(seen(again)).mode & 0o7777]).toEqual(["rows", 0o700]);
      await unpublish(id, again);
    });

    test.skipIf(!kernelHas(type) || !clonesMount(type))(`${type} and its clone mount together`, async () => {
      const id = await create(320);
      const source = await publish(id, type);
      write(source);
      // The node does this itself for a copy; this test's manager cannot see the mount.
      await onHost("fsfreeze", "--freeze", source);
      const copies = Promise.all([false, true].map((readOnly) => create(320, { id, readOnly })));
      const [clone, snapshot] = await copies.finally(() => onHost("fsfreeze", "--unfreeze", source));
      const copy = await publish(clone, type);
      expect(read(copy)).toBe("rows");
      write(copy, "other rows");
      await refused(publish(snapshot, type), Status.failedPrecondition, "is a snapshot");
      await refused(publish(snapshot, "block"), Status.failedPrecondition, "is a snapshot");
      const frozen = await publish(snapshot, type, { readonly: true });
      expect([read(source), read(frozen), mounts(frozen)[0].frozen]).toEqual(["rows", "rows", true]);
      await Promise.all([unpublish(id, source), unpublish(clone, copy), unpublish(snapshot, frozen)]);
    });

    // The kernel wants CAP_SYS_RESOURCE for ext4, which root in a container may lack.
    const mayGrow = type !== "ext4" || /^CapEff:\s*\w{9}[13579bdf]/m.test(readFileSync("/proc/self/status", "utf8"));
    test.skipIf(!kernelHas(type) || !mayGrow)(`${type} grows in use, and when it is next mounted`, async () => {
      const id = await create(320);
      const reader = await publish(id, type, { readonly: true });
      const expand = (mib) =>
        bench.csi.nodeExpandVolume({
          volumeId: id,
          volumePath: reader,
          capacityRange: { requiredBytes: BigInt(mib * MiB) },
        });
      await refused(expand(640), Status.unavailable, "not yet");
      await bench.storage.grow(id, 640 * MiB);
      await expand(640);
      expect(await expand(640)).toMatchObject({ capacityBytes: BigInt(640 * MiB) });
      expect(await totalMiB(id, reader)).toBeGreaterThan(500);
      expect([...mounts(reader), ...mounts(reader, bench.nodePid())]).toMatchObject([
        { readOnly: true },
        { readOnly: true },
      ]);
      await unpublish(id, reader);
      await bench.storage.grow(id, 960 * MiB);
      const writer = await publish(id, type);
      expect(await totalMiB(id, writer)).toBeGreaterThan(800);
      await unpublish(id, writer);
    });
  }

  test("a file system that cannot grow is mounted all the same, and its condition says so", async () => {
    const id = await create(32);
    await unpublish(id, await publish(id, "ext4"));
    await bench.storage.grow(id, 64 * MiB);
    shim("resize2fs", "echo no luck >&2; exit 1");
    const target = await publish(id, "ext4");
    expect((await stats(id, target)).volumeCondition).toMatchObject({
      abnormal: true,
      message: expect.stringContaining("no luck"),
    });
  });

  test("readers and writers that share a volume through subPath come and go in any order", async () => {
    const id = await create(32);
    const first = await publish(id, "ext4");
    mkdirSync(seen(first, "sub"));
    write(join(first, "sub"));
    await unpublish(id, first);
    const pods = new Map();
    const leave = async (pod) => {
      await onHost("umount", `${pods.get(pod)}.sub`);
      await unpublish(id, pods.get(pod));
      pods.delete(pod);
    };
    const arrive = async (pod) => {
      const target = await publish(id, "ext4", { readonly: pod % 2 === 0 });
      mkdirSync(seen(`${target}.sub`));
      await onHost("mount", "--bind", join(target, "sub"), `${target}.sub`);
      pods.set(pod, target);
    };
    for (const turn of [[0], [1], ...fc.sample(fc.subarray([0, 1, 2, 3]), { seed: 4, numRuns: 5 })]) {
      await Promise.all(turn.map((pod) => (pods.has(pod) ? leave(pod) : arrive(pod))));
      for (const [pod, target] of pods) {
        expect(read(`${target}.sub`)).toBe("rows");
        if (pod % 2 === 0) expect(() => write(target)).toThrow("EROFS");
        else write(target);
      }
    }
    await Promise.all([...pods.keys()].map(leave));
    expect(await bench.storage.remove(id)).toBe(true);
  });

  test("a failed unmount, or data under the mount point, fails the call and removes nothing", async () => {
    const id = await create(32);
    const targetPath = join(bench.folder, "pods", "covered");
    mkdirSync(targetPath);
    write(targetPath, "underneath");
    await publish(id, "ext4", { targetPath });
    write(targetPath);
    const mend = shim("umount", "echo target is busy >&2; exit 32");
    await refused(unpublish(id, targetPath), Status.internal, "target is busy");
    expect(read(targetPath)).toBe("rows");
    mend();
    await refused(unpublish(id, targetPath), Status.failedPrecondition, "holds data");
    expect(read(targetPath)).toBe("underneath");
  });

  test("a block volume is published once however often it is asked, and its data is never formatted", async () => {
    const id = await create(32);
    const targetPath = await publish(id, "block");
    await publish(id, "block", { targetPath });
    expect(mounts(targetPath)).toHaveLength(1);
    expect((await stats(id, targetPath)).usage).toMatchObject([{ total: BigInt(32 * MiB) }]);
    await bench.storage.grow(id, 48 * MiB);
    const grown = await bench.csi.nodeExpandVolume({ volumeId: id, volumePath: targetPath });
    expect(grown.capacityBytes).toBe(BigInt(48 * MiB));
    writeFileSync(seen(targetPath), "LUKS\xba\xbe\0\x01aes", { encoding: "latin1", flag: "r+", flush: true });
    await refused(publish(id, "ext4"), Status.failedPrecondition, "crypto_LUKS");
    // As TopoLVM leaves it after a repeated call.
    await onHost("mount", "--bind", await bench.storage.device(id), targetPath);
    await unpublish(id, targetPath);
    expect([mounts(targetPath), existsSync(seen(targetPath))]).toEqual([[], false]);
  });

  test("a kubelet folder behind a symbolic link works, and a taken target is refused", async () => {
    const [id, other] = [await create(32), await create(32)];
    symlinkSync(join(bench.folder, "pods"), join(bench.folder, "link"));
    const targetPath = join(bench.folder, "link", "pod", "mount");
    await publish(id, "ext4", { targetPath });
    await publish(id, "ext4", { targetPath });
    await refused(publish(id, "ext4", { targetPath, readonly: true }), Status.alreadyExists);
    await refused(publish(other, "ext4", { targetPath }), Status.alreadyExists);
    await refused(publish(other, "block", { targetPath }), Status.alreadyExists);
    await refused(bench.csi.nodeExpandVolume({ volumeId: other, volumePath: targetPath }), Status.notFound);
    expect(mounts(join(bench.folder, "pods", "pod"))).toHaveLength(1);
    await unpublish(id, targetPath);
    expect(mounts(join(bench.folder, "pods", "pod"))).toEqual([]);
  });

  test("a stuck mkfs holds up no other volume, and killing it loses nothing", async () => {
    const [stuck, other] = [await create(320), await create(32)];
    const began = join(bench.folder, "began");
    // The real mkfs.xfs, with the flag put back that it clears last.
    const mend = shim(
      "mkfs.xfs",
      `for d; do :; done; mkfs.xfs "$@"; printf '\\001' | dd of="$d" bs=1 seek=126 conv=fsync; touch ${began}; sleep 999`,
    );
    const waiting = refused(publish(stuck, "xfs"), Status.unavailable);
    await expect.poll(() => existsSync(began)).toBe(true);
    const target = await publish(other, "ext4");
    write(target);
    await bench.kill();
    await waiting;
    mend();
    await bench.start();
    write(await publish(stuck, "xfs"));
    expect(read(target)).toBe("rows");
    await unpublish(other, target);
  });

  test("statistics do not look for the device, and tell of a file system that has failed", async () => {
    const [ext4, xfs] = [await create(32), await create(320)];
    const targets = [await publish(ext4, "ext4"), await publish(xfs, "xfs")];
    const calls = join(bench.folder, "calls");
    for (const name of ["losetup", "blkid", "lvm", "nsenter"])
      shim(name, `echo ${name} >> ${calls}; exec ${name} "$@"`);
    await onHost("mount", "-o", "remount,ro", targets[0]);
    await onHost("xfs_io", "-x", "-c", "shutdown", targets[1]);
    const conditions = [await stats(ext4, targets[0]), await stats(xfs, targets[1])].map(
      (each) => each.volumeCondition,
    );
    expect(conditions.map(({ message }) => message)).toEqual([
      expect.stringContaining("turned read-only"),
      expect.stringContaining("has failed"),
    ]);
    expect(existsSync(calls)).toBe(false);
    await refused(publish(ext4, "ext4"), Status.failedPrecondition, "read-only");
    await unpublish(xfs, targets[1]);
    expect(mounts(targets[1])).toEqual([]);
  });

  const condition = async (id, target) => (await stats(id, target)).volumeCondition;
  /** A volume that has held a file and is not mounted. */
  async function used(type, mib) {
    const id = await create(mib);
    const target = await publish(id, type);
    write(target);
    await unpublish(id, target);
    return [id, await bench.storage.device(id)];
  }
  async function debugfs(device, ...commands) {
    for (const command of commands) await onHost("debugfs", "-w", "-R", command, device);
  }

  test("ext4 that is marked as having errors is repaired before it is written to", async () => {
    const [id, device] = await used("ext4", 32);
    await debugfs(device, "sif data links_count 2", "ssv state 3", "ssv error_count 1");
    const sealed = await publish(id, "ext4", { mountFlags: ["ro"] });
    expect(await condition(id, sealed)).toMatchObject({ abnormal: true, message: expect.stringMatching(/has errors/) });
    await unpublish(id, sealed);

    const target = await publish(id, "ext4");
    expect([read(target), statSync(seen(target, "data")).nlink]).toEqual(["rows", 1]);
    expect(await condition(id, target)).toMatchObject({ abnormal: false });
    await unpublish(id, target);
  });

  test("ext4 whose repair takes a decision is refused with the remedy, and can still be read", async () => {
    const [id, device] = await used("ext4", 32);
    await debugfs(device, "unlink data", "ssv state 3");
    await refused(publish(id, "ext4"), Status.failedPrecondition, `e2fsck -f ${device}`);
    await refused(publish(id, "ext4"), Status.failedPrecondition, "Unattached inode");
    await unpublish(id, await publish(id, "ext4", { mountFlags: ["ro"] }));
    await onHost("sh", "-c", 'e2fsck -fy "$0"; test $? = 1', device);
    await unpublish(id, await publish(id, "ext4"));
  });

  test.each([[[]], [["errors=continue"]]])(
    "ext4 with %j that meets an error gets no new writer",
    async (mountFlags) => {
      const [id, device] = await used("ext4", 32);
      const target = await publish(id, "ext4", { mountFlags });
      writeFileSync(`/sys/fs/ext4/${basename(realpathSync(device))}/trigger_fs_error`, "a test");
      await expect.poll(() => condition(id, target)).toMatchObject({ abnormal: true });
      expect(mounts(target)).toMatchObject([{ frozen: mountFlags.length === 0 }]);
      await refused(publish(id, "ext4"), Status.failedPrecondition, "stop");
      await unpublish(id, target);
      const again = await publish(id, "ext4");
      expect([read(again), (await condition(id, again)).abnormal]).toEqual(["rows", false]);
      await unpublish(id, again);
    },
  );

  test("damaged XFS is abnormal once the kernel has noticed, or is refused with the remedy", async () => {
    const [id, device] = await used("xfs", 320);
    const damage = (...commands) => onHost("xfs_db", "-x", ...commands.flatMap((one) => ["-c", one]), device);
    await damage("agi 3", "addr root", "write -c magic 0");
    const target = await publish(id, "xfs");
    // Only newer kernels record what they meet, and this walks every inode.
    await onHost("xfs_io", "-c", "bulkstat", target).catch(() => {});
    if (/unhealthy/.test(await onHost("xfs_spaceman", "-c", "health", target))) {
      expect(await condition(id, target)).toMatchObject({
        abnormal: true,
        message: expect.stringMatching(/xfs_repair/),
      });
    }
    await unpublish(id, target);
    await damage("sb 0", "addr rootino", "write -c core.magic 0");
    await refused(publish(id, "xfs"), Status.internal, `xfs_repair ${device}`);
  });

  test.skipIf(!kernelHas("btrfs"))("btrfs that has met a bad checksum is abnormal", async () => {
    const [id, device] = await used("btrfs", 320);
    let target = await publish(id, "btrfs");
    const text = "0123456789abcdef".repeat(4096);
    write(target, text);
    await unpublish(id, target);
    const file = openSync(device, "r+");
    const disk = Buffer.alloc(64 * MiB);
    readSync(file, disk);
    writeSync(file, "damage", disk.indexOf(text));
    fsyncSync(file);
    closeSync(file);
    target = await publish(id, "btrfs");
    expect(() => read(target)).toThrow("EIO");
    expect(await condition(id, target)).toMatchObject({
      abnormal: true,
      message: expect.stringMatching(/btrfs scrub/),
    });
    await unpublish(id, target);
  });

  test("bad requests get CSI's codes", async () => {
    const id = await create(32);
    await refused(publish("", "ext4"), Status.invalidArgument, "volume_id");
    await refused(publish(id, "ext4", { targetPath: "" }), Status.invalidArgument, "target_path");
    await refused(publish(id, "ext4", { targetPath: "-relative" }), Status.invalidArgument, "absolute");
    await refused(
      bench.csi.nodePublishVolume({ volumeId: id, targetPath: "/a" }),
      Status.invalidArgument,
      "capability",
    );
    await refused(publish(id, "zfs"), Status.invalidArgument, "zfs");
    await refused(publish(id, "ext4", { mountFlags: ["ro,rw"] }), Status.invalidArgument, "both");
    await refused(publish(id, "ext4", { mountFlags: ["bind"] }), Status.invalidArgument, "bind");
    await refused(publish(id, "ext4", { mountFlags: ["nonsense"] }), Status.internal, "bad option");
    await refused(publish(randomUUID(), "ext4"), Status.notFound);
    await refused(publish("../lvmd.yaml", "ext4"), Status.notFound);
    await refused(stats(id, ""), Status.invalidArgument);
    await refused(stats(id, "some/path"), Status.notFound);
    await refused(stats(id, join(bench.folder, "bin")), Status.notFound);
    await refused(bench.csi.nodeExpandVolume({ volumeId: "x", volumePath: "some/path" }), Status.notFound);
  });
});
