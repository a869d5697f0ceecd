/** What an agent on a surviving node does about a peer that DRBD has lost. */
import { DETECTION_MS } from "../../drbd/model/state.ts";
import type { Named } from "../../kube/model/object.ts";
import { COMPONENT, LABEL } from "../../render/names.ts";
import { isClosedHere, isStranded, type Loss, lossesOf, peerOf } from "./evidence.ts";
import { blocked, exemptionOf, leftAlone, namesOf } from "./exemptions.ts";
import {
  emptyVerdict,
  hasLasted,
  type NodeFacts,
  type Notice,
  type PodFacts,
  paceMs,
  resourcesOf,
  SETTLE_MS,
  type Step,
  type Verdict,
  type View,
  type Volume,
} from "./facts.ts";
import { msUntilDead, msUntilSilent, type Signs } from "./liveness.ts";
import { copyRecord, formatRecord, LOST_QUORUM, lostByKey, withTaint } from "./marks.ts";
import { inUseName } from "./objects.ts";
import { isVouchedFor, judgePod, type PeerContext } from "./pod.ts";
import { canWait } from "./restarts.ts";
import { allConfirmed, type Confirmation, isWitness, shouldReport, WITNESS_MS } from "./witnesses.ts";

export type PeerFacts = Signs & {
  /** DRBD's name for it. */
  peerName: string;
  nodeName: string;
  /** This agent's Node. */
  survivor: string;
  node: NodeFacts | undefined;
  serverNow: number;
  /** Whether the satellite at either end is being restarted on purpose, as of `askedAt` on the agent's clock. */
  restarting: boolean;
  askedAt: number;
  /** For how long its kubelet had left a request unanswered by then. */
  unansweredMs: number | undefined;
  /** The peer's pods that have not finished. */
  pods: PodFacts[];
  /** Volumes still attached to the peer that could be taken over. `attachment` is set if its Node is deleted. */
  held: { volume: Volume; attachment?: Named }[];
};

const ATTACHERS = new Set<string | undefined>([COMPONENT.controller, COMPONENT.csiController]);
/** How long past its grace period an evicted pod may take before that is worth an event. */
const STUCK_MS = 20_000;
const ANSWERING_MS = 3 * DETECTION_MS;
const JOB_FINALIZER = "batch.kubernetes.io/job-tracking";

export function judgePeer(view: View, facts: PeerFacts): Verdict {
  const { drbd, now, policy } = view;
  const losses = lossesOf(drbd, facts.peerName);
  // A connection that was closed here says nothing of the node, nor does one that is lost while a satellite restarts.
  const broken = [...losses].flatMap(([name, { peer }]) => (isClosedHere(peer) ? [] : name));
  const mayProbe = broken.length > 0 && !facts.restarting;
  const pingTimeoutMs = Math.min(...broken.map((name) => drbd.settings.get(name)?.pingTimeoutMs ?? 0));
  const untilDeadMs = Math.min(msUntilDead(facts, now), mayProbe ? msUntilSilent(facts, pingTimeoutMs) : Infinity);
  const dead = untilDeadMs === 0;
  const verdict = emptyVerdict(policy.reconcileMs);
  const waitMs = dead ? SETTLE_MS : Math.max(policy.failOverMs, SETTLE_MS);
  const used = new Set(facts.pods.flatMap(resourcesOf));
  const isPlanned = ({ resource, since }: Loss): boolean =>
    // The restart Lease was read at `askedAt`. A later loss may come from a restart announced since.
    (facts.restarting || since > facts.askedAt) &&
    canWait(resource, drbd.settings.get(resource.name), used.has(resource.name), facts.node?.record);
  const settled = new Map(
    [...losses].filter(([, loss]) => hasLasted(loss.since, waitMs, now, verdict) && (dead || !isPlanned(loss))),
  );
  const context: PeerContext = { ...view, ...facts, dead, losses, settled };
  const recheckIn = (ms: number): void => {
    verdict.againMs = Math.min(verdict.againMs, ms);
  };

  const fenced = [...losses.values()].filter((loss) => loss.fenced);
  const awaited = fenced.filter(({ resource }) => used.has(resource.name) || isHeld(resource.name, facts));
  if (!dead && awaited.length > 0) recheckIn(untilDeadMs);
  for (const { since } of awaited) hasLasted(since, SETTLE_MS, now, verdict);
  // Keep checking: until another node takes over, a replacement pod may be scheduled to the lost one.
  for (const { since, peer, resource } of fenced) {
    const moved = peer.roleWhenLost === "Primary" || facts.node?.record.taintedFor.has(resource.name);
    if (moved || used.has(resource.name)) recheckIn(paceMs(now - since, policy));
  }

  const causes: Volume[] = [];
  const vouched: Volume[] = [];
  const reported: string[] = [];
  for (const pod of facts.pods) {
    const outcome = judgePod(pod, context);
    if (outcome.is === "unaffected") verdict.notices.push(...strandedNotices(pod, context, facts, verdict));
    else if (outcome.is === "movable") {
      causes.push(...outcome.lost);
      move(pod, outcome.lost, context, facts, verdict);
    } else {
      if (outcome.exemption) verdict.notices.push(leftAlone(pod, facts.nodeName, outcome.exemption));
      if (outcome.is === "exempt") continue;
      const { lost, doubted, confirmations } = outcome;
      const wanted = lost.filter((volume) => shouldVouch(volume, doubted, context));
      if (allConfirmed(confirmations)) vouched.push(...wanted);
      if (reports(confirmations, doubted, wanted.length > 0, context))
        reported.push(...confirmations.map(({ resource }) => resource));
      if (dead) recheckIn(WITNESS_MS / 3);
    }
  }

  let attachers: Step[] = [];
  if (dead) {
    // All members of a consistency group go together, since only one node can be Primary for them.
    const free = facts.held.filter(
      ({ volume: { resource, nfs } }) => settled.get(resource)?.fenced && !nfs && !used.has(resource),
    );
    causes.push(...free.map(({ volume }) => volume));
    attachers = attacherSteps(causes, used, context, facts);
    verdict.steps.push(...attachers, ...releaseSteps(free, facts));
  }
  verdict.steps.unshift(...markSteps(causes, vouched, reported, attachers.length > 0, context));
  return verdict;
}

