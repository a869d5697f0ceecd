import type { Clock } from "../../runtime/clock.ts";

export type StoreCache = {
  /** Reads the store's state into the cache that jobs use. Never rejects. */
  read(): Promise<void>;
  /**
   * Finishes what the jobs of a batch began. To save time, it runs in parallel with the read that ends the batch. Never
   * rejects.
   */
  settle(): Promise<void>;
  /** Makes the last read visible to callers of `status`. */
  publish(): void;
};

type Job = { work(): Promise<unknown>; resolve(value: unknown): void; reject(error: unknown): void };

/** Bounds how long the first of many jobs waits for its answer. */
const BATCH_SIZE = 16;
const BATCH_MS = 1_000;
/** A cache older than this is refreshed before a batch. A job that fails on cached state is retried after a refresh. */
const FRESH_MS = 5_000;

/**
 * Runs jobs one at a time, as LVM's lock on a volume group would anyway. Reading LVM's state costs as much as changing
 * it, so jobs update a cache, and the state is read once after each batch. Jobs must be safe to run twice.
 */
export class Batches {
  readonly #cache: StoreCache;
  readonly #clock: Clock;
  readonly #signal: AbortSignal;
  readonly #jobs: Job[] = [];
  readonly #readers: (() => void)[] = [];
  #running = false;
  #readAt = Number.NEGATIVE_INFINITY;

  constructor(cache: StoreCache, clock: Clock, signal: AbortSignal) {
    this.#cache = cache;
    this.#clock = clock;
    this.#signal = signal;
  }

  run<T>(work: () => Promise<T>): Promise<T> {
    return new Promise<T>((resolve, reject) => {
      this.#jobs.push({ work, resolve, reject });
      void this.#drain();
    });
  }

  /** Resolves after a reading that began after this call. */
  read(): Promise<void> {
    return new Promise((resolve) => {
      this.#readers.push(resolve);
      void this.#drain();
    });
  }

  async #drain(): Promise<void> {
    if (this.#running) return;
    this.#running = true;
    while (this.#jobs.length + this.#readers.length > 0) {
      const answers = await this.#batch();
      answers.push(...this.#readers.splice(0));
      await Promise.all([this.#cache.settle(), this.#cache.read()]);
      this.#readAt = this.#clock.now();
      this.#cache.publish();
      for (const answer of answers) answer();
    }
    this.#running = false;
  }

  async #batch(): Promise<(() => void)[]> {
    const answers: (() => void)[] = [];
    const start = this.#clock.now();
    let isFresh = this.#jobs.length > 0 && start - this.#readAt > FRESH_MS;
    if (isFresh) await this.#cache.read();
    do {
      const job = this.#jobs.shift();
      if (!job) break;
      try {
        this.#signal.throwIfAborted();
        const value = await job.work().catch(async (error: unknown) => {
          if (isFresh) throw error;
          isFresh = true;
          await this.#cache.read();
          return job.work();
        });
        answers.push(() => job.resolve(value));
      } catch (error) {
        answers.push(() => job.reject(error));
      }
    } while (answers.length < BATCH_SIZE && this.#clock.now() - start < BATCH_MS);
    return answers;
  }
}
