/** What a schedule does about `spec.backup`: which snapshots it copies, which copies it tests, and which it removes. */
import { SCHEDULE_LABEL, type ScheduleStatus, type VolumeSchedule } from "../../api/schedule.ts";
import {
  type BackupTarget,
  isFinished,
  isRestorable,
  type VolumeBackup,
  type VolumeRestore,
} from "../../api/volume-backups.ts";
import { BACKUPS, RESTORES } from "../../cluster/kinds.ts";
import { isGood } from "../../cluster/snapshots.ts";
import { retain } from "../../decide/retention.ts";
import { conditionOf } from "../../kube/model/conditions.ts";
import { byName, timestamp } from "../../kube/model/object.ts";
import type { Stored } from "../../kube/resources.ts";
import { diagnosis } from "../../reasons/catalogue.ts";
import { groupBy } from "../../runtime/model/group.ts";
import { CLAIM_RECORD, claimRecordOn } from "../claim-record.ts";
import type { Obstacle } from "../obstacles.ts";
import type { OwnSnapshot } from "./snapshots.ts";

type Backup = Stored<VolumeBackup>;
type Restore = Stored<VolumeRestore>;

/** All of the namespace. */
export type BackupFacts = {
  backups: readonly Backup[];
  restores: readonly Restore[];
  target: BackupTarget | undefined;
};

export type BackupPlan = {
  create: (VolumeBackup | VolumeRestore)[];
  /** Their data is to go. */
  forget: Backup[];
  /** Records of failures, of tests and of backups that are called off. Deleting them removes no data. */
  remove: (Backup | Restore)[];
  /** The snapshots that are being read, or are about to be. */
  held: string[];
  faults: (Obstacle & { claim?: string })[];
  status: ScheduleStatus["backup"];
};

const DAY_MS = 86_400_000;
const newestFirst = <T>(items: readonly T[], timeOf: (item: T) => number): T[] =>
  [...items].sort((a, b) => timeOf(b) - timeOf(a));
const createdMs = ({ metadata }: Backup | Restore): number => Date.parse(metadata.creationTimestamp ?? "");
const cutMs = ({ status }: Backup): number => Date.parse(status?.snapshotTime ?? "");
const claimOf = (object: Backup | Restore): string => claimRecordOn(object)?.name ?? "";
const isComplete = ({ status }: Restore): boolean => status?.phase === "Complete";

