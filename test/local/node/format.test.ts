// Real blkid, wipefs and mkfs, on plain files, which needs no root.
import { execFileSync, spawnSync } from "node:child_process";
import {
  closeSync,
  existsSync,
  mkdirSync,
  mkdtempSync,
  openSync,
  rmSync,
  statSync,
  truncateSync,
  writeFileSync,
  writeSync,
} from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { beforeEach, describe, expect, test } from "vitest";
import { BTRFS, EXT4, isUnfinishedXfs, readHead, XFS } from "../../../src/local/filesystems.ts";
import { refuseBtrfsTwin } from "../../../src/local/node/btrfs-twin.ts";
import { ensureFilesystem } from "../../../src/local/node/format.ts";
import { systemTools } from "../../../src/local/node/tools.ts";
import { createLogger } from "../../../src/runtime/log.ts";
import { newerExt4, tooNew } from "../../support/disk-formats.ts";

const BYTES = 320 * 2 ** 20;
const real = systemTools(createLogger("silent"));
const installed = ["blkid", "wipefs", "mkswap", "mkfs.ext4", "mkfs.xfs", "mkfs.btrfs"].every(
  (program) => !spawnSync(program, ["-V"]).error,
);
let directory, device, marker, ran;
beforeEach(() => {
  directory = mkdtempSync(join(tmpdir(), "zea-format-"));
  device = { path: join(directory, "disk"), number: "7:1", bytes: BYTES, readOnly: false };
  marker = join(directory, "formatting", "id");
  ran = [];
  writeFileSync(device.path, "");
  truncateSync(device.path, BYTES);
  return () => rmSync(directory, { recursive: true });
});

/** `instead` stands in for the programs that it names. */
function ensure(wanted, instead = {}) {
  const tools = (program, args) => ran.push(program) && (instead[program] ?? real)(program, args);
  return ensureFilesystem(tools, device, wanted, marker);
}
function write(offset, text) {
  const file = openSync(device.path, "r+");
  writeSync(file, text, offset, "latin1");
  closeSync(file);
}
const formatted = () => ran.some((program) => program.startsWith("mkfs"));
const ending =
  (code, stderr = "") =>
  async () => ({ code, stdout: "", stderr });

describe.skipIf(!installed)("formatting", () => {
  test.each([EXT4, XFS, BTRFS])("a blank device gets $type once, and its size is read back", async (filesystem) => {
    expect(await ensure(filesystem)).toMatchObject({ filesystem, fresh: true });
    expect(filesystem.bytes(await readHead(device.path))).toBe(BYTES);
    ran = [];
    expect(await ensure(filesystem)).toMatchObject({ filesystem, fresh: false });
    expect(await ensure(undefined)).toMatchObject({ filesystem, fresh: false });
    expect([formatted(), existsSync(marker)]).toEqual([false, false]);
  });

  test.each([EXT4, XFS, BTRFS])("a new $type has no feature that the oldest kernel lacks", async (filesystem) => {
    await ensure(filesystem, { "mkfs.ext4": (program, args) => real("env", [newerExt4(directory), program, ...args]) });
    expect(tooNew(filesystem.type, await readHead(device.path))).toEqual([]);
  });

  test.each([
    ["crypto_LUKS", () => write(0, "LUKS\xba\xbe\0\x01aes")],
    ["a dos partition table", () => write(446, `\0\0\x02\0\x83\0\0\0\0\x08\0\0\0\x10\0\0${"\0".repeat(48)}\x55\xaa`)],
    ["swap", () => execFileSync("mkswap", [device.path], { stdio: "ignore" })],
    ["xfs, not ext4", () => execFileSync("mkfs.xfs", ["-q", device.path])],
    [
      "signatures of",
      () => {
        execFileSync("mkfs.btrfs", ["-q", device.path]);
        write(0, "hsqs");
        write(28, "\x04\0");
      },
    ],
  ])("a device that holds %s is left as it is", async (name, fill) => {
    fill();
    const before = statSync(device.path, { bigint: true }).mtimeNs;
    await expect(ensure(EXT4)).rejects.toMatchObject({ code: 9, message: expect.stringContaining(`holds ${name}`) });
    expect([formatted(), statSync(device.path, { bigint: true }).mtimeNs]).toEqual([false, before]);
  });

  test.each([
    ["blkid is killed", { blkid: ending(null) }],
    ["blkid fails", { blkid: ending(4) }],
    ["blkid complains and finds nothing", { blkid: ending(2, "Input/output error") }],
    ["blkid is in two minds", { blkid: ending(8) }],
    ["blkid is missing", { blkid: (_, args) => real("no-such-blkid", args) }],
    ["wipefs fails", { wipefs: ending(1) }],
  ])("nothing is formatted when %s", async (_, instead) => {
    await expect(ensure(EXT4, instead)).rejects.toThrow("cannot tell what");
    expect(formatted()).toBe(false);
  });

  test("nothing is formatted when blkid overlooks a file system, or the device cannot be read to its end", async () => {
    execFileSync("mkfs.ext4", ["-q", device.path]);
    await expect(ensure(EXT4, { blkid: ending(2) })).rejects.toThrow("signatures of ext4");
    truncateSync(device.path, 0);
    truncateSync(device.path, BYTES / 2);
    await expect(ensure(EXT4)).rejects.toThrow("cannot tell what");
    expect(formatted()).toBe(false);
  });

  test("a blank snapshot is not formatted", async () => {
    device.readOnly = true;
    await expect(ensure(EXT4)).rejects.toThrow("before its volume had a file system");
  });

  /** Stands in for a kill: a real mkfs.xfs, with the flag put back that it clears last. */
  const killed = (finished) => async (program, args) => {
    await real(program, args);
    if (!finished) write(126, "\x01");
    return { code: null, stdout: "", stderr: "" };
  };

  test("an interrupted mkfs.xfs is done again", async () => {
    await expect(ensure(XFS, { "mkfs.xfs": killed(false) })).rejects.toThrow("was killed");
    expect(await ensure(XFS)).toMatchObject({ fresh: true });
    expect([isUnfinishedXfs(await readHead(device.path)), existsSync(marker)]).toEqual([false, false]);
  });

  test("neither a stale marker nor the superblock's flag is enough to format again", async () => {
    await expect(ensure(XFS, { "mkfs.xfs": killed(true) })).rejects.toThrow("was killed");
    expect(await ensure(XFS)).toMatchObject({ fresh: false });
    write(126, "\x01");
    ran = [];
    await ensure(XFS).catch(() => {});
    expect(formatted()).toBe(false);
  });
});

test("a btrfs twin is refused only where the kernel cannot tell the two apart", async () => {
  const check = (number) => refuseBtrfsTwin({ ...device, number }, "uuid", directory);
  await check("7:1");
  mkdirSync(join(directory, "uuid/devices/loop0"), { recursive: true });
  writeFileSync(join(directory, "uuid/devices/loop0/dev"), "7:0\n");
  await check("7:0");
  await expect(check("7:1")).rejects.toThrow(/same btrfs UUID as loop0.*btrfstune/);
  mkdirSync(join(directory, "features/temp_fsid"), { recursive: true });
  await check("7:1");
});
