import { hasStatus } from "../../../kube/errors.ts";
import { sleep, systemClock } from "../../../runtime/clock.ts";
import { messageOf } from "../../../runtime/errors.ts";

const POLL_MS = 400;

/** A failure that a retry would not fix. */
export class Failure extends Error {}

/** Aborts after `ms`, or with `outer`. `AbortSignal.timeout` within `AbortSignal.any` can be collected and never fire. */
export function withTimeout(ms: number, outer?: AbortSignal): AbortSignal {
  const limit = new AbortController();
  setTimeout(() => limit.abort(new Error(`no answer in ${ms / 1000} s`)), ms).unref();
  return outer ? AbortSignal.any([outer, limit.signal]) : limit.signal;
}

/**
 * Asks until `check` gives something. An API server that is away for a moment fails no trial, so other errors only go
 * to `onError`. Throws once `signal` aborts.
 */
export async function poll<T>(
  check: () => Promise<T | undefined | false>,
  signal: AbortSignal,
  onError?: (message: string | undefined) => void,
): Promise<T> {
  for (; ; await sleep(systemClock, POLL_MS, signal)) {
    signal.throwIfAborted();
    try {
      const found = await check();
      onError?.(undefined);
      if (found) return found;
    } catch (error) {
      if (signal.aborted || error instanceof Failure || hasStatus(error, 400, 401, 403, 422)) throw error;
      onError?.(messageOf(error));
    }
  }
}
