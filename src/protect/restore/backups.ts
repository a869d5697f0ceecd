import { zeaGroup } from "../../api/fields.ts";
import { isRestorable, type VolumeBackup } from "../../api/volume-backups.ts";
import { BACKUPS } from "../../cluster/kinds.ts";
import { conditionOf } from "../../kube/model/conditions.ts";
import { claimRecordOn } from "../claim-record.ts";
import type { Candidate } from "./plan.ts";

export function backupCandidates(backups: readonly VolumeBackup[]): Candidate[] {
  return backups.map((backup) => {
    const { metadata, spec, status } = backup;
    const record = claimRecordOn(backup);
    const why = conditionOf(backup, "Ready", "False")?.message;
    const fault = spec.forget ? "is being removed" : `is not complete${why ? `: ${why}` : ""}`;
    return {
      source: { apiGroup: zeaGroup, kind: BACKUPS.kind, name: metadata.name },
      claim: status?.claimName ?? record?.name ?? "",
      timeMs: Date.parse(status?.snapshotTime ?? metadata.creationTimestamp ?? ""),
      // Files with holes can add up to more than their volume.
      sizeBytes: record && status?.volumeMode !== "Block" ? 0 : (status?.sizeBytes ?? 0),
      record,
      unusable: isRestorable(backup) ? undefined : fault,
    };
  });
}
