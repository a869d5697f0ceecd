import { setTimeout as sleep } from "node:timers/promises";

export const pause = (ms: number, signal?: AbortSignal) => sleep(ms, undefined, { signal }).catch(() => {});

/** Tries until it works, as a kubelet does. Rejects only when `signal` aborts. */
export async function persist<T>(work: () => Promise<T>, signal?: AbortSignal, onError = console.error): Promise<T> {
  for (let delayMs = 500; ; delayMs = Math.min(2 * delayMs, 4_000)) {
    signal?.throwIfAborted();
    try {
      return await work();
    } catch (error) {
      if (!signal?.aborted) onError(`${new Date().toISOString()} ${error.message}`);
    }
    await pause(delayMs, signal);
  }
}

/** Gives a function that has `work` run soon, and once more if it is called meanwhile. */
export function coalesce(work: () => Promise<unknown>) {
  let last: Promise<unknown> = Promise.resolve();
  let waiting = false;
  return () => {
    if (waiting) return last;
    waiting = true;
    last = last.then(() => {
      waiting = false;
      return persist(work);
    });
    return last;
  };
}
