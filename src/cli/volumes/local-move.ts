/** `zea volumes move` for a local volume. It only sets annotations: the local controller and the nodes do the work. */
import { isDeepStrictEqual } from "node:util";
import {
  copyNameFor,
  isGivenUp,
  MOVE_FROM,
  MOVE_LABEL,
  MOVE_TO,
  MOVING,
  moveRecordOf,
  moveReportOf,
} from "../../api/local-move.ts";
import { homeOf, isLocalDriver } from "../../api/local-names.ts";
import { type LogicalVolume, volumeIdOf } from "../../api/logical-volume.ts";
import { logicalVolumesOf } from "../../cluster/kinds.ts";
import { type KubeClient, unlessAbsent } from "../../kube/client.ts";
import { conditionOf } from "../../kube/model/conditions.ts";
import { kinds } from "../../kube/resources.ts";
import type { Pv } from "../../local/controller/objects.ts";
import { confirm, type Ending, EXIT, follow } from "../node/dialogue.ts";
import { startMeter } from "../operation.ts";
import type { Run } from "./command.ts";
import {
  describeCallOff,
  describePlan,
  describePlans,
  entryOf,
  type LocalPlan,
  nameOf,
  planLocalMoves,
} from "./local-move-plan.ts";

export type MoveFlags = { from?: string; to?: string; cancel?: boolean };

const GOES_ON = "The local controller carries on; the claim's condition Moving shows where it is.";

export async function moveLocalVolume(run: Run<MoveFlags>, all: Pv[], pv: Pv): Promise<Ending> {
  const { from, to, cancel } = run.flags;
  const plans = await planLocalMoves(run.connection.client, all, [pv], to);
  const [own] = plans;
  if (!own) throw new Error(`${pv.metadata.name} is no local volume`);
  if (cancel) return callOff(run, plans);
  const name = nameOf(own);
  if (!own.phase && to === own.from) return { code: EXIT.done, message: `${name} is on ${to} already.` };
  if (from && from !== own.from) throw new Error(`${name} is on ${own.from}, not on ${from}`);
  const elsewhere = plans.find((plan) => plan.phase && to && plan.to !== to);
  if (elsewhere?.isGivenUp) throw new Error(`${describePlan(elsewhere)} Use --cancel, and then ask again.`);
  if (elsewhere) throw new Error(`${nameOf(elsewhere)} is being moved to ${elsewhere.to}; wait, or use --cancel`);
  run.report.plan = plans.map(entryOf);
  if (own.refusal && !own.isAsked) throw new Error(`${describePlan(own)} ${own.refusal.remedy}`);
  for (const line of describePlans(plans)) run.progress.say(line);
  const isAsked = plans.every((plan) => plan.isAsked);
  return (isAsked && !run.flags.dryRun ? undefined : await confirm(run.flags)) ?? carryOut(run, plans);
}

/** Asks for the moves, and follows them to their end. */
export async function carryOut(run: Run, plans: LocalPlan[]): Promise<Ending> {
  for (const plan of plans) if (!plan.isAsked) await annotate(run.connection.client, plan, plan.from, plan.to);
  return followMoves(run, plans, "Moved");
}

async function callOff(run: Run, all: LocalPlan[]): Promise<Ending> {
  const plans = all.filter(({ phase, isAsked }) => phase || isAsked);
  if (plans.length === 0) return { code: EXIT.done, message: "It is not being moved." };
  for (const line of describeCallOff(plans)) run.progress.say(line);
  const ending = await confirm(run.flags);
  if (ending) return ending;
  for (const plan of plans) await annotate(run.connection.client, plan);
  const begun = plans.filter(({ phase }) => phase);
  return begun.length > 0 ? followMoves(run, begun, "MoveCancelled") : { code: EXIT.done, message: "Called off." };
}

async function annotate(client: KubeClient, { claim }: LocalPlan, from?: string, to?: string): Promise<void> {
  if (!claim) return;
  const metadata = { uid: claim.metadata.uid, annotations: { [MOVE_FROM]: from ?? null, [MOVE_TO]: to ?? null } };
  await unlessAbsent(
    client.patch(kinds.PersistentVolumeClaim, claim.metadata, "merge", { metadata }, { manager: "zea" }),
  );
}

type Result = { reason: string; message: string };