const isHeld = (name: string, { held }: PeerFacts): boolean => held.some(({ volume }) => volume.resource === name);

function quorumWarning(about: Named, action: string, message: string, related?: Named): Notice {
  return { about, related, type: "Warning", reason: "VolumeWithoutQuorum", action, message };
}

function move(pod: PodFacts, lost: Volume[], { dead }: PeerContext, facts: PeerFacts, verdict: Verdict): void {
  const { nodeName, serverNow } = facts;
  const overdueMs = serverNow - (pod.deadline ?? Infinity);
  if (pod.heldBy.length > 0) {
    const message = `This pod is deleted, but its volumes stay on node ${nodeName} until these finalizers are removed: ${pod.heldBy.join(", ")}.`;
    // A Job may wait for its pod to end, which a dead kubelet never reports.
    if (dead && pod.heldBy.includes(JOB_FINALIZER)) {
      const why = `node ${nodeName} is dead, and the pod's Job waits for it to end`;
      verdict.steps.push({ do: "fail", pod: pod.ref, why, resources: resourcesOf(pod), notices: [] });
    } else if (overdueMs > STUCK_MS / 4) verdict.notices.push(blocked(pod, "Finalizers", message));
  } else if (dead || pod.deadline === undefined) {
    const why = `node ${nodeName} ${dead ? "is dead" : "is cut off"}, and a survivor can take over ${namesOf(lost)}`;
    const message = `${dead ? "Deleted" : "Evicted"}, because ${why}.`;
    verdict.steps.push({
      do: dead ? "delete" : "evict",
      pod: pod.ref,
      why,
      resources: resourcesOf(pod),
      notices: [{ ...quorumWarning(pod.ref, "EvictedPod", message, lost[0]?.ref), once: dead ? "deleted" : "evicted" }],
    });
  } else if (overdueMs > STUCK_MS) {
    const message = `This pod does not end, and keeps ${namesOf(lost)} on node ${nodeName}, which is alive. Check the ha-controller pod there, or power the node off.`;
    verdict.notices.push(blocked(pod, "StuckTerminating", message));
  }
}

/** Whether to record under `lostBy` that this node has lost the peer, for the other survivors to see. */
function reports(
  confirmations: Confirmation[],
  doubted: Volume[],
  wantsToVouch: boolean,
  { losses, now }: PeerContext,
): boolean {
  // An agent that cannot move the pod still answers one that can, but not for ever: the pod may never be movable.
  const recent = confirmations.some(({ resource }) => now - (losses.get(resource)?.since ?? now) < ANSWERING_MS);
  if (doubted.length > 0 && recent && confirmations.some(({ asked }) => asked)) return true;
  return (doubted.length === 0 || wantsToVouch || recent) && shouldReport(confirmations);
}

/** Whether to record under `promotable` that this node can take the volume over, for the agent that moves the pod. */
function shouldVouch({ resource }: Volume, doubted: Volume[], context: PeerContext): boolean {
  const { noQuorum, promotable } = context.node?.record ?? {};
  const own = promotable?.get(resource);
  // A live node's own agent decides, and only once it has lost quorum itself is there anything to decide.
  if (!context.dead) return own === undefined && (noQuorum?.has(resource) ?? false);
  if (own === undefined) return doubted.some((other) => !isSeenFromHere(other, context));
  // An entry is renewed only in answer to a newer one, so a pod that can never move causes no repeated writes.
  const times = doubted.map((other) => promotable?.get(other.resource));
  const answerable = times.every((time) => time !== undefined) && times.some((time = 0) => time >= own);
  return answerable && (times.some((time = 0) => time > own) || !isVouchedFor({ resource }, context));
}

/** Whether this node has the volume's state first-hand: it is still connected to the peer, or has itself lost it. */
function isSeenFromHere({ resource }: Volume, { drbd, peerName, losses }: PeerContext): boolean {
  const local = drbd.resources.get(resource);
  const peer = local && peerOf(local, peerName);
  return losses.has(resource) || (peer !== undefined && peer.lostSince === undefined);
}

