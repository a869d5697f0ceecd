/** Which disks have the newest data. It goes by the generations, as DRBD's handshake will, and never by a clock. */
import type { Superblock } from "../../drbd/model/superblock.ts";

type Lineage = Pick<Superblock, "current" | "bitmaps" | "history">;

/** Whether `a` has all that `b` has. Two that each claim to stem from the other settle nothing. */
function covers(a: Lineage, b: Lineage): boolean {
  if (b.current === undefined || a.current === b.current) return true;
  if (a.current === undefined) return false;
  for (const older of ["bitmaps", "history"] as const) {
    const [isAfter, isBefore] = [a[older].includes(b.current), b[older].includes(a.current)];
    if (isAfter || isBefore) return !isBefore;
  }
  return false;
}

/** None if the disks have gone separate ways. */
export function newestOf<T extends { superblock: Lineage }>(disks: readonly T[]): T[] {
  return disks.filter((one) => disks.every((other) => covers(one.superblock, other.superblock)));
}
