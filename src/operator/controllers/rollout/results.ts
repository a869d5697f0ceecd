import { perTerm } from "../../manager/context.ts";

export type RolloutResult = {
  /** What the next wave waits for. */
  waitsFor?: string | undefined;
  /** The nodes of the wave that are not back yet and still have time. Undefined until the first pass. */
  restarting?: string[];
};

export const rolloutResult = perTerm((): RolloutResult => ({}));
