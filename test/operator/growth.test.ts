import { mkdtempSync, rmSync, truncateSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { describe, expect, onTestFinished, test } from "vitest";
import { readZpool } from "../../src/cluster/disks/backends.ts";
import { wantedPools } from "../../src/decide/pools/pools.ts";
import { growPool } from "../../src/operator/controllers/registration/pools/growth.ts";
import { output, run } from "../../src/runtime/subprocess.ts";
import { Disks } from "../../src/sandbox/simulator/disks.ts";
import { runProbe } from "../../src/sandbox/simulator/probes.ts";

/** A pool made of `first`, whose properties are kept as LINSTOR would. `grow` dies after a command that has `last`. */
function poolOn(execute, type, first) {
  const props = { [`Aux/piraeus.io/devices${first}`]: "member" };
  const modify = async ({ override_props, delete_props }) => {
    Object.assign(props, override_props);
    for (const key of delete_props) delete props[key];
  };
  return (appended, last) => {
    const [pool] = wantedPools([{ name: "data", ...type, source: { hostDevices: [first, ...appended] } }], {});
    const dying = async (command) => {
      const result = await execute(command);
      if (command.includes(last)) throw new Error("killed");
      return result;
    };
    return growPool({ run: dying, scan: "", modify, unchanged: () => true, announce() {} }, pool, props);
  };
}

const works = async (...command) => (await run(command[0], command.slice(1)).catch(() => undefined))?.code === 0;
const hasLvm =
  process.getuid?.() === 0 && (await works("losetup", "--find")) && (await works("lvmconfig", "--version"));

describe.skipIf(!hasLvm)("real LVM on loop devices (needs root)", () => {
  /** A volume group on the first of three devices, seen by an LVM that is blind to any other. */
  async function volumeGroup() {
    const folder = mkdtempSync(join(tmpdir(), "zea-test-"));
    const devices = [];
    onTestFinished(async () => {
      await output("losetup", ["--detach", ...devices]);
      rmSync(folder, { recursive: true });
    });
    for (const file of ["a", "b", "c"].map((name) => join(folder, name))) {
      writeFileSync(file, "");
      truncateSync(file, 64 << 20);
      devices.push((await output("losetup", ["--find", "--show", file])).trim());
    }
    const filter = JSON.stringify([...devices.map((device) => `a|^${device}$|`), "r|.*|"]);
    const settings = `devices { obtain_device_list_from_udev=0 global_filter=${filter} } global { activation=0 use_aio=0 }`;
    writeFileSync(join(folder, "lvm.conf"), `${settings} backup { backup=0 archive=0 }`);
    const env = { ...process.env, LVM_SYSTEM_DIR: folder, LVM_SUPPRESS_FD_WARNINGS: "1" };
    const lvm = async (program, ...args) => (await output(program, args, { env })).trim();
    await lvm("vgcreate", "zea-test", devices[0]);
    const type = { lvmPool: { volumeGroup: "zea-test", physicalVolumeCreateArguments: ["--yes"] } };
    const grow = poolOn(([program, ...args]) => run(program, args, { env }), type, devices[0]);
    return { devices, lvm, grow, count: () => lvm("vgs", "--noheadings", "--options", "pv_count", "zea-test") };
  }

  test("growth by two devices goes on after a kill at each step", async () => {
    const { devices, grow, count } = await volumeGroup();
    for (const step of ["pvcreate", "pvcreate", "vgextend"])
      await expect(grow(devices.slice(1), step)).rejects.toThrow("killed");
    expect([await grow(devices.slice(1)), await count()]).toEqual([undefined, "3"]);
  });

  test("a physical volume that somebody made in place of the operator's own is not adopted", async () => {
    const { devices, lvm, grow, count } = await volumeGroup();
    await expect(grow([devices[1]], "pvcreate")).rejects.toThrow("killed");
    await lvm("pvremove", devices[1]);
    await lvm("pvcreate", devices[1]);
    expect([(await grow([devices[1]])).reason, await count()]).toEqual(["DeviceInUse", "1"]);
  });

  test("a file system is spared even with --yes, and a device may be dropped once vgreduce has taken it out", async () => {
    const { devices, lvm, grow } = await volumeGroup();
    await grow([devices[1]]);
    await lvm("mkfs.ext4", devices[2]);
    expect((await grow(devices.slice(1))).message).toMatch(/holds data \(ext4\)/);
    expect((await grow([])).reason).toBe("DeviceRemoval");
    await lvm("vgreduce", "zea-test", devices[1]);
    expect(await grow([])).toBeUndefined();
  });
});

describe("simulated disks", () => {
  function simulated(spec, type, ineffective) {
    const disks = new Disks({ ...spec, devices: [{ path: "/dev/b" }, ...(spec.devices ?? [])] });
    const execute = async (command) => {
      if (command.includes(ineffective)) return { code: 0, stdout: "", stderr: "" };
      const { exitCode, ...streams } = runProbe(disks, command);
      return { code: exitCode, ...streams };
    };
    return { disks, grow: poolOn(execute, type, "/dev/a") };
  }

  test("a thin pool's metadata and data grow once, through a kill at each step", async () => {
    const volumeGroups = [{ name: "linstor_data", devices: ["/dev/a"], thinPools: ["data"] }];
    const { disks, grow } = simulated({ volumeGroups }, { lvmThinPool: {} });
    for (const step of ["pvcreate", "vgextend", "--poolmetadatasize", "--extents"])
      await expect(grow(["/dev/b"], step)).rejects.toThrow("killed");
    expect(await grow(["/dev/b"])).toBeUndefined();
    expect(disks.volumeGroups.get("linstor_data").metadataKib).toBe(200 * 1024);
    expect(disks.capacity("LVM_THIN", "linstor_data/data").totalKib / 2 ** 20).toBeCloseTo(200, 0);
  });

  test("a thin pool that LVM leaves as it is, as it does with too few disks for its stripes, is not called grown", async () => {
    const volumeGroups = [{ name: "linstor_data", devices: ["/dev/a"], thinPools: ["data"] }];
    const { grow } = simulated({ volumeGroups }, { lvmThinPool: {} }, "--extents");
    for (const _ of ["first", "again"]) await expect(grow(["/dev/b"])).rejects.toThrow(/one disk for each stripe/);
  });

  test("a mirror takes no plain device, but one that was added by hand is accepted, partition and all", async () => {
    const { disks, grow } = simulated(
      { zpools: [{ name: "data", devices: ["/dev/a"], layout: "mirror" }] },
      { zfsPool: {} },
    );
    expect((await grow(["/dev/b"])).message).toMatch(/redundant \(mirror-0\), and \/dev\/b alone/);
    expect(disks.device("/dev/b").signature).toBeUndefined();
    const whole = Object.assign(disks.device("/dev/b"), { signature: "gpt", partitions: [{ path: "/dev/b1" }] });
    disks.addDevice({ path: "/dev/b1", signature: "zfs_member" });
    disks.zpools.get("data").devices.push(whole);
    expect(await grow(["/dev/b"])).toBeUndefined();
  });
});

test.each([
  ["mirrored\t1T\n\t/dev/sda1\t1T\n", undefined],
  ["tank\t1T\n\t/dev/sda1\t1T\n\traidz2-1\t1T\n\t/dev/sdb1\t-\n", "raidz2-1"],
  ["tank\t1T\n\t/dev/sda1\t1T\nlogs      -      -\n\tmirror-1\t1G\n\t/dev/sdb1\t-\n", undefined],
])("the ZFS pool %j holds its data in %s", (listing, redundancy) => {
  expect(readZpool(listing)).toEqual({ redundancy, leaves: listing.match(/\/dev\/\w+/g) });
});
