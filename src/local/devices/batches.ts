import type { Clock } from "../../runtime/clock.ts";

export type Ledger = {
  /** Reads the store into the account that jobs go by. Never rejects. */
  read(): Promise<void>;
  /** Completes what the jobs of a batch began. It runs beside the closing reading, to save time. Never rejects. */
  settle(): Promise<void>;
  /** Shows the last reading, which is up to date, to the outside. */
  publish(): void;
};

type Job = { work(): Promise<unknown>; resolve(value: unknown): void; reject(error: unknown): void };

/** Bounds how long the first of many jobs waits for its answer. */
const BATCH_SIZE = 16;
const BATCH_MS = 1_000;
/** An older account is read again before it allows anything. It never refuses without being read again. */
const FRESH_MS = 5_000;

/**
 * Runs jobs one at a time, as LVM's lock on a group would anyway. A reading costs as much as a change, so jobs keep
 * the account between them, and one reading closes each batch. Jobs must be safe to run twice.
 */
export class Batches {
  readonly #ledger: Ledger;
  readonly #clock: Clock;
  readonly #signal: AbortSignal;
  readonly #jobs: Job[] = [];
  readonly #readers: (() => void)[] = [];
  #running = false;
  #readAt = Number.NEGATIVE_INFINITY;

  constructor(ledger: Ledger, clock: Clock, signal: AbortSignal) {
    this.#ledger = ledger;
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
      await Promise.all([this.#ledger.settle(), this.#ledger.read()]);
      this.#readAt = this.#clock.now();
      this.#ledger.publish();
      for (const answer of answers) answer();
    }
    this.#running = false;
  }

  async #batch(): Promise<(() => void)[]> {
    const answers: (() => void)[] = [];
    const start = this.#clock.now();
    let isFresh = this.#jobs.length > 0 && start - this.#readAt > FRESH_MS;
    if (isFresh) await this.#ledger.read();
    do {
      const job = this.#jobs.shift();
      if (!job) break;
      try {
        this.#signal.throwIfAborted();
        const value = await job.work().catch(async (error: unknown) => {
          if (isFresh) throw error;
          isFresh = true;
          await this.#ledger.read();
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
