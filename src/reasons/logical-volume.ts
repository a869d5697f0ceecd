/**
 * The reasons in a LogicalVolume's status. That status has TopoLVM's fields, with none for a reason, so a fixed marker
 * in the message stands for each. The markers are stored data: do not reword them, and read them only through this file.
 */
import { bytesOf, type LogicalVolume } from "../api/logical-volume.ts";

export type Action = "create" | "find" | "grow" | "remove";

export const MAY_BE_RESTORED = "this may be a restored object";
export const ERASING = "erasing what the disk held before";

/** A failure's message starts with this, so that no reader takes an earlier failure for the answer to its request. */
export function failurePrefix(action: Action, { spec }: LogicalVolume): string {
  const what = action === "grow" ? `grow the volume to ${bytesOf(spec.size)} bytes` : `${action} the volume`;
  return `node ${spec.nodeName} cannot ${what}: `;
}

export function hasFailedTo(action: Action, volume: LogicalVolume): boolean {
  return volume.status?.message?.startsWith(failurePrefix(action, volume)) ?? false;
}

export const mayBeRestored = ({ status }: LogicalVolume): boolean =>
  status?.message?.includes(MAY_BE_RESTORED) ?? false;

export const saysErasing = (message: string | undefined): message is string => message?.includes(ERASING) ?? false;
