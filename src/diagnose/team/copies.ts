/** What a team is told of each claim's snapshots and backups. */
import type { ClusterState } from "../../cluster/state.ts";
import { groupBy } from "../../runtime/model/group.ts";
import { listCopies } from "../protection.ts";

export type ClaimCopies = {
  /** The newest first. Absent if they were not seen. */
  snapshots?: { name: string; ready: boolean; createdAt: string }[] | undefined;
  /** Null if there is none, and absent if backups were not seen or are not installed. `at` is when its snapshot was taken. */
  lastBackup?: { name: string; at: string } | null | undefined;
};

/** By `NAMESPACE/NAME` of the claim. */
export function copiesByClaim(state: ClusterState): (claim: string) => ClaimCopies {
  const all = groupBy(listCopies(state), ({ claim }) => claim);
  const hasBackups = state.volumeBackups !== undefined && !state.absent.includes("volumeBackups");
  return (claim) => {
    const own = all.get(claim) ?? [];
    const snapshots = own
      .filter(({ kind }) => kind === "snapshot")
      .map(({ name, state, at }) => ({ name, ready: state === "Ready", createdAt: at }));
    const last = own.find(({ kind, state }) => kind === "backup" && state === "Ready");
    return {
      snapshots: state.snapshots && snapshots,
      lastBackup: hasBackups ? (last ? { name: last.name, at: last.at } : null) : undefined,
    };
  };
}
