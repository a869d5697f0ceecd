import type { PlacedVolume } from "../../../decide/repair/volumes.ts";
import { perTerm } from "../../manager/context.ts";
import { Listeners } from "../../manager/listeners.ts";

export const repairResult = perTerm(() => ({
  /** Gets each reading of all volumes, with their quorum settings. */
  placed: new Listeners<[ReadonlyMap<string, PlacedVolume>]>(),
}));
