import { LIMITS, type Size } from "../api/limits.ts";
import { PatchFailure } from "./failure.ts";

const CHARACTERS_PER_STEP = 16;

/** What one list of patches may still cost. It is counted and not timed, so every machine comes to the same verdict. */
export class Effort {
  #left: number = LIMITS.patchSteps;

  /** Throws PatchFailure once there is nothing left. */
  spend(steps: number): void {
    this.#left -= steps;
    if (this.#left >= 0) return;
    throw new PatchFailure(
      `the patches up to this one take more than ${LIMITS.patchSteps} steps; make them smaller, or narrow their targets`,
    );
  }

  spendOn({ values, characters }: Size): void {
    this.spend(values + characters / CHARACTERS_PER_STEP);
  }
}
