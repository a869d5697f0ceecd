/** What an agent does about its own node. */
import { quorumFences } from "../../drbd/model/settings.ts";
import type { DrbdState, Resource } from "../../drbd/model/state.ts";
import { exemptionOf, leftAlone, namesOf, stillLive, withoutQuorum } from "./exemptions.ts";
import {
  emptyVerdict,
  hasLasted,
  type Notice,
  type PodFacts,
  paceMs,
  resourcesOf,
  SETTLE_MS,
  type Verdict,
  type View,
  type Volume,
} from "./facts.ts";
import { pausedNotices } from "./restarts.ts";
import { judgeTaints, type OwnFacts, pausedBy } from "./taints.ts";

/** Since when the resource has been unusable on this node. A suspension by a user does not count. */
export function downSince({ suspended, suspendedSince, failingSince, noQuorumSince }: Resource): number | undefined {
  const starved = suspended.includes("no-data") ? suspendedSince : undefined;
  const times = [failingSince, noQuorumSince, starved].filter((time) => time !== undefined);
  return times.length > 0 ? Math.min(...times) : undefined;
}

function isFenced(resource: Resource, { settings }: DrbdState): boolean {
  const options = settings.get(resource.name);
  return options !== undefined && quorumFences(resource, options);
}

export function judgeOwn(view: View, facts: OwnFacts): Verdict {
  const { drbd, now, policy } = view;
  const verdict = emptyVerdict(Infinity);
  verdict.steps.push(...judgeTaints(view, facts, verdict));
  for (const resource of drbd.resources.values()) {
    const since = downSince(resource);
    if (since === undefined) continue;
    const inUse = resource.role === "Primary" || facts.pods.some((pod) => resourcesOf(pod).includes(resource.name));
    verdict.againMs = Math.min(verdict.againMs, inUse ? paceMs(now - since, policy) : policy.reconcileMs);
    const restart = pausedBy(resource, view, facts);
    if (!restart) demote(resource, view, facts, verdict);
    else if (resource.failingSince === undefined) verdict.notices.push(...pausedNotices(resource, facts.pods, restart));
  }
  for (const pod of facts.pods) evict(pod, view, facts, verdict);
  return verdict;
}

/**
 * Forces a suspended Primary to Secondary. That fails its hanging writes, so it is done only to let a pod terminate.
 */
function demote(resource: Resource, { drbd, now, policy }: View, facts: OwnFacts, verdict: Verdict): void {
  const { name, role, suspended, suspendedSince } = resource;
  const volume = facts.volumes.get(name);
  if (role !== "Primary" || !volume || volume.nfs || !isFenced(resource, drbd)) return;
  if (!suspended.every((cause) => cause === "quorum" || cause === "no-data")) return;
  const users = facts.pods.filter((pod) => resourcesOf(pod).includes(name));
  const staying = users.filter(({ deadline }) => deadline === undefined);
  // A pod that has not started may be the one that is mounting it, unless it only replaces one that has to end.
  const ending = users.some(({ started, deadline }) => started && deadline !== undefined);
  if (staying.some(({ started }) => started || !ending)) return;
  if (!hasLasted(suspendedSince, policy.failOverMs, now, verdict)) return;
  const why = `its I/O is suspended on node ${facts.node.ref.metadata.name}, and its pods there are terminating or gone`;
  const notices = [volume.ref, ...(volume.claim ? [volume.claim] : [])].map((about): Notice => {
    const message = `Forced to Secondary, because ${why}.`;
    return { about, type: "Warning", reason: "VolumeWithoutQuorum", action: "ForcedVolumeDemotion", message };
  });
  verdict.steps.push({ do: "demote", resource: name, why, resources: [name], notices });
}

