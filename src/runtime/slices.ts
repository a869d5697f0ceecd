// Work on every volume of a large cluster takes a tenth of a second or more, for which webhooks and leases must not wait.
import { setImmediate } from "node:timers/promises";

export const SLICE_LENGTH = 500;

/** Lets the event loop turn. */
export const pause = (): Promise<void> => setImmediate();

/** `map`, with a pause after each slice. */
export async function mapInSlices<T, R>(items: Iterable<T>, change: (item: T) => R): Promise<R[]> {
  const results: R[] = [];
  for (const item of items) if (results.push(change(item)) % SLICE_LENGTH === 0) await pause();
  return results;
}
