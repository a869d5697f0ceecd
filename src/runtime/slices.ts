// Work on every volume of a large cluster takes a tenth of a second or more, for which webhooks and leases must not wait.
import { setImmediate } from "node:timers/promises";

/** What is made of so few is garbage before V8 would move it to the old generation. */
export const SLICE_LENGTH = 100;

let lastPause: Promise<void> = Promise.resolve();

/** Lets the event loop turn. Those who pause together go on in different turns, or their work would add up. */
export function pause(): Promise<void> {
  lastPause = lastPause.then(() => setImmediate());
  return lastPause;
}

/** Collects what a generator makes, with a pause after each slice. */
export async function inSlices<T>(items: Iterable<T>): Promise<T[]> {
  const all: T[] = [];
  for (const item of items) if (all.push(item) % SLICE_LENGTH === 0) await pause();
  return all;
}
