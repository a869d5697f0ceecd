/** An evacuation with volumes left to move. It waits for a free slot, prepares the workloads, then moves replicas. */

import type { Remaining, Removal } from "../../../api/removal.ts";
import { unmet, unmetBecause } from "../../../decide/findings.ts";
import { takesReplicas } from "../../../decide/nodes/availability.ts";
import { aheadOf } from "../../../decide/removal/intent.ts";
import { describeRemaining, type NodeContents, type Verdict } from "../../../decide/removal/step.ts";
import { type ConditionResult, currentCondition } from "../../../kube/model/conditions.ts";
import { isOlder, releaseOf } from "../../../kube/model/release.ts";
import { LinstorError } from "../../../linstor/client.ts";
import type { LinstorNode } from "../../../linstor/model/objects.ts";
import { describeReturnCodes } from "../../../linstor/model/return-codes.ts";
import { some } from "../../../runtime/model/words.ts";
import { drainResult } from "../drain/results.ts";
import { placementResults } from "../placement/results.ts";
import { claim, release } from "../rollout/claims.ts";
import type { RemovalContext, RemovalSubject } from "./context.ts";
import { EVACUATING } from "./linstor.ts";
import { prepareWorkloads } from "./workloads.ts";

export type Judged = { contents: NodeContents; verdict: Verdict };
type Result = { removal: Removal; finding: ConditionResult };

/** LINSTOR answers once every replacement has been created. */
const EVACUATE_TIMEOUT_MS = 120_000;

export async function evacuate(
  context: RemovalContext,
  subject: RemovalSubject,
  removal: Removal,
  { contents, verdict }: Judged,
  judgeAgain: () => Promise<Judged | undefined>,
): Promise<Result> {
  const { caches, records, machines, attempts } = context;
  const { name, cluster } = subject;
  const begun = contents.node.flags.includes("EVACUATE");
  if (verdict.step !== "evacuate") attempts.delete(name);
  if (verdict.reason === "NodeOffline") {
    const phase = begun ? "Evacuating" : "Blocked";
    return { removal: { ...removal, phase }, finding: unmetBecause(verdict, verdict.message) };
  }

  const others = caches.satellites.list().flatMap(({ metadata }) => {
    const other = metadata.name === name ? undefined : records.get(metadata.name).removal;
    return other?.action === "Evacuate" ? [{ ...other, node: metadata.name }] : [];
  });
  const ahead = begun ? [] : aheadOf({ ...removal, node: name }, others, cluster.spec?.maxConcurrentEvacuations);
  if (ahead.length > 0) {
    await machines.hold(name, ["drain", "terminate"]);
    const message = `waiting for ${some(ahead)}, since spec.maxConcurrentEvacuations is ${cluster.spec?.maxConcurrentEvacuations}`;
    return { removal: { ...removal, phase: "Waiting" }, finding: unmet("Waiting", message) };
  }

  const late = begun ? [] : unconfigured(context, name);
  const steps = await prepareWorkloads(context, subject, removal, async () => {
    if (late.length === 0) await machines.hold(name, ["terminate"]);
    // Once replicas are moving, it is too late for them to follow their pods.
    return late.length === 0 && !begun;
  });
  const remaining = (removal.remaining ?? []).map((one): Remaining => {
    const { wait, note } = steps.get(one.name) ?? {};
    const { reason, message } = wait ?? one;
    return { ...one, reason, message: note ? `${message} (${note})` : message };
  });
  const held = late.length > 0 || [...steps.values()].some(({ wait }) => wait);
  const wait = verdict.step === "evacuate" && !held && (await callIfDue(context, subject, verdict, judgeAgain));

  const answer = attempts.get(name)?.answer;
  const message = [
    ...(late.length > 0 ? [`waiting for ${some(late)} to be configured, as replicas may have to go there`] : []),
    ...(wait ? [wait] : []),
    describeRemaining(name, remaining),
    ...(answer ? [`LINSTOR says: ${answer}`] : []),
  ].join("\n");
  const phase = begun || attempts.has(name) ? "Evacuating" : "Preparing";
  return { removal: { ...removal, phase, remaining }, finding: unmet("InProgress", message) };
}

