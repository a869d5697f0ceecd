/** What one end of a move works with. A job lasts for one round, and is aborted when the move wants something else. */
import { readFile } from "node:fs/promises";
import type { LimitFunction } from "p-limit";
import type { MoveRecord, MoveReport } from "../../../api/local-move.ts";
import type { LogicalVolume } from "../../../api/logical-volume.ts";
import type { Logger } from "../../../runtime/log.ts";
import type { VolumeManager } from "../../devices/manager.ts";
import { deviceBytes, deviceNumber } from "../../mount-table.ts";
import type { Identity, Port } from "./link.ts";
import type { Tracing } from "./write-log.ts";

export type Job = {
  copy: LogicalVolume;
  record: MoveRecord;
  /** The two ends' reports, as they are now. */
  own(): MoveReport;
  peer(): MoveReport;
  /** Adds to this end's report. It tries until the write is known to have landed. */
  report(changes: MoveReport): Promise<void>;
  /** Waits for that long, or until the move changes. */
  pause(ms: number): Promise<void>;
  identity(): Promise<Identity>;
  manager: VolumeManager;
  tracing: Tracing;
  /** Limits how many volumes this node reads in full at once. */
  inSlot: LimitFunction;
  /** Undefined if this node cannot be reached. */
  listener: { host: string; port: Port } | undefined;
  log: Logger;
  signal: AbortSignal;
};

export type BlockDevice = { path: string; number: string; bytes: number; sectorBytes: number };

export async function blockDeviceOf({ manager }: Job, id: string): Promise<BlockDevice> {
  if (!(await manager.find(id))) throw new Error(`volume ${id} is in none of the node's device classes`);
  const path = await manager.device(id);
  const number = await deviceNumber(path);
  if (!number) throw new Error(`${path} is not a block device; mount the node's /dev`);
  const sectorBytes = Number(await readFile(`/sys/dev/block/${number}/queue/logical_block_size`, "utf8"));
  return { path, number, bytes: await deviceBytes(number), sectorBytes };
}

/**
 * Does `work` once it has a slot, which can take hours behind other volumes. So a job that is aborted leaves the queue at
 * once, and one whose pods may be down already does not join it.
 */
export function inItsTurn<T>(job: Job, work: () => Promise<T>): Promise<T> {
  const { signal } = job;
  const arePodsWaiting = job.own().fenced && !job.peer().sealed;
  return new Promise((resolve, reject) => {
    signal.throwIfAborted();
    const leave = (): void => reject(signal.reason);
    const begin = async (): Promise<T> => {
      signal.removeEventListener("abort", leave);
      signal.throwIfAborted();
      return work();
    };
    signal.addEventListener("abort", leave);
    (arePodsWaiting ? begin() : job.inSlot(begin)).then(resolve, reject);
  });
}
