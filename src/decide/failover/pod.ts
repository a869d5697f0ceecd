/** Whether one pod on a lost peer may be moved. */

import { quorumFences } from "../../drbd/model/settings.ts";
import { DETECTION_MS } from "../../drbd/model/state.ts";
import { type Loss, peerOf, showsCutOff } from "./evidence.ts";
import { type Exemption, exemptionOf, namesOf, notStarted, stillLive, withoutQuorum } from "./exemptions.ts";
import type { NodeFacts, PodFacts, View, Volume } from "./facts.ts";
import { inUseName } from "./objects.ts";
import { allConfirmed, type Hearing, hear, WITNESS_MS } from "./witnesses.ts";

export type Scene = View & {
  peerName: string;
  /** This agent's Node. */
  survivor: string;
  node: NodeFacts | undefined;
  dead: boolean;
  serverNow: number;
  losses: Map<string, Loss>;
  /** The losses that have lasted long enough to act on. */
  ripe: Map<string, Loss>;
};

export type Ruling =
  | { is: "unaffected" }
  | { is: "exempt"; exemption: Exemption }
  | { is: "movable"; lost: Volume[] }
  /** This node cannot tell by itself. It vouches for `lost`, and others have to do so for `doubted`. */
  | { is: "undecided"; lost: Volume[]; doubted: Volume[]; exemption: Exemption | undefined; hearings: Hearing[] };

export function rule(pod: PodFacts, scene: Scene): Ruling {
  const { drbd, policy, node, dead, losses, ripe, now } = scene;
  const affected = pod.uses.filter(({ volume }) => ripe.has(volume.resource));
  if (affected.length === 0) return { is: "unaffected" };
  const volumes = affected.map(({ volume }) => volume);
  const lost = volumes.filter(({ resource, nfs }) => !nfs && ripe.get(resource)?.fenced);
  const unshown = affected.flatMap((use) => {
    const loss = ripe.get(use.volume.resource);
    return loss && !showsCutOff(loss, mountsForWriting(use)) ? [{ ...use, loss }] : [];
  });
  const exemption =
    exemptionOf(pod, volumes, policy) ??
    (lost.length === 0 ? withoutQuorum(volumes) : undefined) ??
    (pod.started || dead ? undefined : notStarted);
  if (exemption) {
    // For all that is known it works on behind one broken link, and there is nothing to tell.
    const unharmed = unshown.filter(({ volume }) => !node?.record.noQuorum.has(volume.resource));
    return !dead && pod.started && unharmed.length === affected.length
      ? { is: "unaffected" }
      : { is: "exempt", exemption };
  }
  const unproven = unshown.filter(({ volume }) => lost.includes(volume));
  const hearings = lost.flatMap((volume): Hearing[] => {
    const loss = ripe.get(volume.resource);
    if (!dead || !node || !loss) return [];
    const hearing = hear(loss, node.record, scene.survivor, scene.serverNow);
    // What this node needs no witness for, another may.
    const inDoubt = unproven.some((use) => use.loss === loss && mayStillWork(pod, use, node));
    return [inDoubt ? hearing : { ...hearing, state: "confirmed" }];
  });

  // Only an answer to this node's own word counts: an older one may have been overtaken by a link that healed.
  const wordOn = ({ resource }: Volume): number => node?.record.promotable.get(resource) ?? Infinity;
  const askedAt = Math.min(...lost.map(wordOn));
  const noQuorum: Volume[] = [];
  const live: Volume[] = [];
  const unknown: Volume[] = [];
  for (const { volume, readOnly } of pod.uses) {
    if (volume.nfs || lost.includes(volume)) continue;
    // A kubelet lists a volume before it mounts it, so this holds even if the pod's status is out of date.
    if (!pod.started && !node?.volumesInUse.includes(inUseName(volume))) continue;
    const [resource, settings] = [drbd.resources.get(volume.resource), drbd.settings.get(volume.resource)];
    const peer = resource && peerOf(resource, scene.peerName);
    if (peer && peer.lostSince === undefined) live.push(volume);
    else if (readOnly && dead) continue;
    else if (resource && settings && !quorumFences(resource, settings)) noQuorum.push(volume);
    // A loss that is not ripe yet soon will be. A replica here that may not promote is a sign of a Primary.
    else if (peer) live.push(volume);
    else if (!dead || !isVouchedFor(volume, scene) || wordOn(volume) < askedAt) unknown.push(volume);
  }
  if (noQuorum.length > 0 && !policy.unsafePods) return { is: "exempt", exemption: withoutQuorum(noQuorum) };

  // The pod's other volumes notice the same fault up to this much later.
  const waited = lost.some(({ resource }) => now - (losses.get(resource)?.since ?? now) >= DETECTION_MS);
  // A live node's own agent can tell an unreplicated volume from one that still has quorum, so it decides.
  const doubted = [...live, ...(policy.unsafePods && waited && dead ? [] : unknown)];
  if (doubted.length > 0) {
    const reason = live.length > 0 ? stillLive(live) : unwitnessed(unknown);
    const stays = waited && (live.length > 0 || !policy.unsafePods);
    return { is: "undecided", lost, doubted, hearings, exemption: stays ? reason : undefined };
  }
  if (dead ? allConfirmed(hearings) : unproven.length === 0) return { is: "movable", lost };
  const overdue = dead && unproven.every(({ loss }) => now - loss.since >= 2 * DETECTION_MS);
  return { is: "undecided", lost, doubted, hearings, exemption: overdue ? notConfirmed(lost) : undefined };
}

type Use = PodFacts["uses"][number];

const mountsForWriting = ({ volume, readOnly }: Use): boolean => !readOnly && !volume.block;

/** Whether a pod under a silent kubelet could be using the volume through a link that this node does not see. */
function mayStillWork(pod: PodFacts, use: Use & { loss: Loss }, node: NodeFacts): boolean {
  if (pod.heldBy.length > 0) return false;
  if (!pod.started && !node.volumesInUse.includes(inUseName(use.volume))) return false;
  // Mounted, it would be Primary and forbid promotion. Not mounted, it needs its kubelet.
  return !mountsForWriting(use) || (pod.started && use.loss.peer.roleWhenLost !== undefined);
}

function notConfirmed(volumes: Volume[]): Exemption {
  return {
    code: "VolumeStillLive",
    why: `it may still reach ${namesOf(volumes)} through another node, whose ha-controller pod has not reported the loss`,
  };
}

export function isVouchedFor({ resource }: Pick<Volume, "resource">, { node, serverNow }: Scene): boolean {
  return Math.abs(serverNow - (node?.record.promotable.get(resource) ?? -Infinity)) < WITNESS_MS;
}

function unwitnessed(volumes: Volume[]): Exemption {
  return {
    code: "NoSurvivingReplica",
    why: `no other node can take over ${namesOf(volumes)}, which may be unreplicated or still in use there`,
  };
}
