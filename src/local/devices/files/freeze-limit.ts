import { Status } from "../../../csi/status.ts";
import type { Clock } from "../../../runtime/clock.ts";
import { StorageError } from "../../errors.ts";

/** A failed copy is asked for again within seconds, which would keep its source frozen nearly all the time. */
const REST_MS = 3_600_000;

/** Bounds how long copies make the writers of their source wait. */
export class FreezeLimit {
  readonly #seconds: number;
  readonly #clock: Clock;
  readonly #signal: AbortSignal;
  /** By file. */
  readonly #restsUntil = new Map<string, number>();

  constructor(seconds: number, clock: Clock, signal: AbortSignal) {
    this.#seconds = seconds;
    this.#clock = clock;
    this.#signal = signal;
  }

  /** Throws if a copy of this file ran out of time lately. */
  check(file: string): void {
    if (this.#clock.now() < (this.#restsUntil.get(file) ?? Number.NEGATIVE_INFINITY)) throw this.#tooSlow();
    this.#restsUntil.delete(file);
  }

  async within(file: string, copy: (signal: AbortSignal) => Promise<void>): Promise<void> {
    const late = new AbortController();
    const cancel = this.#clock.after(this.#seconds * 1000, () => late.abort());
    try {
      await copy(AbortSignal.any([this.#signal, late.signal]));
    } catch (error) {
      if (!late.signal.aborted) throw error;
      this.#restsUntil.set(file, this.#clock.now() + REST_MS);
      throw this.#tooSlow();
    } finally {
      cancel();
    }
  }

  #tooSlow(): StorageError {
    const cause = `the mounted source could not be copied within the ${this.#seconds} s that it may be frozen`;
    const remedy =
      "stop its pod, raise file.freeze-seconds in lvmd.yaml, or keep the class's directory on XFS or btrfs";
    return new StorageError(Status.failedPrecondition, `${cause}; ${remedy}`);
  }
}
