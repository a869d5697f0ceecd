/** Finds damage to a file system, and repairs it where that takes no decision about anybody's data. */

import { readFile, realpath } from "node:fs/promises";
import { basename } from "node:path";
import { Status } from "../../csi/status.ts";
import { messageOf } from "../../runtime/errors.ts";
import { StorageError } from "../errors.ts";
import { BTRFS, extStateOf, type Filesystem, isExt, readHead, XFS } from "../filesystems.ts";
import type { Mount } from "../mount-table.ts";
import { failureOf, type Tools } from "./tools.ts";

const FSCK_CORRECTED = 1;
const FSCK_UNCORRECTED = 4;
const FINDINGS_SHOWN = 300;
const BTRFS_HAS_ERRORS = 64;

/**
 * For a file system that is not mounted. Gives what was repaired, if anything, and throws if damage remains.
 * XFS and btrfs have no repair that is safe unattended; their kernel code refuses the mount instead.
 */
export async function repair(tools: Tools, device: string, filesystem: Filesystem): Promise<string | undefined> {
  const state = async () => extStateOf(await readHead(device));
  const before = isExt(filesystem.type) ? await state() : "clean";
  if (before === "clean") return undefined;
  // After a crash the error flag may be only in the journal. e2fsck replays it, and runs a full check only if it finds
  // the flag.
  const result = await tools("e2fsck", ["-p", ...(before === "errors" ? ["-f"] : []), device]);
  if ((result.code ?? FSCK_UNCORRECTED) & FSCK_UNCORRECTED || (await state()) === "errors") {
    // What it found is on stdout, and can be long.
    const said = failureOf("e2fsck", { ...result, stderr: result.stdout.slice(-FINDINGS_SHOWN) + result.stderr });
    throw new StorageError(
      Status.failedPrecondition,
      `its file system has errors that cannot be repaired unattended; ${remedyFor(device, filesystem)}. ${said}`,
    );
  }
  return before === "errors" || result.code === FSCK_CORRECTED ? result.stdout.trim() : undefined;
}

/** Adds the remedy to a failure of `mount`, which gives the same words for damage as for a bad option. */
export function explainMountFailure(error: unknown, device: string, filesystem: Filesystem): unknown {
  const message = messageOf(error);
  if (!/needs cleaning|superblock|Bad message|Input\/output error/i.test(message)) return error;
  const remedy = `If dmesg on the node says that the file system is damaged, ${remedyFor(device, filesystem)}`;
  return new StorageError(Status.internal, `${message} ${remedy}`);
}

function remedyFor(device: string, { repairCommand }: Filesystem): string {
  return `restore a backup, or stop its pods, copy ${device} and then run \`${repairCommand} ${device}\` in the node's zea-local-node pod`;
}

/** The errors that the kernel has recorded for a mounted file system, with the remedy. */
export async function recordedErrors(tools: Tools, { type, device, path }: Mount): Promise<string | undefined> {
  if (type === XFS.type) {
    const { stdout } = await tools("xfs_spaceman", ["-c", "health -q", path]);
    const [sick] = /^.*: unhealthy$/m.exec(stdout) ?? [];
    return sick && `the file system has errors (${sick}); stop its pods, and run xfs_repair on its device`;
  }
  if (type === BTRFS.type) {
    const { code } = await tools("btrfs", ["device", "stats", "--check", path]);
    const remedy = "run `btrfs scrub start -B` on it, and once that is clean `btrfs device stats --reset`";
    return (code ?? 0) & BTRFS_HAS_ERRORS ? `the file system has had errors; ${remedy}` : undefined;
  }
  if (!isExt(type)) return undefined;
  const name = basename(await realpath(`/sys/dev/block/${device}`));
  const count = Number(await readFile(`/sys/fs/ext4/${name}/errors_count`, "utf8"));
  return count > 0
    ? "the file system has errors; stop all its pods, and it is checked at the next writable mount"
    : undefined;
}
