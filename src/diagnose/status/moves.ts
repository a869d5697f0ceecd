/** What the local controller reports of the moves of local volumes. */
import { MOVING } from "../../api/local-move.ts";
import type { ClusterState } from "../../cluster/state.ts";
import { conditionOf } from "../../kube/model/conditions.ts";
import { MOVE_TROUBLES } from "../../reasons/moves.ts";
import { groupBy } from "../../runtime/model/group.ts";
import type { Problem } from "./problem.ts";

type Observed = ClusterState<"claims" | "logicalVolumes">;

/** Those under way, and those that ended with two volumes which are both still there. */
export function movesIn({
  claims = [],
  logicalVolumes,
}: Observed): { name: string; reason: string; message: string }[] {
  const volumes = groupBy(logicalVolumes, ({ spec }) => spec.name);
  return claims.flatMap((claim) => {
    const { status, reason = "", message = "" } = conditionOf(claim, MOVING) ?? {};
    const hasTwo = reason === "BothVolumesKept" && (volumes.get(claim.spec?.volumeName ?? "")?.length ?? 0) > 1;
    const name = `${claim.metadata.namespace}/${claim.metadata.name}`;
    return status === "True" || hasTwo ? [{ name, reason, message }] : [];
  });
}

export function moveProblems(observed: Observed): Problem[] {
  return movesIn(observed)
    .filter(({ reason }) => MOVE_TROUBLES.includes(reason))
    .map((move) => ({
      severity: move.reason === "BothVolumesKept" ? "error" : "warning",
      kind: "claim",
      ...move,
      // The scheduler's words can push the remedy off the screen, and this prints it in full.
      command: move.reason === "PodNotScheduled" ? `zea volumes move ${move.name}` : undefined,
    }));
}

export function moveActivities(observed: Observed): { kind: "Volume"; message: string }[] {
  return movesIn(observed)
    .filter(({ reason }) => !MOVE_TROUBLES.includes(reason))
    .map(({ name, message }) => ({ kind: "Volume", message: `${name}: ${message}` }));
}
