/** One pass of one node's removal. Each begins from what LINSTOR and Kubernetes show, so any can be the first. */

import { isDeepStrictEqual } from "node:util";
import type { Removal } from "../../../api/removal.ts";
import { met, unknown, unmet, unmetBecause } from "../../../decide/findings.ts";
import { CONFIRMATION_PREFIX, type Intent, keyFor, REQUEST_PREFIX } from "../../../decide/removal/intent.ts";
import { progressSince } from "../../../decide/removal/progress.ts";
import { deletedByEvacuation } from "../../../decide/removal/workloads.ts";
import type { ConditionResult } from "../../../kube/model/conditions.ts";
import { timestamp } from "../../../kube/model/object.ts";
import type { Next } from "../../../kube/queue.ts";
import { SATELLITE_FINALIZER } from "../../../render/names.ts";
import { messageOf } from "../../../runtime/errors.ts";
import type { Cluster, Context } from "../../manager/context.ts";
import { deletePod } from "../../manager/requests.ts";
import { persistentVolumes } from "../../manager/volumes.ts";
import { claim, release } from "../rollout/claims.ts";
import { type Job, pollAgain, type RemovalContext, type RemovalSubject } from "./context.ts";
import { evacuate, flagEvacuating } from "./evacuate.ts";
import { readNode, setClosed } from "./linstor.ts";
import { forgetDisks } from "./lost-voters.ts";
import { amendAnnotation, setFinalizer } from "./metadata.ts";
import { type Judged, planStep, planStop } from "./plan.ts";
import { attachedTo, clearMarks, volumesOf } from "./workloads.ts";

/** Each pass of an evacuation lists the attachments, so one that stays in its phase polls a larger cluster less often. */
const REST_MS_PER_VOLUME = 3;

export async function removeNode(context: RemovalContext, subject: RemovalSubject, intent: Intent): Promise<Next> {
  const { linstor, records, clock, signal } = context;
  const { name, satellite } = subject;
  if (linstor.reach.is === "unknown") return "onChange";
  // A node that has been removed costs nothing from then on.
  if (!satellite && (linstor.reach.is === "down" || !linstor.node(name))) {
    if (linstor.reach.is === "up") await finish(context, subject);
    return "onChange";
  }
  const earlier = records.get(name).removal;
  const removal: Removal =
    earlier?.action === intent.action
      ? { ...earlier, ...intent }
      : { ...intent, phase: "Blocked", since: timestamp(clock.date()), moved: earlier?.moved };
  const job = { ...subject, removal };
  if (linstor.reach.is === "down") {
    const why = "the LINSTOR controller does not answer, so the satellite, its finalizer and its Machine's hooks stay";
    publish(context, name, removal, unknown("ControllerUnreachable", why));
    return "onChange";
  }
  try {
    return await context.exclusively(() => pass(context, job));
  } catch (error) {
    signal.throwIfAborted();
    publish(context, name, records.get(name).removal ?? removal, unmet("Error", `${messageOf(error)}; trying again`));
    throw error;
  }
}

/** `finding` describes the current step. */
function publish({ records }: RemovalContext, name: string, removal: Removal, finding: ConditionResult): void {
  const evacuated = removal.phase === "Evacuated" || removal.phase === "Stopping";
  const findings =
    removal.action !== "Evacuate"
      ? { SatelliteEvacuated: undefined, SatelliteDeleted: finding }
      : evacuated
        ? { SatelliteEvacuated: met(`${name} holds no volume and no snapshot`, "Completed"), SatelliteDeleted: finding }
        : { SatelliteEvacuated: finding, SatelliteDeleted: unmet("Waiting", "the node is evacuated first") };
  records.update(name, { removal, restoration: undefined, findings: { ...findings, SatelliteRestored: undefined } });
}

