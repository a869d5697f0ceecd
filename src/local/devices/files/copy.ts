/** Copies a volume's file as it was at one moment, even while it is in use. */

import { constants } from "node:fs";
import { copyFile, mkdir, open, realpath, rm, rmdir, stat, writeFile } from "node:fs/promises";
import { basename, dirname, join } from "node:path";
import { Status } from "../../../csi/status.ts";
import { type Clock, sleep } from "../../../runtime/clock.ts";
import { messageOf } from "../../../runtime/errors.ts";
import { StorageError } from "../../errors.ts";
import type { FreezeLimit } from "./freeze-limit.ts";
import { isHeld, loopsOf, type Tool, usesOf } from "./loop.ts";

export type Copying = { tool: Tool; clock: Clock; signal: AbortSignal };

/** Beside a file while its file system may be frozen, so that the next process thaws it if this one is killed. */
export const FROZEN = ".frozen";
/** Longer than the tick of the clock that stamps files. */
const STAMP_MS = 20;

export async function flush(path: string): Promise<void> {
  const handle = await open(path, "r");
  await handle.sync().finally(() => handle.close());
}

export async function copyVolume(source: string, target: string, limit: FreezeLimit, context: Copying): Promise<void> {
  const { tool } = context;
  const [device] = await loopsOf(source, tool);
  const [mountPoint] = device ? (await usesOf(device)).mountPoints : [];
  if (!mountPoint) {
    if (device) await flush(device);
    return copy(source, target, false, context);
  }
  limit.check(source);
  // Held open, it cannot be unmounted while frozen, which would leave nothing to thaw it by.
  const held = await open(mountPoint, "r");
  try {
    // It may have been unmounted just now, and then this would freeze the node's own file system.
    const isOurs = device !== undefined && (await usesOf(device)).mountPoints.includes(mountPoint);
    await writeFile(source + FROZEN, "");
    // A failure is fine: a backup hook may have frozen it already, and then the thaw is the hook's too.
    const frozen = isOurs && (await succeeds(tool("fsfreeze", ["--freeze", mountPoint])));
    let wasThawed = false;
    try {
      if (frozen) await limit.within(source, (signal) => copy(source, target, true, { ...context, signal }));
      else await copy(source, target, false, context);
    } finally {
      wasThawed = frozen && !(await thaw(mountPoint, tool));
      await rm(source + FROZEN);
    }
    if (wasThawed) throw new StorageError(Status.aborted, "something thawed the source while it was copied; try again");
  } finally {
    await held.close();
  }
}

async function copy(source: string, target: string, frozen: boolean, { tool, clock, signal }: Copying): Promise<void> {
  // A reflink is atomic.
  if (await succeeds(copyFile(source, target, constants.COPYFILE_FICLONE_FORCE))) return;
  const stamp = async (): Promise<bigint> => (await stat(source, { bigint: true })).mtimeNs;
  const before = await stamp();
  if (!frozen) await sleep(clock, STAMP_MS);
  await tool("cp", ["--sparse=always", "--no-target-directory", "--", source, target], signal);
  if (frozen || before === (await stamp())) return;
  const remedy = "stop its writer, or keep the class's directory on XFS or btrfs, where a copy is instant";
  throw new StorageError(Status.aborted, `the source was written to while it was copied; ${remedy}`);
}

function succeeds(work: Promise<unknown>): Promise<boolean> {
  return work.then(
    () => true,
    () => false,
  );
}

/** False if it was not frozen. */
async function thaw(mountPoint: string, tool: Tool): Promise<boolean> {
  try {
    await tool("fsfreeze", ["--unfreeze", mountPoint]);
    return true;
  } catch (error) {
    if (messageOf(error).includes("Invalid argument")) return false;
    throw error;
  }
}

/** Thaws what an interrupted copy of `file` left frozen. The mark stays if that fails. */
export async function thawAfterCrash(file: string, tool: Tool): Promise<void> {
  const [device] = await loopsOf(file, tool);
  if (device && (await isHeld(device))) {
    // Unmounted while frozen, it lives on and keeps its device busy, and only a mount gives a handle to thaw it by.
    const aside = join(await realpath(dirname(file)), `${basename(file)}.thawing`);
    const { mountPoints } = await usesOf(device);
    if (mountPoints.length === 0) {
      await mkdir(aside, { recursive: true, mode: 0o700 });
      await tool("mount", ["--", device, aside]);
      mountPoints.push(aside);
    }
    await thaw(mountPoints[0] ?? aside, tool);
    if (mountPoints.includes(aside)) await tool("umount", ["--", aside]);
  }
  await rmdir(`${file}.thawing`).catch(() => {});
  await rm(file + FROZEN, { force: true });
}
