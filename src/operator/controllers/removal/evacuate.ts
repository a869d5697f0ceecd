/** An evacuation with volumes left to move. It waits for a free slot, prepares the workloads, then moves replicas. */

import type { Remaining, Removal } from "../../../api/removal.ts";
import { unmet, unmetBecause } from "../../../decide/findings.ts";
import { takesReplicas } from "../../../decide/nodes/availability.ts";
import { aheadOf } from "../../../decide/removal/intent.ts";
import { describeRemaining, type Verdict } from "../../../decide/removal/step.ts";
import { type ConditionResult, currentCondition } from "../../../kube/model/conditions.ts";
import { isOlder, releaseOf } from "../../../kube/model/release.ts";
import { LinstorError } from "../../../linstor/client.ts";
import type { LinstorNode } from "../../../linstor/model/objects.ts";
import { describeReturnCodes } from "../../../linstor/model/return-codes.ts";
import { some } from "../../../runtime/model/words.ts";
import type { Context, State } from "../../manager/context.ts";
import { namesIn } from "../../manager/watch.ts";
import { drainResult } from "../drain/results.ts";
import { placementResults } from "../placement/results.ts";
import { claim, release } from "../rollout/claims.ts";
import type { Job, RemovalContext, RemovalState } from "./context.ts";
import { EVACUATING } from "./linstor.ts";
import type { Judged } from "./plan.ts";
import { prepareWorkloads } from "./workloads.ts";

type Judge = () => Promise<Judged | undefined>;
type Result = { removal: Removal; finding: ConditionResult };

/** LINSTOR answers once every replacement has been created. */
const EVACUATE_TIMEOUT_MS = 120_000;

/** What keeps the evacuation from preparing its workloads, if anything does. */
function planWait(state: RemovalState, job: Job, { contents, verdict }: Judged): Result | undefined {
  const { name, cluster, removal } = job;
  const begun = contents.node.flags.includes("EVACUATE");
  if (verdict.reason === "NodeOffline")
    return {
      removal: { ...removal, phase: begun ? "Evacuating" : "Blocked" },
      finding: unmetBecause(verdict, verdict.message),
    };
  const others = namesIn(state.caches.satellites).flatMap((node) => {
    const other = node === name ? undefined : state.records.get(node).removal;
    return other?.action === "Evacuate" ? [{ ...other, node }] : [];
  });
  const limit = cluster.spec?.maxConcurrentEvacuations;
  const ahead = begun ? [] : aheadOf({ ...removal, node: name }, others, limit);
  const message = `waiting for ${some(ahead)}, since spec.maxConcurrentEvacuations is ${limit}`;
  return ahead.length > 0
    ? { removal: { ...removal, phase: "Waiting" }, finding: unmet("Waiting", message) }
    : undefined;
}

/** Waits for satellites that stay, and whose pools are not set up. One of them may be this node's replacement. */
function awaitedPools(state: RemovalState, name: string): string | undefined {
  const late = state.caches.satellites
    .list()
    .flatMap((one) => (currentCondition(one, "Configured")?.status === "True" ? [] : one.metadata.name))
    .filter(
      (other) => other !== name && placementResults(state).get(other)?.wanted && !state.records.get(other).removal,
    );
  return late.length > 0
    ? `waiting for ${some(late.sort())} to be configured, as replicas may have to go there`
    : undefined;
}

/** `avoid` are the nodes, as LINSTOR spells them, that could get a replacement although they may go down at any moment. */
function planCall(
  state: State,
  name: string,
  { remaining }: Verdict,
): { situation: string; avoid: string[]; wait?: string } {
  const { linstor } = state;
  const avoid = [...drainResult(state).draining].sort().flatMap((other) => {
    const node = other === name ? undefined : linstor.node(other)?.node;
    return node && takesReplicas(node) ? [node.name] : [];
  });
  const situation = JSON.stringify([
    linstor.pools().length,
    avoid,
    remaining.map((one) => [one.name, one.reason === "InUse"]),
  ]);
  const version = linstor.reach.is === "up" ? releaseOf(linstor.reach.version) : undefined;
  if (avoid.length === 0 || (version && !isOlder(version, "1.33.0"))) return { situation, avoid };
  const wait = `waiting for ${some(avoid)} to be back from a drain, since LINSTOR before 1.33 cannot be told to put no replica there`;
  return { situation, avoid, wait };
}

export async function evacuate(context: RemovalContext, job: Job, judged: Judged, again: Judge): Promise<Result> {
  const { machines, attempts } = context;
  const [{ name, removal }, { contents, verdict }] = [job, judged];
  if (verdict.step !== "evacuate") attempts.delete(name);
  const waiting = planWait(context, job, judged);
  if (waiting?.removal.phase === "Waiting") await machines.hold(name, ["drain", "terminate"]);
  if (waiting) return waiting;

  const begun = contents.node.flags.includes("EVACUATE");
  const late = begun ? undefined : awaitedPools(context, name);
  const steps = await prepareWorkloads(context, job, async () => {
    if (!late) await machines.hold(name, ["terminate"]);
    // Once replicas are moving, it is too late for them to follow their pods.
    return !late && !begun;
  });
  const remaining = (removal.remaining ?? []).map((one): Remaining => {
    const { wait, note } = steps.get(one.name) ?? {};
    const { reason, message } = wait ?? one;
    return { ...one, reason, message: note ? `${message} (${note})` : message };
  });
  const held = late || [...steps.values()].some(({ wait }) => wait);
  const wait = verdict.step === "evacuate" && !held && (await callIfDue(context, name, verdict, again));

  const answer = attempts.get(name)?.answer;
  const lines = [late, wait, describeRemaining(name, remaining), answer && `LINSTOR says: ${answer}`].filter(Boolean);
  const phase = begun || attempts.has(name) ? "Evacuating" : "Preparing";
  return { removal: { ...removal, phase, remaining }, finding: unmet("InProgress", lines.join("\n")) };
}

/**
 * LINSTOR resumes nothing by itself, so the call is repeated: when something has changed, and otherwise seldom. Gives
 * what a call waits for.
 */
async function callIfDue(
  context: RemovalContext,
  name: string,
  verdict: Verdict,
  again: Judge,
): Promise<string | undefined> {
  const { attempts, clock, options } = context;
  const [{ situation, wait: drained }, last] = [planCall(context, name, verdict), attempts.get(name)];
  if (last?.situation === situation && clock.now() - last.atMs < options.resyncMs) return undefined;
  const what = `the evacuation of ${name}`;
  const wait = drained ?? (await claim(context, what, EVACUATE_TIMEOUT_MS));
  if (wait) return wait;
  let lingerMs = 0;
  try {
    const fresh = await again();
    const call = planCall(context, name, verdict);
    if (fresh?.verdict.step !== "evacuate" || call.wait) return undefined;
    // Recorded first, because a call that gets no answer may still be running.
    attempts.set(name, { situation, atMs: clock.now(), answer: "" });
    // Shorter than the pause between calls, or one that always fails would hold back every wave.
    lingerMs = options.resyncMs / 2;
    const answer = await flagEvacuating(context, fresh.contents.node, call.avoid);
    lingerMs = 0;
    attempts.set(name, { situation, atMs: clock.now(), answer });
    return undefined;
  } finally {
    await release(context, what, lingerMs);
  }
}

/** Calls LINSTOR's evacuation, and gives what it objected to. */
export async function flagEvacuating(context: Context, node: LinstorNode, avoid: string[] = []): Promise<string> {
  const { linstor, log, signal } = context;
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
