/**
 * What a schedule does next. A run is recorded in the status before any snapshot is made, and its snapshots' names follow
 * from that record: so the controller can be killed at any point, and neither repeats nor drops one.
 */
import { parseCron } from "../../api/cron.ts";
import { formatProblem } from "../../api/problem.ts";
import { checkSchedule } from "../../api/rules/schedule.ts";
import {
  type Failure,
  MAX_LISTED_FAILURES,
  RUN_REQUEST,
  type ScheduleStatus,
  TEMPORARY_LABEL,
  type VolumeSchedule,
} from "../../api/schedule.ts";
import { SNAPSHOTS, type VolumeSnapshot } from "../../cluster/kinds.ts";
import { isGood } from "../../cluster/snapshots.ts";
import { type ConditionResult, withConditions } from "../../kube/model/conditions.ts";
import { matchesSelector } from "../../kube/model/labels.ts";
import { byName, timestamp } from "../../kube/model/object.ts";
import type { PersistentVolumeClaim } from "../../kube/model/types.generated.ts";
import type { Stored } from "../../kube/resources.ts";
import { diagnosis } from "../../reasons/catalogue.ts";
import { groupBy } from "../../runtime/model/group.ts";
import { counted, some } from "../../runtime/model/words.ts";
import type { Obstacle, Way } from "../obstacles.ts";
import { type BackupFacts, type BackupPlan, planBackups } from "./backups.ts";
import { expiredSnapshots, isOverdue, type OwnSnapshot, ownSnapshots, SHORT_PATIENCE_MS } from "./snapshots.ts";

type Claim = Stored<PersistentVolumeClaim>;

export type Facts = {
  schedule: Stored<VolumeSchedule>;
  /** All of the namespace. */
  claims: readonly Claim[];
  /** Those with the schedule's label. */
  snapshots: readonly Stored<VolumeSnapshot>[];
  wayFor(claim: Claim): Way | Obstacle;
  /** By claim, what has just kept its snapshot from being made. */
  refusals: ReadonlyMap<string, Obstacle>;
  copies?: BackupFacts;
  nowMs: number;
};

export type Plan = {
  /** For the run that the stored status records. While there are any, `status` is not final. */
  take: (Way & { claim: Claim })[];
  remove: Stored<VolumeSnapshot>[];
  backups?: BackupPlan;
  status: ScheduleStatus;
  /** When to look again, if nothing changes. */
  afterMs: number;
};

/** How long a run waits for an obstacle that may pass. */
const OBSTACLE_PATIENCE_MS = 10 * 60_000;
const MAX_UNFINISHED = 3;
const RUNNING_RECHECK_MS = 15_000;
/** Timers do not follow a clock that is set, or count while a machine is paused. */
const IDLE_RECHECK_MS = 5 * 60_000;
/** Up to this, a run that began in the future is put down to the clocks of two nodes. */
const CLOCK_SKEW_MS = 60_000;

export function planSchedule(facts: Facts): Plan {
  const { schedule, nowMs } = facts;
  const { spec, metadata } = schedule;
  const status: ScheduleStatus = { ...schedule.status };
  const finish = (ready: ConditionResult, plan: Omit<Plan, "status">): Plan => {
    const conditions = withConditions(status.conditions, { Ready: ready }, metadata.generation, new Date(nowMs));
    return { ...plan, status: { ...status, conditions: conditions as ScheduleStatus["conditions"] } };
  };

  const faults = [...checkSchedule(spec)].map(formatProblem);
  const nextAfter = parseCron(spec.schedule, spec.timeZone);
  if (faults.length > 0 || typeof nextAfter !== "function") {
    status.nextScheduleTime = undefined;
    const ready = { status: "False", reason: "ScheduleInvalid", message: some(faults, "\n") } as const;
    return finish(ready, { take: [], remove: [], afterMs: Infinity });
  }

  const claims = facts.claims.filter((claim) => selects(schedule, claim)).sort(byName);
  const own = ownSnapshots(metadata.name, facts.snapshots);
  const lastMs = Date.parse(status.lastScheduleTime ?? metadata.creationTimestamp ?? "");
  // However many runs were missed, the one that begins now stands for them all.
  const dueMs = spec.suspend ? Infinity : lastMs > nowMs + CLOCK_SKEW_MS ? nowMs : nextAfter(lastMs);
  const request = metadata.annotations?.[RUN_REQUEST];
  const isRequested = Boolean(request) && request !== status.lastRequest;

  let take: Plan["take"] = [];
  let nextMs = dueMs;
  if (status.phase === "Running") {
    const run = judgeRun(facts, claims, own, lastMs, dueMs <= nowMs);
    take = run.take;
    status.waitingFor = run.held[0] && describe(run.held[0]);
    if (run.isOver) {
      status.phase = run.failures.length > 0 ? "Failed" : "Succeeded";
      status.failures = run.failures.length > 0 ? run.failures.slice(0, MAX_LISTED_FAILURES) : undefined;
      if (run.failures.length === 0) status.lastSuccessfulTime = status.lastScheduleTime;
    }
  } else if ((dueMs <= nowMs || isRequested) && timestamp(nowMs) !== status.lastScheduleTime) {
    Object.assign(status, { phase: "Running", lastScheduleTime: timestamp(nowMs), lastRequest: request });
    if (!spec.suspend) nextMs = nextAfter(nowMs);
  }

  const backups = planBackups(
    schedule,
    claims.map((claim) => claim.metadata.name),
    own,
    facts.copies,
    nowMs,
  );
  status.backup = backups.status;
  const sources = new Set([...facts.claims.flatMap(awaitedSnapshot), ...backups.held]);
  const expired = spec.suspend ? [] : expiredSnapshots(schedule, own, lastMs, nowMs);
  const remove = expired.map(({ object }) => object).filter(({ metadata }) => !sources.has(metadata.name));
  const isRunning = status.phase === "Running";
  status.nextScheduleTime = nextMs === Infinity ? undefined : timestamp(nextMs);
  status.claims = claims.length;
  // Counted as each becomes ready, a run of many claims would write the status for each.
  if (!isRunning) status.snapshots = own.filter(({ object }) => isGood(object) && !remove.includes(object)).length;
  const recheckMs = isRunning ? RUNNING_RECHECK_MS : isRequested || dueMs <= nowMs ? 1_000 : IDLE_RECHECK_MS;
  const afterMs = nextMs > nowMs ? Math.min(nextMs - nowMs, recheckMs) : recheckMs;
  return finish(readiness(facts, claims, status, backups), { take, remove, backups, afterMs });
}

