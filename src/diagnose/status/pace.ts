/** How often `zea status --watch` and the console read the cluster. */

export const INTERVAL_MS = 5_000;

/** A watch rests four times as long as it took to read, so a large or struggling cluster is asked less often. */
export function restAfter(readMs: number, intervalMs: number): number {
  return Math.max(intervalMs, Math.min(4 * readMs, 60_000));
}
