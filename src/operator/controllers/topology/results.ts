import type { ConditionResult } from "../../../kube/model/conditions.ts";
import { perTerm } from "../../manager/context.ts";

/** By node, what is wrong with its CSI plugin. A node with no problem is absent. */
export const topologyProblems = perTerm(() => new Map<string, ConditionResult>());
