/** Pure: how the file classes on one file system divide it, and how much of it their files really hold. */

export type ClassUsage = {
  /** The class's `size-gb`. */
  limitBytes: number;
  /** The sizes of its volumes. */
  promisedBytes: number;
};

/**
 * What the volumes of each class may add up to. The shares are equal, except that none is above its class's limit or
 * below what it has promised already. So a volume made within one share changes no other.
 */
export function sharesOf(capacityBytes: number, classes: readonly ClassUsage[]): number[] {
  const at = (level: number): number[] =>
    classes.map(({ limitBytes, promisedBytes }) => Math.max(Math.min(level, limitBytes), promisedBytes));
  let [fits, tooHigh] = [0, Math.min(capacityBytes + 1, Number.MAX_SAFE_INTEGER)];
  while (tooHigh - fits > 1) {
    const level = fits + Math.floor((tooHigh - fits) / 2);
    if (at(level).reduce((sum, share) => sum + share, 0) <= capacityBytes) fits = level;
    else tooHigh = level;
  }
  return at(fits);
}

/** How much more the ranges add up to than they cover. Range `n` is from `starts[n]` up to `ends[n]`. */
export function overlapOf(starts: readonly number[], ends: readonly number[]): number {
  // Pairing them anew, in order, leaves each point in as many ranges as before.
  const [from, to] = [Float64Array.from(starts).sort(), Float64Array.from(ends).sort()];
  return from.reduce((sum, start, index) => sum + Math.max((to[index - 1] ?? start) - start, 0), 0);
}