/** The satellites that stay, and whose pools are not set up. One of them may be this node's replacement. */
function unconfigured(context: RemovalContext, name: string): string[] {
  const { caches, records } = context;
  return caches.satellites
    .list()
    .filter(({ metadata }) => metadata.name !== name && placementResults(context).get(metadata.name)?.wanted)
    .filter((one) => !records.get(one.metadata.name).removal && currentCondition(one, "Configured")?.status !== "True")
    .map(({ metadata }) => metadata.name)
    .sort();
}

/**
 * LINSTOR resumes nothing by itself, so the call is repeated: when something has changed, and otherwise seldom. Gives
 * what a call waits for.
 */
async function callIfDue(
  context: RemovalContext,
  { name }: RemovalSubject,
  verdict: Verdict,
  judgeAgain: () => Promise<Judged | undefined>,
): Promise<string | undefined> {
  const { attempts, linstor, clock, options } = context;
  const inUse = ({ reason }: Remaining): boolean => reason === "InUse";
  const volumes = verdict.remaining.map((one) => [one.name, inUse(one)]);
  const situation = JSON.stringify([linstor.pools().length, drainedTargets(context, name), volumes]);
  const last = attempts.get(name);
  if (last?.situation === situation && clock.now() - last.atMs < options.resyncMs) return undefined;
  const what = `the evacuation of ${name}`;
  const wait = unavoidableDrains(context, name) ?? (await claim(context, what, EVACUATE_TIMEOUT_MS));
  if (wait) return wait;
  let lingerMs = 0;
  try {
    const fresh = await judgeAgain();
    if (fresh?.verdict.step !== "evacuate" || unavoidableDrains(context, name)) return undefined;
    // Recorded first, because a call that gets no answer may still be running.
    attempts.set(name, { situation, atMs: clock.now(), answer: "" });
    // Shorter than the pause between calls, or one that always fails would hold back every wave.
    lingerMs = options.resyncMs / 2;
    const answer = await flagEvacuating(context, fresh.contents.node, drainedTargets(context, name));
    lingerMs = 0;
    attempts.set(name, { situation, atMs: clock.now(), answer });
    return undefined;
  } finally {
    await release(context, what, lingerMs);
  }
}

/** The nodes, as LINSTOR spells them, on which it could put a replacement although they may go down at any moment. */
function drainedTargets(context: RemovalContext, name: string): string[] {
  return [...drainResult(context).draining].sort().flatMap((other) => {
    const node = other === name ? undefined : context.linstor.node(other)?.node;
    return node && takesReplicas(node) ? [node.name] : [];
  });
}

function unavoidableDrains(context: RemovalContext, name: string): string | undefined {
  const { reach } = context.linstor;
  const drained = drainedTargets(context, name);
  const version = reach.is === "up" ? releaseOf(reach.version) : undefined;
  if (drained.length === 0 || (version && !isOlder(version, "1.33.0"))) return undefined;
  return `waiting for ${some(drained)} to be back from a drain, since LINSTOR before 1.33 cannot be told to put no replica there`;
}

/** Calls LINSTOR's evacuation, and gives what it objected to. */
export async function flagEvacuating(
  { linstor, log, signal }: RemovalContext,
  node: LinstorNode,
  avoid: string[] = [],
): Promise<string> {
  const name = node.name.toLowerCase();
  if (!node.flags.includes("EVACUATE")) {
    await linstor.client.modifyNode(name, { override_props: { [EVACUATING]: "true" } }, { signal });
    log.info({ node: name }, "evacuating a node");
  }
  const codes = await linstor.client
    .evacuateNode(name, { avoid, signal, timeoutMs: EVACUATE_TIMEOUT_MS })
    .catch((error: unknown) => {
      if (error instanceof LinstorError && !error.unanswered) return error.returnCodes;
      throw error;
    });
  await linstor.reread(name);
  return describeReturnCodes(codes.filter(({ severity }) => severity === "error" || severity === "warning"));
}
