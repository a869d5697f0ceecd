import { mkdtempSync, rmSync, symlinkSync, truncateSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { describe, expect, onTestFinished, test } from "vitest";
import { isListed, probeDevice } from "../../src/cluster/disks/devices.ts";
import { output, run } from "../../src/runtime/subprocess.ts";

const here = ([program, ...args]) => run(program, args);
const hasLoopDevices =
  process.getuid?.() === 0 && (await run("losetup", ["--find"]).catch(() => undefined))?.code === 0;

describe.skipIf(!hasLoopDevices)("real tools on a loop device (needs root)", () => {
  async function loopDevice() {
    const folder = mkdtempSync(join(tmpdir(), "zea-test-"));
    const file = join(folder, "disk");
    writeFileSync(file, "");
    truncateSync(file, 64 << 20);
    const device = (await output("losetup", ["--find", "--show", file])).trim();
    onTestFinished(async () => {
      await output("losetup", ["--detach", device]);
      rmSync(folder, { recursive: true });
    });
    return { device, folder };
  }

  test("find a blank device blank, under any of its names, and nothing at another path", async () => {
    const { device, folder } = await loopDevice();
    const link = join(folder, "by-id");
    symlinkSync(device, link);
    for (const path of [device, link])
      expect(await probeDevice(here, path)).toEqual({ path, found: "device", kernelName: device, signs: [] });
    for (const path of [join(folder, "absent"), join(folder, "disk")])
      expect((await probeDevice(here, path)).found).toBe("nothing");
  });

  test.each([
    ["mkfs.ext4", "ext4"],
    ["mkswap", "swap"],
  ])("find what %s wrote, and leave it there", async (program, sign) => {
    const { device } = await loopDevice();
    await output(program, [device]);
    for (const _ of ["first", "again"]) expect((await probeDevice(here, device)).signs).toEqual([sign]);
  });
});

test.each([
  ["test", { code: 126, stdout: "" }],
  ["lsblk", { code: 32, stdout: "" }],
  ["lsblk", { code: 0, stdout: '{"blockdevices":[]}' }],
  ["wipefs", { code: 1, stdout: "" }],
  ["wipefs", { code: 0, stdout: '{"signatures":[' }],
])("a probe whose %s answers %j is an error, not a blank device", async (failing, answer) => {
  const fine = { test: "", lsblk: '{"blockdevices":[{"name":"/dev/a"}]}', wipefs: '{"signatures":[]}' };
  const scripted = async ([program]) => ({
    stderr: "",
    ...(program === failing ? answer : { code: 0, stdout: fine[program] }),
  });
  await expect(probeDevice(scripted, "/dev/a")).rejects.toThrow(failing);
});

test("a listing that fails does not say that a volume group is absent", async () => {
  await expect(isListed(async () => ({ code: 5, stdout: "", stderr: "locked" }), "groups", "vg")).rejects.toThrow(
    "locked",
  );
});
