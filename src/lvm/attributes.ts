/** Reads `lv_attr`, whose ten letters are described in lvs(8). It is all that an lvmd tells of a volume's state. */

export const isThin = (attr: string): boolean => attr[0] === "V";
export const isThinPool = (attr: string): boolean => attr[0] === "t";
/** Linear, striped, RAID, mirrored, cached or VDO; not a pool, a part of one, or a classic snapshot. */
export const isThick = (attr: string): boolean => /^[-rRmMoOCvgc]/.test(attr) && attr[6] !== "t";
export const hasClassicSnapshots = (attr: string): boolean => /^[oO]/.test(attr) && attr[6] !== "t";
export const isReadOnly = (attr: string): boolean => attr[1] === "r";
export const isInactive = (attr: string): boolean => attr[4] === "-";
export const isOpen = (attr: string): boolean => attr[5] === "o";
/** Of a thin pool or volume. Without it, a small write makes the rest of a chunk show what the disk held before. */
export const zeroesNewChunks = (attr: string): boolean => attr[7] === "z";
/** A VDO volume reads as zeros wherever it has not been written. */
export const isVdo = (attr: string): boolean => attr[0] === "v";
export const skipsActivation = (attr: string): boolean => attr[9] === "k";

const NEEDS_CHECK = "its metadata needs a check; deactivate it and run lvconvert --repair";
const STATES: Record<string, string> = {
  s: "it is suspended; see dmsetup info",
  d: "its device has no table; run lvchange --refresh",
  i: "its device has an inactive table; run lvchange --refresh",
  c: NEEDS_CHECK,
  C: NEEDS_CHECK,
};
const HEALTH: Record<string, string> = {
  p: "a disk that holds part of it is missing; bring the disk back or, for RAID, run lvconvert --repair",
  r: "a RAID leg has failed; run lvchange --refresh, or replace the disk",
  m: "its RAID legs differ; run lvchange --syncaction repair",
  F: "it has failed; see the kernel's log",
  D: "it is out of data space; extend it with lvextend, or delete volumes",
  M: "its metadata is read-only; extend that with lvextend --poolmetadatasize, or repair it",
  E: "its write cache reports an error; see the kernel's log",
};

/** What is wrong with a volume or pool, with the remedy. */
export function ailmentOf(attr: string): string | undefined {
  return HEALTH[attr[8] ?? ""] ?? STATES[attr[4] ?? ""];
}
