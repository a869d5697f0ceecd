/** Stops a move's pods for the last changes. */

import { moveReportOf } from "../../../api/local-move.ts";
import { homeOf } from "../../../api/local-names.ts";
import type { Next } from "../../../kube/queue.ts";
import { type Diagnosis, diagnosis } from "../../../reasons/catalogue.ts";
import type { Context } from "../../controller/context.ts";
import { isUnderWay } from "./arrival-plan.ts";
import { say } from "./claim.ts";
import { hasController } from "./fit.ts";
import type { Moves } from "./moves.ts";
import { nextStep } from "./plan.ts";
import { stopPods } from "./pods.ts";
import { LATER, type Move, updateRecord } from "./record.ts";
import { whySwitchWouldFail } from "./switch.ts";
import { readPods, readUsers, type Users, whyPodsCannotRunOn } from "./users.ts";

export async function beginStop(moves: Moves, move: Move, signal: AbortSignal): Promise<Next> {
  const { context } = moves;
  const { claim } = move.record;
  const users = await readUsers(context.client, claim, signal);
  const obstacle = await obstacleTo(moves, move, users, signal);
  await say(context, claim, obstacle ?? diagnosis("StoppingPods", {}), signal);
  if (obstacle) return LATER;
  const awaitsPods = users.pods.some(hasController) || undefined;
  return updateRecord(context, move, { phase: "Stopping", awaitsPods }, signal);
}

/** The copy may have taken hours, so this asks again whether the pods can follow. */
async function obstacleTo(moves: Moves, move: Move, users: Users, signal: AbortSignal): Promise<Diagnosis | undefined> {
  const { context } = moves;
  const to = move.copy.spec.nodeName;
  const detail = await whyPodsCannotRunOn(context.volumes, users, to, signal);
  if (detail) return diagnosis("NoNodeForMove", { detail });
  const isReady = (other: Move): boolean =>
    isUnderWay(other.record) || nextStep(moves.factsOf(other)).act === "beginStop";
  const ready = moves.companionsOf(move, users.pods).flatMap((other) => (isReady(other) ? other.copy.spec.name : []));
  const behind = users.otherVolumes.find((pv) => (homeOf(pv) ?? to) !== to && !ready.includes(pv.metadata.name));
  if (behind) return diagnosis("OtherVolumeStays", { claim: behind.spec?.claimRef?.name ?? "", to });
  const refusal = await whySwitchWouldFail(context, move.copy, signal);
  return refusal
    ? diagnosis("NotMovable", { detail: `its PersistentVolume cannot be replaced: ${refusal}` })
    : undefined;
}

export async function evictPods(context: Context, move: Move, signal: AbortSignal): Promise<Next> {
  const { record } = move;
  const { pods } = await readPods(context.client, record.claim, signal);
  const there = pods.filter(({ spec }) => spec?.nodeName === record.from);
  if (!record.pods) return updateRecord(context, move, { pods: there.map(({ metadata }) => metadata.uid) }, signal);
  const listed = there.filter(({ metadata }) => record.pods?.includes(metadata.uid));
  if (listed.length === 0 && record.pods.length > 0 && moveReportOf(move.source, move.copy).inUse)
    return updateRecord(context, move, { pods: [] }, signal);
  const obstacle = await stopPods(context.client, listed, signal);
  await say(context, record.claim, obstacle ?? diagnosis("StoppingPods", {}), signal);
  return LATER;
}