async function pass(context: RemovalContext, job: Job): Promise<Next> {
  const { name, cluster, satellite } = job;
  const { action, cause } = job.removal;
  if (!(await stillHolds(context, job))) return { afterMs: 100 };
  const judged = await judge(context, job);
  if (!judged) return cause === "MachineDeleted" ? awaitNodeDeletion(context, job) : finish(context, job);
  const { contents, verdict } = judged;
  const confirmation = verdict.reason === "ConfirmationRequired" ? verdict.confirmation : undefined;
  const removal = { ...job.removal, ...progressSince(job.removal, verdict.remaining), confirmation };

  const warn = (reason: string, message: string): boolean =>
    context.events.record(satellite ?? cluster, { type: "Warning", reason, message }, context.signal);
  if (verdict.step === "refuse") {
    // The request is withdrawn, or it would take effect at the node's next reboot.
    warn(verdict.reason, verdict.message);
    await amendAnnotation(context, job, REQUEST_PREFIX);
    return "onChange";
  }
  // Nothing is done that the satellite's status has not announced.
  if (satellite && satellite.status?.removal?.action !== action) {
    const phase = action === "Evacuate" ? "Waiting" : "Blocked";
    const message = `${action} begins (${cause}); to cancel it, run \`zea node restore ${name}\``;
    publish(context, name, { ...removal, phase }, unmet("Waiting", message));
    warn("RemovalStarted", message);
    return pollAgain(context, "soon");
  }
  if (verdict.step === "unregister") {
    if (cause !== "MachineDeleted") return unregister(context, { ...job, removal }, judged);
    if (!contents.node.flags.includes("EVACUATE")) await flagEvacuating(context, contents.node);
    return awaitNodeDeletion(context, { ...job, removal });
  }

  if (action !== "Lost") await setClosed(context, contents.node, true);
  // Machine hooks that are left from an earlier policy would block the drain that this waits for.
  if (action === "Delete") await context.machines.hold(name, []);
  if (action === "Evacuate") {
    const result = await evacuate(context, { ...job, removal }, judged, () => judge(context, job));
    publish(context, name, result.removal, result.finding);
    const { phase } = result.removal;
    const leastMs = phase === job.removal.phase ? REST_MS_PER_VOLUME * persistentVolumes(context).size : 0;
    return pollAgain(context, ["Waiting", "Blocked"].includes(phase) ? "later" : "soon", leastMs);
  }
  const command = `kubectl annotate linstorcluster ${cluster.metadata.name} --overwrite ${keyFor(CONFIRMATION_PREFIX, name)}=${confirmation}`;
  const remedy = `\nTo keep the data, run \`zea node evacuate ${name}\` or \`zea node restore ${name}\`. To lose it, run \`${command}\`.`;
  const finding = unmetBecause(verdict, `${verdict.message}${confirmation ? remedy : ""}`);
  publish(context, name, { ...removal, phase: "Blocked" }, finding);
  return pollAgain(context, "later");
}

/** The cache may not show yet that the removal was cancelled, or that it is the whole cluster that is being deleted. */
async function stillHolds({ client, caches, signal }: Context, { name, cluster }: Job): Promise<boolean> {
  const live = await client.get(caches.clusters.resource, cluster.metadata, { signal });
  const relevant = ({ metadata }: Cluster): unknown[] => [
    metadata.uid,
    metadata.generation,
    metadata.deletionTimestamp,
    ...[REQUEST_PREFIX, CONFIRMATION_PREFIX].map((prefix) => metadata.annotations?.[keyFor(prefix, name)]),
  ];
  return live !== undefined && isDeepStrictEqual(relevant(live), relevant(cluster));
}

/** Reads LINSTOR, and plans the next step. Undefined once LINSTOR no longer has the node. */
async function judge(context: RemovalContext, job: Job): Promise<Judged | undefined> {
  const { caches, linstor, signal } = context;
  const { name, removal } = job;
  const attached =
    removal.action === "Delete" && caches.nodes.get(name) ? await attachedTo(context, name) : new Set<string>();
  const contents = await readNode(linstor.client, name, { signal }, removal.action === "Evacuate" ? "own" : "all");
  if (!contents) return undefined;
  // In later phases `prepareWorkloads` lists them, and says when each is deleted.
  const isQueued = removal.action === "Evacuate" && (removal.phase === "Blocked" || removal.phase === "Waiting");
  const names = new Set(contents.resources.map((one) => one.name));
  const deleted = deletedByEvacuation(isQueued ? await volumesOf(context, names) : []);
  return { contents, verdict: planStep(context, job, removal.action, { ...contents, attached, deleted }) };
}

