import { bytesOf } from "../../api/logical-volume.ts";
import { SNAPSHOT_GROUP, SNAPSHOTS, type VolumeSnapshot } from "../../cluster/kinds.ts";
import { isGood } from "../../cluster/snapshots.ts";
import type { Named } from "../../kube/model/object.ts";
import type { PersistentVolumeClaim } from "../../kube/model/types.generated.ts";
import { claimRecordOn, recordOfClaim } from "../claim-record.ts";
import type { Candidate } from "./plan.ts";

/** A snapshot that no schedule made has no record, so its claim stands in while that exists. */
export function snapshotCandidates(
  snapshots: readonly VolumeSnapshot[],
  claims: readonly (Named & PersistentVolumeClaim)[],
): Candidate[] {
  const present = new Map(claims.map((claim) => [claim.metadata.name, claim]));
  return snapshots.map((snapshot) => {
    const { metadata, spec, status } = snapshot;
    const recorded = claimRecordOn(snapshot);
    const claim = spec?.source?.persistentVolumeClaimName ?? recorded?.name ?? "";
    const live = present.get(claim);
    const error = status?.error?.message;
    const fault = metadata.deletionTimestamp ? "is being deleted" : `is not ready${error ? `: ${error}` : ""}`;
    return {
      source: { apiGroup: SNAPSHOT_GROUP, kind: SNAPSHOTS.kind, name: metadata.name },
      claim,
      timeMs: Date.parse(status?.creationTime ?? metadata.creationTimestamp ?? ""),
      sizeBytes: bytesOf(status?.restoreSize),
      // A copy of a snapshot's manifest may have been pointed at another claim.
      record: recorded?.name === claim ? recorded : live && recordOfClaim(live),
      unusable: isGood(snapshot) ? undefined : fault,
    };
  });
}
