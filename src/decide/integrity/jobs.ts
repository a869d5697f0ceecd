/** Which job a volume has, whose turn it is, and what goes on record. */
import {
  type IntegrityRecord,
  openRequestOf,
  parseRequest,
  recordOf,
  type VerifySettings,
} from "../../api/integrity.ts";
import { compareText, type Named } from "../../kube/model/object.ts";
import type { Volume } from "../volumes/replicas.ts";
import { resolveStep, splitNodes } from "./split.ts";
import { describeDifferences, PAUSED, type Pace, repairStep, verifyStep } from "./verify.ts";
import { refuse, type Step, type View } from "./view.ts";

/** When the schedule next wants the volume verified. A new volume is first due one interval after it was made. */
export function dueAt(volume: Named, { intervalMs = Infinity }: VerifySettings): number {
  return Date.parse(recordOf(volume).verified?.at ?? volume.metadata.creationTimestamp ?? "") + intervalMs;
}

export function isInWindow({ window: [from = 0, to = 1440] = [] }: VerifySettings, now: number): boolean {
  const minute = Math.floor(now / 60_000) % 1440;
  return from < to ? minute >= from && minute < to : minute >= from || minute < to;
}

export type Candidate = { name: string; requested: boolean; dueAt: number; volume: Volume | undefined };

/**
 * The volumes that may be verified now: one on each node, and none beside a resync. Requests go first, and then the
 * longest overdue. A volume that cannot be verified at present holds up no other.
 */
export function chooseTurns(candidates: Candidate[], resyncing: Iterable<string>): Set<string> {
  const [turns, busy] = [new Set<string>(), new Set(resyncing)];
  const order = (a: Candidate, b: Candidate): number =>
    Number(b.requested) - Number(a.requested) || a.dueAt - b.dueAt || compareText(a.name, b.name);
  for (const { name, volume } of [...candidates].sort(order)) {
    const disks = volume?.replicated ? volume.replicas.filter(({ diskful }) => diskful) : [];
    const isReady = disks.every(
      (one) => one.healthy && !busy.has(one.node) && disks.every((peer) => peer === one || one.peers.has(peer.node)),
    );
    if (disks.length < 2 || !isReady) continue;
    turns.add(name);
    for (const { node } of disks) busy.add(node);
  }
  return turns;
}

export type Pass = Pick<Step, "commands" | "snapshot"> & { record: IntegrityRecord; againMs?: number };

/** One pass over a PersistentVolume. The record is to be stored once the snapshot and the commands have succeeded. */
export function planPass(
  volume: Named,
  view: View,
  settings: VerifySettings,
  turn: Omit<Pace, "bytesPerSecond">,
): Pass {
  const before = recordOf(volume);
  const request = openRequestOf(volume);
  const job = before.job && before.job.request === request ? before.job : undefined;
  const record = { ...before, split: splitNodes(view, before.split), job: undefined };
  if (!request && !(dueAt(volume, settings) <= turn.now)) return { record };
  if (!request && !turn.hasTurn) return { record: { ...record, job: job && { ...job, ...PAUSED } } };

  const [wanted, going] = [request ? parseRequest(request) : undefined, job ?? { request }];
  let step: Step | undefined;
  if (typeof wanted === "string") step = refuse(wanted);
  else if (wanted?.action === "resolve") step = resolveStep(view, wanted, going, turn.now);
  else if (wanted?.action === "repair") step = repairStep(view, before, wanted, going);
  step ??= verifyStep(view, going, { ...turn, bytesPerSecond: settings.bytesPerSecond });

  if ("job" in step) return { ...step, record: { ...record, job: step.job } };
  const { refused, message, differences } = step;
  const verified = differences ? { at: new Date(turn.now).toISOString(), differences } : before.verified;
  const outcome = request ? { request, refused, message } : before.outcome;
  return { ...step, record: { ...record, verified, outcome } };
}

export type Fault = { reason: "SplitBrain" | "ReplicasDiffer"; detail: string };

export function faultOf({ split, verified }: IntegrityRecord): Fault | undefined {
  if (split) return { reason: "SplitBrain", detail: `the data on ${split.join(" and ")} has diverged` };
  const differences = verified?.differences ?? [];
  return differences.length > 0 ? { reason: "ReplicasDiffer", detail: describeDifferences(differences) } : undefined;
}