/** `claims` are those that the schedule selects now. */
export function planBackups(
  schedule: VolumeSchedule,
  claims: readonly string[],
  snapshots: readonly OwnSnapshot[],
  facts: BackupFacts | undefined,
  nowMs: number,
): BackupPlan {
  const { backups = [], restores = [], target } = facts ?? {};
  const { backup: wanted, suspend, timeZone } = schedule.spec;
  const held = [...backups, ...restores].flatMap((one) => (isFinished(one) ? [] : (one.spec.snapshotName ?? [])));
  const isOwn = ({ metadata }: Backup | Restore): boolean =>
    metadata.labels?.[SCHEDULE_LABEL] === schedule.metadata.name;
  // One that waits for a target which is no longer wanted, such as a misspelt one, would hold its snapshot for ever.
  const remove = backups.filter(
    (one) => isOwn(one) && one.status?.phase === "Pending" && one.spec.targetName !== wanted?.targetName,
  );
  const plan: BackupPlan = { create: [], forget: [], remove, held, faults: [], status: undefined };
  if (!wanted) return plan;

  const { targetName, keep, testEveryDays } = wanted;
  // A restore may wait for its pod for any length of time, and fails if its backup is being removed.
  const awaited = new Set(restores.flatMap((one) => (isFinished(one) ? [] : one.spec.backupName)));
  const own = backups.filter((one) => isOwn(one) && one.spec.snapshotName && one.spec.targetName === targetName);
  const [backupsOf, testsOf] = [groupBy(own, claimOf), groupBy(restores.filter(isOwn), claimOf)];
  const snapshotsOf = groupBy(
    snapshots.filter(({ object }) => isGood(object)),
    ({ claim }) => claim,
  );
  const metadataLike = (
    { metadata }: Backup | OwnSnapshot["object"],
    name: string,
  ): Backup["metadata"] | VolumeBackup["metadata"] => ({
    name,
    namespace: metadata.namespace,
    labels: { [SCHEDULE_LABEL]: schedule.metadata.name },
    annotations: { [CLAIM_RECORD]: metadata.annotations?.[CLAIM_RECORD] ?? "" },
  });
  const ready = conditionOf(target, "Ready");
  if (!target || ready?.status === "False")
    plan.faults.push(diagnosis("TargetNotReady", { name: targetName, detail: ready?.message ?? "it does not exist." }));
  const pruned = conditionOf(target, "Pruned", "False");
  if (pruned)
    plan.faults.push({
      reason: pruned.reason,
      message: `Old backups cannot be removed. ${pruned.message}`,
      remedy: "",
    });

  const [backedUp, tested]: [number[], number[]] = [[], []];
  for (const claim of new Set([...claims, ...backupsOf.keys(), ...snapshotsOf.keys()])) {
    const series = newestFirst(backupsOf.get(claim) ?? [], createdMs);
    const good = newestFirst(series.filter(isRestorable), cutMs);
    const [snapshot] = newestFirst(snapshotsOf.get(claim) ?? [], ({ runMs }) => runMs);
    const name = snapshot?.object.metadata.name ?? "";
    const unfinished = series.find((one) => !isFinished(one));
    const isSelected = claims.includes(claim);
    // While one backup lasts, newer snapshots are passed over, so that a slow target never builds a queue.
    if (snapshot && isSelected && !unfinished && !backups.some(({ metadata }) => metadata.name === name)) {
      const { apiVersion, kind } = BACKUPS;
      plan.create.push({
        apiVersion,
        kind,
        metadata: metadataLike(snapshot.object, name),
        spec: { targetName, snapshotName: name },
      });
      held.push(name);
    }

    const [latest, ...earlier] = series.filter(isFinished);
    plan.remove.push(...earlier.filter(({ status }) => status?.phase === "Failed"));
    // A claim that was deleted and made again is another volume, and the old one's last backup is its only copy.
    const isLastOfVolume = (one: Backup): boolean =>
      good.find((other) => claimRecordOn(other)?.uid === claimRecordOn(one)?.uid) === one;
    // One from a clock that was ahead would pass for the newest.
    const { expired } = retain(
      good.filter((one) => cutMs(one) <= nowMs),
      cutMs,
      keep,
      timeZone,
    );
    // Of two from one second, the name tells which is of the later backup.
    const tests = newestFirst((testsOf.get(claim) ?? []).toSorted(byName).reverse(), createdMs);
    const [lastTest, ...earlierTests] = tests.filter(isFinished);
    const isInDoubt = Boolean(testEveryDays) && lastTest !== undefined && !isComplete(lastTest);
    // Tests follow backups, which vary in length. Without some slack, a daily one would miss every other day.
    const isDue = !lastTest || isInDoubt || nowMs - createdMs(lastTest) >= ((testEveryDays ?? 0) - 0.25) * DAY_MS;
    const testName = `${good[0]?.metadata.name}-test`;
    const isTesting = !tests.every(isFinished);
    const toTest =
      isSelected &&
      testEveryDays &&
      isDue &&
      !suspend &&
      !isTesting &&
      !restores.some(({ metadata }) => metadata.name === testName)
        ? good[0]
        : undefined;
    // If the newest turns out to be damaged, an older one may be all there is.
    if (!suspend && !isInDoubt && !isTesting && !toTest)
      plan.forget.push(...expired.filter((one) => !isLastOfVolume(one) && !awaited.has(one.metadata.name)));
    if (!isSelected) continue;

    backedUp.push(good[0] ? cutMs(good[0]) : Number.NaN);
    if (latest && latest.status?.phase !== "Complete")
      plan.faults.push(faultOf(latest, claim, "Its last backup is not good."));
    if (unfinished && nowMs - createdMs(unfinished) > DAY_MS)
      plan.faults.push(faultOf(unfinished, claim, "Its backup has lasted over a day."));
    if (!testEveryDays) continue;

    const passed = tests.find(isComplete);
    tested.push(passed ? createdMs(passed) : Number.NaN);
    plan.remove.push(...earlierTests.filter((one) => one !== passed));
    if (lastTest && isInDoubt)
      plan.faults.push(faultOf(lastTest, claim, "Its restore test has failed, so none of its backups expires."));
    if (toTest) {
      const { apiVersion, kind } = RESTORES;
      plan.create.push({
        apiVersion,
        kind,
        metadata: metadataLike(toTest, testName),
        spec: { backupName: toTest.metadata.name, test: true },
      });
    }
  }
  const oldestOf = (times: number[]): string | undefined =>
    Number.isFinite(Math.min(...times)) ? timestamp(Math.min(...times)) : undefined;
  plan.status = { lastSuccessfulTime: oldestOf(backedUp), lastTestTime: oldestOf(tested) };
  return plan;
}

function faultOf(object: Backup | Restore, claim: string, lead: string): BackupPlan["faults"][number] {
  const { reason = "MoverQueued", message = "" } = conditionOf(object, "Ready") ?? {};
  return { claim, reason, message: `${lead} ${object.kind} ${object.metadata.name}: ${message}`, remedy: "" };
}