function strandedNotices(pod: PodFacts, context: PeerContext, { nodeName }: PeerFacts, verdict: Verdict): Notice[] {
  const stranded = pod.uses.flatMap(({ volume }) => {
    const resource = context.drbd.resources.get(volume.resource);
    const peer = resource && peerOf(resource, context.peerName);
    const stuck = peer && isStranded(resource, peer) && hasLasted(peer.lostSince, DETECTION_MS, context.now, verdict);
    return stuck && !volume.nfs ? [volume] : [];
  });
  if (!context.dead || stranded.length === 0) return [];
  const message = `Node ${nodeName} does not answer, but DRBD lets no survivor take over ${namesOf(stranded)}: they lack quorum or current data. Bring the missing nodes back.`;
  return [blocked(pod, "NoPromotableReplica", message)];
}

/** Nothing can be attached elsewhere while the LINSTOR or CSI controller is on the dead node. */
function attacherSteps(causes: Volume[], used: Set<string>, context: PeerContext, facts: PeerFacts): Step[] {
  const underWay = [...context.settled].flatMap(([name, { fenced, peer }]) => {
    const left = !used.has(name) && (facts.node?.record.taintedFor.has(name) || peer.roleWhenLost === "Primary");
    return fenced && (left || causes.some(({ resource }) => resource === name)) ? [name] : [];
  });
  if (underWay.length === 0) return [];
  const why = `node ${facts.nodeName} is dead, and its volumes cannot be attached elsewhere without this pod`;
  return facts.pods
    .filter((pod) => ATTACHERS.has(pod.labels?.[LABEL.component]) && pod.uses.length + pod.heldBy.length === 0)
    .filter((pod) => !exemptionOf(pod, [], context.policy))
    .map(({ ref }) => {
      const notices = [{ ...quorumWarning(ref, "EvictedPod", `Deleted, because ${why}.`), once: "deleted" }];
      return { do: "delete", pod: ref, why, resources: underWay, notices };
    });
}

function releaseSteps(free: PeerFacts["held"], { node, nodeName }: PeerFacts): Step[] {
  const why = `node ${nodeName} is dead, and no pod there uses the volume`;
  if (!node) {
    return free.flatMap(({ attachment, volume }) => {
      if (!attachment) return [];
      const notices = [quorumWarning(attachment, "VolumeAttachmentDeleted", `Deleted, because ${why}.`, volume.ref)];
      return [{ do: "detach", attachment, why, resources: [volume.resource], notices }];
    });
  }
  const volumes = free.map(({ volume }) => volume);
  const names = new Set(volumes.map(inUseName));
  const volumesInUse = node.volumesInUse.filter((name) => !names.has(name));
  if (volumesInUse.length === node.volumesInUse.length) return [];
  const notices = volumes.map(({ ref }) => quorumWarning(ref, "ReleasedVolume", `Released, because ${why}.`, node.ref));
  return [{ do: "release", node, volumesInUse, why, resources: volumes.map(({ resource }) => resource), notices }];
}

function markSteps(
  causes: Volume[],
  vouched: Volume[],
  reported: string[],
  steer: boolean,
  context: PeerContext,
): Step[] {
  const { node, policy, survivor, serverNow } = context;
  if (!node) return [];
  const record = copyRecord(node.record);
  let { taints } = node;
  for (const { resource } of vouched) record.promotable.set(resource, serverNow);
  for (const resource of reported) {
    const loss = context.losses.get(resource);
    if (loss && isWitness(loss)) record.lostBy.set(lostByKey(resource, survivor), serverNow);
  }
  const added = policy.taints ? causes.filter(({ resource }) => !record.taintedFor.has(resource)) : [];
  for (const { resource, ref } of added) record.taintedFor.set(resource, ref.metadata.name);
  // This tells the lost node's own agent that another node has quorum, whatever its other peers report.
  const unrecorded = policy.taints ? causes.filter(({ resource }) => !record.promotable.has(resource)) : [];
  for (const { resource } of unrecorded) record.promotable.set(resource, serverNow);
  if (policy.taints && (causes.length > 0 || steer)) taints = withTaint(taints, LOST_QUORUM, serverNow);
  // The controllers tolerate NoSchedule, and the dead node would be the emptiest one for their replacements.
  if (policy.taints && steer) taints = withTaint(taints, LOST_QUORUM, serverNow, "PreferNoSchedule");
  if (taints === node.taints && formatRecord(record) === formatRecord(node.record)) return [];

  const why = `survivors can take over ${namesOf([...causes, ...vouched]) || "its volumes"}`;
  const message = `Tainted with ${LOST_QUORUM}, because it has lost ${namesOf(added)}.`;
  const notice: Notice = {
    about: node.ref,
    type: "Warning",
    reason: "NodeStorageQuorumLost",
    action: "TaintedNode",
    message,
  };
  const resources = [...causes, ...vouched].map(({ resource }) => resource).concat(reported);
  return [{ do: "mark", node, taints, record, why, resources, notices: added.length > 0 ? [notice] : [] }];
}