function evict(pod: PodFacts, view: View, facts: OwnFacts, verdict: Verdict): void {
  const [{ drbd, now, policy }, { node }] = [view, facts];
  if (pod.deadline !== undefined) return;
  const where = (test: (resource: Resource) => boolean): Volume[] =>
    pod.uses.flatMap(({ volume }) => {
      const resource = drbd.resources.get(volume.resource);
      return resource && !volume.nfs && test(resource) ? [volume] : [];
    });
  const lacksQuorum = ({ noQuorumSince }: Resource): boolean =>
    hasLasted(noQuorumSince, Math.max(policy.failOverMs, SETTLE_MS), now, verdict);

  // Forced failures last until the pod closes the device, so there is nothing to wait for.
  const failing = where(
    (resource) =>
      (hasLasted(resource.failingSince, SETTLE_MS, now, verdict) ||
        (drbd.settings.get(resource.name)?.onNoQuorum === "io-error" && lacksQuorum(resource))) &&
      (pod.started || isHeldOpenBy(pod, resource, view, facts, verdict)),
  );
  if (!pod.started && failing.length === 0) return;
  // A survivor that cannot tell whether this pod still works records `promotable`, and leaves the decision here.
  const offered = where((resource) => lacksQuorum(resource) && node.record.promotable.has(resource.name));
  const down = where((resource) => downSince(resource) !== undefined);
  const lost = failing.length > 0 ? failing : offered;
  if (lost.length === 0) return;
  if (failing.length === 0 && down.some((volume) => !offered.includes(volume))) return;

  const fenced = where((resource) => isFenced(resource, drbd));
  const others = pod.uses.map(({ volume }) => volume).filter((volume) => !volume.nfs && !down.includes(volume));
  const live = others.filter((volume) => fenced.includes(volume) || !policy.unsafePods);
  const exemption =
    exemptionOf(pod, lost, policy) ??
    (lost.some((volume) => fenced.includes(volume)) ? undefined : withoutQuorum(lost)) ??
    (live.length > 0 && !(failing.length > 0 && wouldStart(pod, view, facts)) ? stillLive(live) : undefined);
  if (exemption) return void verdict.notices.push(leftAlone(pod, node.ref.metadata.name, exemption));

  const [reason, why] =
    failing.length > 0
      ? ["VolumeForcingIoErrors", `${namesOf(lost)} returns I/O errors`]
      : ["VolumeWithoutQuorum", `${namesOf(lost)} has no quorum here, and a survivor can take over`];
  const notice = { about: pod.ref, related: lost[0]?.ref, reason, action: "EvictedPod", once: "evicted" };
  const notices: Notice[] = [{ ...notice, type: "Warning", message: `Evicted, because ${why}.` }];
  verdict.steps.push({ do: "evict", pod: pod.ref, why, resources: resourcesOf(pod), notices });
}

/**
 * Whether a pod that has not started is what keeps a failed volume open. Its kubelet has mounted the volume, and never
 * mounts it anew. A slow start, or a wait for an earlier pod's mount to go, is no reason to evict.
 */
function isHeldOpenBy(
  pod: PodFacts,
  resource: Resource,
  { now, policy }: View,
  facts: OwnFacts,
  verdict: Verdict,
): boolean {
  const isOpen = resource.failingSince !== undefined || resource.role === "Primary";
  const users = facts.pods.filter((other) => resourcesOf(other).includes(resource.name));
  if (!isOpen || users.some(({ started, deadline }) => started || deadline !== undefined)) return false;
  const waitMs = Math.max(policy.failOverMs, SETTLE_MS);
  return facts.serverNow - pod.scheduledAt >= waitMs && hasLasted(downSince(resource), waitMs, now, verdict);
}

/**
 * Whether a replacement could have all of the pod's volumes, either here or elsewhere. If not, a pod that still has a
 * working volume is worth more than a pending one. An eviction unmounts the working ones in good order.
 */
function wouldStart(pod: PodFacts, { drbd }: View, { node }: OwnFacts): boolean {
  const resources = pod.uses.flatMap(({ volume }) => {
    const resource = drbd.resources.get(volume.resource);
    return volume.nfs || (!resource && !pod.started) ? [] : [resource];
  });
  const worksHere = (resource: Resource): boolean =>
    resource.noQuorumSince === undefined && !resource.suspended.includes("no-data");
  const worksElsewhere = (resource: Resource): boolean =>
    worksHere(resource)
      ? [...resource.peers.values()].some(
          ({ lostSince, devices }) =>
            lostSince === undefined &&
            devices.size > 0 &&
            [...devices.values()].every(({ disk }) => disk === "UpToDate"),
        )
      : node.record.promotable.has(resource.name);
  return [worksHere, worksElsewhere].some((works) => resources.every((resource) => resource && works(resource)));
}
