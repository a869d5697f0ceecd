/** What the operator reports of repairs and moves. */
import type { LinstorCluster } from "../../api/cluster.ts";
import { isUnderWay } from "../../decide/repair/plan.ts";
import { counted } from "../../runtime/model/words.ts";
import type { Problem } from "./problem.ts";

/** Those that cannot go on. */
export function repairProblems({ status }: LinstorCluster): Problem[] {
  return (status?.repair?.volumes ?? [])
    .filter(({ reason }) => !isUnderWay(reason) && reason !== "TooFewVoters")
    .map(({ name, claim = name, reason, message }) => ({
      severity: "warning",
      kind: "volume",
      name: claim,
      reason,
      message,
    }));
}

export function repairActivities({ status }: LinstorCluster): { kind: "Repair"; message: string }[] {
  const [first, ...rest] = (status?.repair?.volumes ?? []).filter(({ reason }) => isUnderWay(reason));
  const more = rest.length > 0 ? ` (and ${counted(rest.length, "more volume")})` : "";
  return first ? [{ kind: "Repair", message: `${first.claim ?? first.name}${more}: ${first.message}` }] : [];
}