/** A claim without a volume has no data, and one that belongs to a pod is scratch space. */
function selects({ spec: { selector } }: VolumeSchedule, { metadata, status }: Claim): boolean {
  const { labels, deletionTimestamp, ownerReferences } = metadata;
  if (deletionTimestamp || !["Bound", "Lost"].includes(status?.phase ?? "") || labels?.[TEMPORARY_LABEL]) return false;
  if (ownerReferences?.some(({ kind, controller }) => kind === "Pod" && controller)) return false;
  return matchesSelector(selector, labels);
}

/** A claim that is being restored may wait for its pod for any length of time. */
function awaitedSnapshot({ spec }: Claim): string[] {
  const source = spec?.dataSourceRef ?? spec?.dataSource;
  return source?.kind === SNAPSHOTS.kind && !spec?.volumeName ? [source.name] : [];
}

type Run = { take: Plan["take"]; failures: Failure[]; held: Failure[]; isOver: boolean };

/** While the next run `isDue` there is less patience: a claim that hangs must not cost the others their snapshots. */
function judgeRun(facts: Facts, claims: Claim[], own: OwnSnapshot[], runMs: number, isDue: boolean): Run {
  const { nowMs, refusals, wayFor } = facts;
  const run: Run = { take: [], failures: [], held: [], isOver: true };
  const byClaim = groupBy(own, ({ claim }) => claim);
  if (claims.length === 0) run.failures.push(failureOf(diagnosis("NoClaimSelected", {})));
  for (const claim of claims) {
    const { name } = claim.metadata;
    const series = byClaim.get(name) ?? [];
    const snapshot = series.find((one) => one.runMs === runMs)?.object;
    if (snapshot && isGood(snapshot)) continue;
    if (snapshot) {
      const failure = failureOf(whyUnready(snapshot), name);
      if (isOverdue(snapshot, nowMs, isDue)) run.failures.push(failure);
      else {
        run.isOver = false;
        if (snapshot.status?.error) run.held.push(failure);
      }
      continue;
    }
    const way = refusals.get(name) ?? tooManyUnfinished(series) ?? wayFor(claim);
    if ("pv" in way) {
      run.isOver = false;
      run.take.push({ ...way, claim });
    } else if (way.mayPass && nowMs - runMs < (isDue ? SHORT_PATIENCE_MS : OBSTACLE_PATIENCE_MS)) {
      run.isOver = false;
      run.held.push(failureOf(way, name));
    } else run.failures.push(failureOf(way, name));
  }
  return run;
}

function whyUnready({ metadata: { name, deletionTimestamp }, status }: VolumeSnapshot): Obstacle {
  if (status?.error?.message) return diagnosis("SnapshotFailed", { detail: status.error.message.slice(0, 1_000) });
  const progress = status ? "its driver has not finished it" : "no snapshot controller has taken it up";
  return diagnosis("SnapshotUnfinished", { name, detail: deletionTimestamp ? "it is being deleted" : progress });
}

/** Otherwise each run would add one for as long as a node is down, and all would be cut when it returns. */
function tooManyUnfinished(series: readonly OwnSnapshot[]): Obstacle | undefined {
  const names = series.filter(({ object }) => !object.status?.readyToUse).map(({ object }) => object.metadata.name);
  if (names.length < MAX_UNFINISHED) return undefined;
  return { ...diagnosis("SnapshotUnfinished.many", { names: some(names.sort()) }), mayPass: true };
}

function failureOf({ reason, message, remedy }: Obstacle, claim?: string): Failure {
  return { claim, reason, message: `${message.replace(/\.?$/, ".")} ${remedy}`.trim() };
}

const describe = ({ claim, message }: Failure): string => (claim ? `Claim ${claim}: ${message}` : message);

/** What is known to be in the next run's way shows at once, not only after that run. */
function readiness(
  { schedule, wayFor }: Facts,
  claims: Claim[],
  { failures = [] }: ScheduleStatus,
  { faults }: BackupPlan,
): ConditionResult {
  const ahead = claims.flatMap((claim) => {
    const way = wayFor(claim);
    return "pv" in way || way.mayPass ? [] : [failureOf(way, claim.metadata.name)];
  });
  if (claims.length === 0) ahead.push(failureOf(diagnosis("NoClaimSelected", {})));
  if (schedule.spec.suspend) ahead.splice(0, Infinity, failureOf(diagnosis("ScheduleSuspended", {})));
  const found = [...(ahead.length > 0 ? ahead : failures), ...faults.map((fault) => failureOf(fault, fault.claim))];
  if (!found[0])
    return { status: "True", reason: "Scheduled", message: `It protects ${counted(claims.length, "claim")}.` };
  const lead = ahead.length > 0 || failures.length === 0 ? "" : "The last run failed. ";
  return { status: "False", reason: found[0].reason, message: lead + some(found.map(describe), "\n") };
}
