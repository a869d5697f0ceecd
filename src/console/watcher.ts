/** Reads the cluster at the pace of `zea status --watch`, and only while a page is open. */
import { restAfter } from "../diagnose/status/pace.ts";
import { type Clock, sleep } from "../runtime/clock.ts";
import { messageOf } from "../runtime/errors.ts";

/** A reading is stale once the next one is this late, on top of twice the time that the last one took. */
const GRACE_MS = 5_000;

export type Freshness = {
  /** Counts the readings that have succeeded. */
  serial: number;
  readAt?: string | undefined;
  stale: boolean;
  /** Why the last attempt has failed. */
  error?: string | undefined;
};

type Options<T> = {
  read(): Promise<T>;
  onRead(current: T, previous: T | undefined): void;
  intervalMs: number;
  clock: Clock;
};

export class Watcher<T> {
  latest: T | undefined;
  readonly #options: Options<T>;
  #freshness: Omit<Freshness, "stale"> = { serial: 0 };
  #staleAt = Number.POSITIVE_INFINITY;
  #isBusy = false;
  #rest = new AbortController();

  constructor(options: Options<T>) {
    this.#options = options;
  }

  /** Starts a reading, unless one is under way or the rest after the last is not over. It does not wait. */
  ask(): Freshness {
    if (!this.#isBusy) void this.#readAndRest();
    const stale = this.#freshness.error !== undefined || this.#options.clock.now() > this.#staleAt;
    return { ...this.#freshness, stale };
  }

  /** Cuts the rest short, as after an action whose effect the user waits for. */
  hurry(): void {
    this.#rest.abort();
  }

  async #readAndRest(): Promise<void> {
    const { read, onRead, intervalMs, clock } = this.#options;
    const started = clock.now();
    this.#isBusy = true;
    this.#rest = new AbortController();
    try {
      const current = await read();
      onRead(current, this.latest);
      this.latest = current;
      this.#freshness = { serial: this.#freshness.serial + 1, readAt: clock.date().toISOString() };
      const tookMs = clock.now() - started;
      this.#staleAt = clock.now() + restAfter(tookMs, intervalMs) + 2 * tookMs + GRACE_MS;
    } catch (error) {
      this.#freshness.error = messageOf(error);
    }
    await sleep(clock, restAfter(clock.now() - started, intervalMs), this.#rest.signal);
    this.#isBusy = false;
  }
}
