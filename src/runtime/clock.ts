export type Clock = {
  /** Milliseconds on a clock that never jumps. Only differences mean anything. */
  now(): number;
  date(): Date;
  /** Calls `action` later; the result cancels that. */
  after(ms: number, action: () => void): () => void;
};

const LONGEST_TIMER_MS = 2 ** 31 - 1;

export const systemClock: Clock = {
  now: () => performance.now(),
  date: () => new Date(),
  after(ms, action) {
    // Node fires a longer timer at once. Firing early is the lesser evil: callers look at the time again.
    const timer = setTimeout(action, Math.min(Math.max(ms, 0), LONGEST_TIMER_MS));
    return () => clearTimeout(timer);
  },
};

/** Resolves after `ms`, or as soon as `signal` aborts. */
export function sleep(clock: Clock, ms: number, signal?: AbortSignal): Promise<void> {
  if (signal?.aborted) return Promise.resolve();
  return new Promise((resolve) => {
    const finish = (): void => {
      cancel();
      signal?.removeEventListener("abort", finish);
      resolve();
    };
    const cancel = clock.after(ms, finish);
    signal?.addEventListener("abort", finish);
  });
}

/** Doubles with each failure up to `maxMs`, less up to a quarter, so that many retries do not arrive together. */
export function backoffMs(failures: number, firstMs: number, maxMs: number): number {
  return Math.min(firstMs * 2 ** Math.max(failures - 1, 0), maxMs) * (1 - Math.random() / 4);
}
