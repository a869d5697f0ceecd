/** Copies a volume's file as it was at one moment, even while it is in use. */

import { constants } from "node:fs";
import { copyFile, open, stat } from "node:fs/promises";
import { Status } from "../../../csi/status.ts";
import { type Clock, sleep } from "../../../runtime/clock.ts";
import type { Logger } from "../../../runtime/log.ts";
import { StorageError } from "../../errors.ts";
import { whileFrozen } from "./freeze.ts";
import type { FreezeLimit } from "./freeze-limit.ts";
import { loopsOf, type Tool, usesOf } from "./loop.ts";

export type Copying = { tool: Tool; clock: Clock; signal: AbortSignal; environment: NodeJS.ProcessEnv; log: Logger };

/** Longer than the resolution of file modification times. */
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
  // Holding it open prevents an unmount while it is frozen, after which there would be no mount point to thaw.
  const held = await open(mountPoint, "r");
  try {
    // It may have been unmounted just now, and then this would freeze the node's own file system.
    const isOurs = device !== undefined && (await usesOf(device)).mountPoints.includes(mountPoint);
    const work = (isFrozen: boolean): Promise<void> =>
      isFrozen
        ? limit.within(source, (signal) => copy(source, target, true, { ...context, signal }))
        : copy(source, target, false, context);
    if (!isOurs) return await work(false);
    if (!(await whileFrozen(source, mountPoint, work, context))) {
      throw new StorageError(Status.aborted, "something thawed the source while it was copied; try again");
    }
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