/** A move that ends the command with one of these is still there, and keeps its annotations. */
const DEAD_ENDS = ["PodNotScheduled", "TooManyStops", "OtherVolumeStays"];

function followMoves(
  { connection: { client }, progress, report, flags }: Run,
  plans: LocalPlan[],
  hoped: string,
): Promise<Ending> {
  const results = new Map<LocalPlan, Result>();
  const meters = new Map(plans.map((plan) => [plan, startMeter()]));
  const driver = plans[0]?.pv.spec?.csi?.driver;

  async function look(plan: LocalPlan, ends: LogicalVolume[]): Promise<Result | string> {
    const claim = plan.claim && (await client.get(kinds.PersistentVolumeClaim, plan.claim.metadata));
    if (!claim || claim.metadata.uid !== plan.claim?.metadata.uid)
      return { reason: "ClaimDeleted", message: "The claim has been deleted." };
    const condition = conditionOf(claim, MOVING);
    const { reason = "", message = "", status } = condition ?? {};
    const source = ends.find((end) => ends.some((copy) => isCopyOf(copy, end, plan)));
    const copy = source && ends.find((one) => isCopyOf(one, source, plan));
    if (status !== "True") {
      // An ending that was there before is that of an earlier move.
      const isNew = !isDeepStrictEqual(condition, conditionOf(plan.claim, MOVING));
      if (isNew && !(reason === "MoveCancelled" && claim.metadata.annotations?.[MOVE_FROM])) return { reason, message };
      if (!claim.metadata.annotations?.[MOVE_FROM])
        return { reason: "MoveCancelled", message: "The move was called off." };
      const pv = await client.get(kinds.PersistentVolume, plan.pv.metadata);
      return pv && homeOf(pv) !== plan.from && condition ? { reason, message } : "waiting for the local controller";
    }
    const ofPod = [plan.pv, ...plan.users.otherVolumes].map(({ metadata }) => metadata.name);
    const records = ends.flatMap((end) => (ofPod.includes(end.spec.name) ? (moveRecordOf(end) ?? []) : []));
    const own = moveRecordOf(copy);
    const isStuck = reason === "OtherVolumeStays" ? records.some(isGivenUp) : own && isGivenUp(own);
    if (hoped === "Moved" && DEAD_ENDS.includes(reason) && isStuck) return { reason, message };
    const { pass, doneBytes = 0, totalBytes = 0 } = copy ? moveReportOf(source, copy) : {};
    if (doneBytes >= totalBytes || !["CopyingVolume", "StoppingPods", "ProvingCopy"].includes(reason)) return message;
    const step = reason === "ProvingCopy" ? "checking the old volume" : `pass ${pass}`;
    return `${step}: ${meters.get(plan)?.(doneBytes, totalBytes)}`;
  }

  async function lookAtAll(): Promise<Ending | string> {
    const ends = isLocalDriver(driver)
      ? await client.list(logicalVolumesOf(driver), { labelSelector: MOVE_LABEL })
      : [];
    const lines: string[] = [];
    for (const plan of plans.filter((one) => !results.has(one))) {
      const seen = await look(plan, ends);
      if (typeof seen === "string") lines.push(`${nameOf(plan)}: ${seen}`);
      else {
        // Left there, they would ask again if the volume ever came back.
        if (seen.reason !== "ClaimDeleted" && !DEAD_ENDS.includes(seen.reason)) await annotate(client, plan);
        results.set(plan, seen);
      }
    }
    report.moves = [...results].map(([plan, result]) => ({ claim: nameOf(plan), ...result }));
    if (lines.length > 0)
      return lines.slice(0, 3).join("\n") + (lines.length > 3 ? `\nand ${lines.length - 3} more` : "");
    const code = [...results.values()].every(({ reason }) => reason === hoped) ? EXIT.done : EXIT.failed;
    return { code, message: [...results].map(([plan, { message }]) => `${nameOf(plan)}: ${message}`).join("\n") };
  }
  return follow(progress, flags, lookAtAll, GOES_ON);
}

function isCopyOf(copy: LogicalVolume, source: LogicalVolume, { pv }: LocalPlan): boolean {
  return copy.spec.name === pv.metadata.name && copy.metadata.name === copyNameFor(volumeIdOf(source) ?? "");
}
