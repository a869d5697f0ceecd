import { setTimeout as sleep } from "node:timers/promises";

export type UntilOptions = {
  /** Completes "Timed out waiting for ...". The condition's source text unless given. */
  what?: string;
  timeoutMs?: number;
  intervalMs?: number;
  signal?: AbortSignal | undefined;
};

type Truthy<T> = Exclude<T, false | null | undefined | 0 | "">;

/** Polls until `condition` gives something truthy, and returns that. A condition that throws counts as not yet. */
export async function until<T>(condition: () => T | Promise<T>, options: UntilOptions = {}): Promise<Truthy<T>> {
  const { what = String(condition), timeoutMs = 90_000, intervalMs, signal } = options;
  const start = performance.now();
  const deadline = start + timeoutMs;
  for (;;) {
    signal?.throwIfAborted();
    let cause: unknown;
    try {
      const value = await condition();
      if (value) return value as Truthy<T>;
    } catch (error) {
      cause = error;
    }
    if (performance.now() > deadline) {
      throw new Error(`Timed out waiting for ${what}${cause instanceof Error ? `: ${cause.message}` : ""}`, { cause });
    }
    // Asking often through a long wait would take the processor from what is being waited for.
    await sleep(intervalMs ?? Math.min(50 + (performance.now() - start) / 10, 500));
  }
}

export async function untilProgramReady(
  name: string,
  { healthUrl, crashed }: { healthUrl: string; crashed: AbortSignal },
  signal: AbortSignal,
): Promise<void> {
  const isReady = async (): Promise<boolean> => {
    const response = await fetch(`${healthUrl}/readyz`, { signal: AbortSignal.timeout(5_000) });
    const reason = await response.text();
    if (!response.ok) throw new Error(reason);
    return true;
  };
  await until(isReady, { what: `${name} to be ready`, signal: AbortSignal.any([crashed, signal]) });
}
