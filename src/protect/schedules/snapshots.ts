/** The snapshots of a schedule: what they look like, which are its own, and which it deletes. */
import { createHash } from "node:crypto";
import { RUN_TIME, SCHEDULE_LABEL, type VolumeSchedule } from "../../api/schedule.ts";
import { SNAPSHOTS, type VolumeSnapshot } from "../../cluster/kinds.ts";
import { isGood } from "../../cluster/snapshots.ts";
import { retain } from "../../decide/retention.ts";
import type { Named } from "../../kube/model/object.ts";
import type { PersistentVolumeClaim } from "../../kube/model/types.generated.ts";
import type { Stored } from "../../kube/resources.ts";
import { groupBy } from "../../runtime/model/group.ts";
import { CLAIM_RECORD, claimRecordOn, recordOfClaim } from "../claim-record.ts";

export type OwnSnapshot = {
  object: Stored<VolumeSnapshot>;
  claim: string;
  claimUid: string | undefined;
  runMs: number;
};

/** A driver's error is often a lost race, which its next attempt wins. */
export const SHORT_PATIENCE_MS = 5 * 60_000;
/** Kubernetes' snapshot controller needs over half an hour for a thousand snapshots at its default request rate. */
const READY_PATIENCE_MS = 60 * 60_000;

/** The same for every attempt of a run. The digest tells `a-b` and `c` from `a` and `b-c`, and long names apart. */
export function snapshotName(schedule: string, claim: string, runTime: string): string {
  const stem = `${schedule}-${claim}`.slice(0, 100).replace(/[.-]+$/, "");
  const stamp = runTime.replace(/[-:Z]/g, "").replace("T", "-");
  return `${stem}-${stamp}-${createHash("sha256").update(`${schedule}/${claim}`).digest("hex").slice(0, 6)}`;
}

/** It has no owner reference, so deleting the schedule deletes none. */
export function snapshotFor(
  { metadata: { name, namespace } }: VolumeSchedule,
  claim: Named & PersistentVolumeClaim,
  className: string,
  runTime: string,
): VolumeSnapshot {
  return {
    apiVersion: SNAPSHOTS.apiVersion,
    kind: SNAPSHOTS.kind,
    metadata: {
      name: snapshotName(name, claim.metadata.name, runTime),
      namespace,
      labels: { [SCHEDULE_LABEL]: name },
      annotations: { [RUN_TIME]: runTime, [CLAIM_RECORD]: JSON.stringify(recordOfClaim(claim)) },
    },
    spec: { volumeSnapshotClassName: className, source: { persistentVolumeClaimName: claim.metadata.name } },
  };
}

/** The label is not enough: a copy of a snapshot's manifest has it too, under another name. */
export function ownSnapshots(schedule: string, snapshots: readonly Stored<VolumeSnapshot>[]): OwnSnapshot[] {
  return snapshots.flatMap((object) => {
    const { name, labels, annotations } = object.metadata;
    const [record, runTime = ""] = [claimRecordOn(object), annotations?.[RUN_TIME]];
    const runMs = Date.parse(runTime);
    if (!record || Number.isNaN(runMs) || labels?.[SCHEDULE_LABEL] !== schedule) return [];
    const isOwn = name === snapshotName(schedule, record.name, runTime);
    return isOwn ? [{ object, claim: record.name, claimUid: record.uid, runMs }] : [];
  });
}

export function isOverdue({ metadata, status }: VolumeSnapshot, nowMs: number, isHurried = false): boolean {
  const ageMs = nowMs - Date.parse(metadata.creationTimestamp ?? "");
  return ageMs >= (status?.error || isHurried ? SHORT_PATIENCE_MS : READY_PATIENCE_MS);
}

/** `latestRunMs` is when the schedule's latest run began. Its failed snapshots stay until the next, to be looked at. */
export function expiredSnapshots(
  { spec: { keep, timeZone } }: VolumeSchedule,
  own: readonly OwnSnapshot[],
  latestRunMs: number,
  nowMs: number,
): OwnSnapshot[] {
  const expire = (series: OwnSnapshot[]): OwnSnapshot[] => retain(series, ({ runMs }) => runMs, keep, timeZone).expired;
  // One from a clock that was ahead would pass for the newest, and push out those that are.
  const counted = own.filter(({ object, runMs }) => !object.metadata.deletionTimestamp && runMs <= nowMs);
  return [...groupBy(counted, ({ claim }) => claim).values()].flatMap((series) => {
    const good = series.filter(({ object }) => isGood(object));
    // A claim that was deleted and made again is another volume, and the old one's last snapshot is its only copy.
    const isLastOfVolume = (one: OwnSnapshot): boolean =>
      !good.some(({ claimUid, runMs }) => claimUid === one.claimUid && runMs > one.runMs);
    // One that was cut may hold data, whatever its status says now. It goes when it would have gone as a good one.
    const isFailed = (one: OwnSnapshot): boolean =>
      one.object.status?.creationTime
        ? !isLastOfVolume(one) && expire([...good, one]).includes(one)
        : one.runMs < latestRunMs && isOverdue(one.object, nowMs) && neverHeldData(one.object);
    return [
      ...expire(good).filter((one) => !isLastOfVolume(one)),
      ...series.filter((one) => !isGood(one.object) && isFailed(one)),
    ];
  });
}

/** One that was restored from a backup of the cluster's objects names its content, and has no status for a while. */
function neverHeldData({ spec }: VolumeSnapshot): boolean {
  return !spec?.source?.volumeSnapshotContentName;
}
