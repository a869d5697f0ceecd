/** Writes zeros over space before a raw block volume gets it. */

import { Status } from "../../csi/status.ts";
import { ERASING } from "../../reasons/logical-volume.ts";
import type { Clock } from "../../runtime/clock.ts";
import { StorageError } from "../errors.ts";
import { flush } from "./files/copy.ts";
import { isHeld, type Tool } from "./files/loop.ts";

/** The kernel cannot be interrupted within one request, and a slow disk takes a few seconds for this much. */
const REQUEST_BYTES = 256 * 2 ** 20;
/** After this long the caller records the progress, and other work on the volume gets its turn. */
const STEP_MS = 5_000;
/** More would only take the disks from the volumes that are in use. */
const AT_ONCE = 2;
/** The pause between two calls for one volume, which lets other waiting volumes start. */
export const ERASE_PAUSE_MS = 500;

/** Not a failure: repeat the call, and it continues where this one stopped. */
export class StillErasing extends StorageError {
  constructor(message: string) {
    super(Status.aborted, message);
  }

  static at(doneBytes: number, totalBytes: number): StillErasing {
    return new StillErasing(`${ERASING}: ${Math.floor((100 * doneBytes) / totalBytes)}% done`);
  }
}

export class Eraser {
  readonly #tool: Tool;
  readonly #clock: Clock;
  readonly #signal: AbortSignal;
  #running = 0;

  constructor(tool: Tool, clock: Clock, signal: AbortSignal) {
    this.#tool = tool;
    this.#clock = clock;
    this.#signal = signal;
  }

  /** Erases for a few seconds, and gives the offset up to which the zeros would outlast a power cut. */
  async step(device: string, fromBytes: number, toBytes: number): Promise<number> {
    if (this.#running >= AT_ONCE) return fromBytes;
    this.#running++;
    try {
      // The blkdiscard of a killed process may still be at work. It must end before the volume gets any data.
      if (await isHeld(device)) return fromBytes;
      const start = this.#clock.now();
      let reached = fromBytes;
      while (reached < toBytes && this.#clock.now() - start < STEP_MS && !this.#signal.aborted) {
        const length = Math.min(REQUEST_BYTES, toBytes - reached);
        // The kernel uses the device's own command for zeroing, and writes zeros if there is none. A discard alone
        // is only a hint, after which a device may still return the old data.
        await this.#tool("blkdiscard", ["--zeroout", `--offset=${reached}`, `--length=${length}`, device]);
        reached += length;
      }
      await flush(device);
      return reached;
    } finally {
      this.#running--;
    }
  }
}
