import { randomBytes } from "node:crypto";
import { mkdir, readdir, rm, truncate, writeFile } from "node:fs/promises";
import { join } from "node:path";
import fc from "fast-check";
import { describe, expect, onTestFinished, test } from "vitest";
import { Status } from "../../../src/csi/status.ts";
import { hostMountPointOf } from "../../../src/local/devices/files/disk-records.ts";
import { overlapOf, sharesOf } from "../../../src/local/devices/files/shares.ts";
import { output } from "../../../src/runtime/subprocess.ts";
import { lvmLacks } from "../../support/lvm.ts";
import { embedded, id, MIB, needingRoot, scratch, volume } from "./support.ts";

const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);

test("classes can all take what they are offered at once, and taking it changes no share", () => {
  const claimant = fc.record({ limitBytes: fc.nat(1000), promisedBytes: fc.nat(300) });
  const check = (capacity, classes) => {
    const shares = sharesOf(capacity, classes);
    expect(sum(shares)).toBeLessThanOrEqual(Math.max(capacity, sum(classes.map((each) => each.promisedBytes))));
    const unmet = classes.filter(({ limitBytes }, at) => shares[at] < limitBytes);
    if (unmet.length > 0) expect(capacity - sum(shares), "only a remainder is unused").toBeLessThan(unmet.length);
    expect(sharesOf(capacity, classes.with(0, { ...classes[0], promisedBytes: shares[0] }))).toEqual(shares);
  };
  fc.assert(fc.property(fc.nat(2000), fc.array(claimant, { minLength: 1, maxLength: 4 }), check), { seed: 1 });
});

test("the overlap of ranges is what they add up to, less what they cover", () => {
  const check = (ranges) => {
    const points = ranges.flatMap(([start, length]) => Array.from({ length }, (_, at) => start + at));
    const overlap = overlapOf(
      ranges.map(([start]) => start),
      ranges.map(sum),
    );
    expect(overlap).toBe(points.length - new Set(points).size);
  };
  fc.assert(fc.property(fc.array(fc.tuple(fc.nat(120), fc.nat(30))), check), { seed: 1 });
});

test.each([
  ["on the host", "/mnt/disk/zea", { path: "/mnt/disk", root: "/" }, "/mnt/disk"],
  ["on the host, not mounted", "/mnt/disk/zea", { path: "/", root: "/" }, "/"],
  ["in a container", "/mnt/disk", { path: "/mnt/disk", root: "/" }, "/mnt/disk"],
  ["in a container, below the mount point", "/mnt/disk/zea", { path: "/mnt/disk/zea", root: "/zea" }, "/mnt/disk"],
  ["in a container, not mounted", "/var/disk", { path: "/var/disk", root: "/disk" }, "/var"],
  ["in a subvolume", "/mnt/disk", { path: "/mnt/disk", root: "/@data" }, "/mnt/disk"],
  ["in a snapshot of the system", "/mnt/disk", { path: "/mnt/disk", root: "/@/snapshots/7/mnt/disk" }, "/"],
])("the host's mount point of a directory is found %s", (_, directory, mount, expected) => {
  expect(hostMountPointOf(directory, mount)).toBe(expected);
});

test.skipIf(lvmLacks)(needingRoot("a class whose disk is not mounted is missing, and not empty"), async () => {
  const [directory, stateDirectory] = [await scratch(), await scratch()];
  const config = { "device-classes": [{ name: "a", default: true, type: "file", file: { directory, "size-gb": 1 } }] };
  const start = async () => (await embedded(config, { stateDirectory })).manager;
  const seen = async (manager) => (await manager.refresh()).classes[0];
  async function withNewDisk(work) {
    await output("mount", ["-t", "tmpfs", "-o", "size=64m", "disk", directory]);
    await work().finally(() => output("umount", [directory]));
  }
  const first = await start();
  expect(await seen(first)).toMatchObject({ readable: true });
  await withNewDisk(async () => first.create(volume(1, 4)));

  const rebooted = await start();
  const problem = expect.stringContaining(`no longer mounted at ${directory}`);
  expect(await seen(rebooted)).toMatchObject({ readable: false, availableBytes: 0, problem });
  await expect(rebooted.create(volume(2, 4))).rejects.toMatchObject({ code: Status.resourceExhausted });
  await expect(rebooted.device(id(1))).rejects.toMatchObject({ code: Status.unavailable });
  expect(await readdir(directory)).toEqual([]);

  // A disk that is formatted at each boot needs no step.
  await withNewDisk(async () => expect(await seen(rebooted)).toMatchObject({ readable: true }));
  await rm(/delete (\S+)/.exec((await seen(rebooted)).problem)[1]);
  expect(await seen(rebooted)).toMatchObject({ readable: true });
});

describe.skipIf(lvmLacks).each([
  ["xfs", ["mkdir"]],
  ["btrfs", ["btrfs", "subvolume", "create"]],
])(needingRoot("on a small %s"), (type, [makeDirectory, ...args]) => {
  async function classesOnOneDisk(...names) {
    const folder = await scratch();
    const [disk, root] = [join(folder, "disk"), join(folder, "mount")];
    await writeFile(disk, "");
    await truncate(disk, 320 * MIB);
    await mkdir(root);
    await output(`mkfs.${type}`, ["-q", disk]);
    await output("mount", ["-o", "loop", disk, root]);
    onTestFinished(async () => void (await output("umount", [root])));
    for (const name of names) await output(makeDirectory, [...args, join(root, name)]);
    const classes = names.map((name) => ({ name, type: "file", file: { directory: join(root, name), "size-gb": 9 } }));
    const start = async () => (await embedded({ "device-classes": classes })).manager;
    const offers = async (manager) => (await manager.refresh()).classes.map((each) => each.availableBytes / MIB);
    const rewrite = async (name, n, mib) => {
      const file = join(root, name, `${id(n)}.img`);
      await writeFile(file, randomBytes(mib * MIB), { flag: "r+" });
      await output("sync", [file]);
    };
    return { manager: await start(), start, offers, rewrite, root };
  }

  test("a clone takes its full size though it shares its blocks, so that all can be rewritten", async () => {
    const { manager, start, offers, rewrite, root } = await classesOnOneDisk("a");
    const [empty] = await offers(manager);
    const mib = 16 * Math.floor(empty / 2.2 / 16);
    const clone = (n) => volume(n, mib, { deviceClass: "a", source: { id: id(1), readOnly: false } });
    await manager.create(volume(1, mib, { deviceClass: "a" }));
    await rewrite("a", 1, mib);
    await manager.create(clone(2));
    for (const each of [manager, await start()]) {
      expect(Math.abs((await offers(each))[0] - (empty - 2 * mib))).toBeLessThanOrEqual(16);
      await expect(each.create(clone(3))).rejects.toMatchObject({ code: Status.resourceExhausted });
    }
    for (const n of [2, 1]) await rewrite("a", n, mib);
    await manager.remove(id(2));
    await output("sync", ["--file-system", root]);
    await expect.poll(async () => (await offers(manager))[0]).toBeGreaterThanOrEqual(mib);
  });

  test("two classes divide their file system, and each can fill its share", async () => {
    const { manager, offers, rewrite } = await classesOnOneDisk("a", "b");
    const [a, b] = await offers(manager);
    expect([a === b, a > 64, a + b < 320]).toEqual([true, true, true]);
    await manager.create(volume(1, a, { deviceClass: "a" }));
    expect(await offers(manager)).toEqual([0, b]);
    await manager.create(volume(2, b, { deviceClass: "b" }));
    await rewrite("a", 1, a);
    await rewrite("b", 2, b);
  });
});
