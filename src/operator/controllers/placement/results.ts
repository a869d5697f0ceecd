import type { ConditionResult } from "../../../kube/model/conditions.ts";
import type { RenderProblem } from "../../../render/rendered.ts";
import { perTerm } from "../../manager/context.ts";

export type PlacementResult = {
  selected: ConditionResult;
  /** Whether the node is to have a LinstorSatellite. */
  wanted: boolean;
  /** The node has one of the cluster's satellites, although it is gone or no longer qualifies. */
  unwanted?: boolean;
  /** Why its LinstorSatellite could not be written. */
  held?: ConditionResult | undefined;
  problems: RenderProblem[];
};

/** By node. A node that is missing has not been reconciled yet. */
export const placementResults = perTerm(() => new Map<string, PlacementResult>());