/**
 * The satellite is stopped first. LINSTOR then cannot erase anything on the node, and no pod is left that would be
 * registered again. Each pass up to the last has judged the removal anew, and a bad verdict starts the satellite again.
 */
async function unregister(context: RemovalContext, job: Job, judged: Judged): Promise<Next> {
  const { applier, linstor, options } = context;
  const { name, removal } = job;
  const stopping = `stopping the satellite, after which ${name} leaves LINSTOR`;
  const waiting = (message = stopping): Next => {
    publish(context, name, { ...removal, phase: "Stopping" }, unmet("InProgress", message));
    return { afterMs: Math.min(1_000, options.resyncMs) };
  };
  const plan = planStop(context, job, judged);
  if (plan.act === "wait") return waiting(plan.why);
  if (plan.act === "drop") {
    await dropNode(context, job, judged);
    return (await linstor.reread(name)) ? waiting(`waiting for LINSTOR to delete ${name}`) : finish(context, job);
  }
  if (plan.hasReplicas) {
    // A drain that was judged before the status said `Stopping` has either been recorded by now, or is judged anew.
    const what = `the removal of ${name}`;
    const wait = await claim(context, what, options.resyncMs);
    if (wait) return waiting(wait);
    const fresh = await judge(context, job).finally(() => release(context, what));
    if (fresh?.verdict.step !== "unregister") return waiting();
  }
  for (const daemonSet of plan.daemonSets) await applier.delete(daemonSet);
  for (const pod of plan.running) await deletePod(context, pod);
  return waiting();
}

async function dropNode(context: Context, job: Job, { contents, verdict }: Judged): Promise<void> {
  const { remaining, confirmation } = verdict;
  const { linstor, events, log, signal } = context;
  const { name, cluster, removal } = job;
  if (remaining.length === 0 && !contents.node.flags.includes("EVICTED")) {
    await linstor.client.deleteNode(name, { signal });
  } else {
    await forgetDisks(context, contents);
    await linstor.client.loseNode(name, { signal });
  }
  const dropped = remaining.map((one) => one.name);
  log.info({ node: name, action: removal.action, dropped, confirmation }, "removed a node from LINSTOR");
  const message = `${name} has left LINSTOR${dropped.length > 0 ? `, with its part of ${dropped.join(", ")}` : ""}`;
  events.record(cluster, { type: confirmation ? "Warning" : "Normal", reason: "NodeRemoved", message }, signal);
}

/** Cluster API deletes the Node once the hooks are off. Before that, a deleted satellite would only be made again. */
async function awaitNodeDeletion(context: RemovalContext, { name, removal }: Job): Promise<Next> {
  if (removal.phase !== "Evacuated") await clearMarks(context, name);
  const finding = unmet("Waiting", "the satellite goes when Cluster API has deleted the Node");
  publish(context, name, { ...removal, ...progressSince(removal, []), phase: "Evacuated" }, finding);
  await context.machines.hold(name, []);
  return pollAgain(context, "later");
}

/** Only now is the LinstorSatellite deleted: a deletion could not have been taken back. */
async function finish(context: RemovalContext, subject: RemovalSubject): Promise<Next> {
  const { name, satellite } = subject;
  const { applier, records, machines, attempts } = context;
  // Whatever its action is now, it may have begun as an evacuation.
  if (records.get(name).removal) await clearMarks(context, name);
  await amendAnnotation(context, subject, CONFIRMATION_PREFIX);
  attempts.delete(name);
  if (!satellite) records.forget(name);
  else {
    if (!(await machines.hold(name, []))) return "retry";
    if (!satellite.metadata.deletionTimestamp) await applier.delete(satellite);
    await setFinalizer(context, satellite, SATELLITE_FINALIZER, false);
  }
  return "onChange";
}
