/** Whether one pod on a lost peer may be moved. */

import { quorumFences } from "../../drbd/model/settings.ts";
import { DETECTION_MS } from "../../drbd/model/state.ts";
import { type Loss, peerOf, showsCutOff } from "./evidence.ts";
import { type Exemption, exemptionOf, namesOf, notStarted, stillLive, withoutQuorum } from "./exemptions.ts";
import type { NodeFacts, PodFacts, View, Volume } from "./facts.ts";
import { inUseName } from "./objects.ts";
import { allConfirmed, type Confirmation, confirmationOf, WITNESS_MS } from "./witnesses.ts";

export type PeerContext = View & {
  peerName: string;
  /** This agent's Node. */
  survivor: string;
  node: NodeFacts | undefined;
  dead: boolean;
  serverNow: number;
  losses: Map<string, Loss>;
  /** The losses that have lasted long enough to act on. */
  settled: Map<string, Loss>;
};

export type PodVerdict =
  | { is: "unaffected" }
  | { is: "exempt"; exemption: Exemption }
  | { is: "movable"; lost: Volume[] }
  /** This node cannot decide alone. It can take over `lost`, and other nodes must say the same of `doubted`. */
  | {
      is: "undecided";
      lost: Volume[];
      doubted: Volume[];
      exemption: Exemption | undefined;
      confirmations: Confirmation[];
    };

export function judgePod(pod: PodFacts, context: PeerContext): PodVerdict {
  const { drbd, policy, node, dead, losses, settled, now } = context;
  const affected = pod.uses.filter(({ volume }) => settled.has(volume.resource));
  if (affected.length === 0) return { is: "unaffected" };
  const volumes = affected.map(({ volume }) => volume);
  const lost = volumes.filter(({ resource, nfs }) => !nfs && settled.get(resource)?.fenced);
  const maybeConnected = affected.flatMap((use) => {
    const loss = settled.get(use.volume.resource);
    return loss && !showsCutOff(loss, mountsForWriting(use)) ? [{ ...use, loss }] : [];
  });
  const exemption =
    exemptionOf(pod, volumes, policy) ??
    (lost.length === 0 ? withoutQuorum(volumes) : undefined) ??
    (pod.started || dead ? undefined : notStarted);
  if (exemption) {
    // The pod may still be working behind one broken link, so it gets no event.
    const unharmed = maybeConnected.filter(({ volume }) => !node?.record.noQuorum.has(volume.resource));
    return !dead && pod.started && unharmed.length === affected.length
      ? { is: "unaffected" }
      : { is: "exempt", exemption };
  }
  const unproven = maybeConnected.filter(({ volume }) => lost.includes(volume));
  const confirmations = lost.flatMap((volume): Confirmation[] => {
    const loss = settled.get(volume.resource);
    if (!dead || !node || !loss) return [];
    const confirmation = confirmationOf(loss, node.record, context.survivor, context.serverNow);
    // This node may need no confirmation for the volume, but still reports the loss for a node that does.
    const inDoubt = unproven.some((use) => use.loss === loss && mayStillWork(pod, use, node));
    return [inDoubt ? confirmation : { ...confirmation, state: "confirmed" }];
  });

  // Only entries made after this node's own count. The link may have healed since an older one.
  const vouchedAt = ({ resource }: Volume): number => node?.record.promotable.get(resource) ?? Infinity;
  const askedAt = Math.min(...lost.map(vouchedAt));
  const noQuorum: Volume[] = [];
  const live: Volume[] = [];
  const unknown: Volume[] = [];
  for (const { volume, readOnly } of pod.uses) {
    if (volume.nfs || lost.includes(volume)) continue;
    // A kubelet lists a volume before it mounts it, so this holds even if the pod's status is out of date.
    if (!pod.started && !node?.volumesInUse.includes(inUseName(volume))) continue;
    const [resource, settings] = [drbd.resources.get(volume.resource), drbd.settings.get(volume.resource)];
    const peer = resource && peerOf(resource, context.peerName);
    if (peer && peer.lostSince === undefined) live.push(volume);
    else if (readOnly && dead) continue;
    else if (resource && settings && !quorumFences(resource, settings)) noQuorum.push(volume);
    // Either the loss is too recent to act on, or this replica may not promote, which means that a Primary exists.
    else if (peer) live.push(volume);
    else if (!dead || !isVouchedFor(volume, context) || vouchedAt(volume) < askedAt) unknown.push(volume);
  }
  if (noQuorum.length > 0 && !policy.unsafePods) return { is: "exempt", exemption: withoutQuorum(noQuorum) };

  // The pod's other volumes notice the same fault up to this much later.
  const waited = lost.some(({ resource }) => now - (losses.get(resource)?.since ?? now) >= DETECTION_MS);
  // A live node's own agent can tell an unreplicated volume from one that still has quorum, so it decides.
  const doubted = [...live, ...(policy.unsafePods && waited && dead ? [] : unknown)];
  if (doubted.length > 0) {
    const reason = live.length > 0 ? stillLive(live) : unwitnessed(unknown);
    const stays = waited && (live.length > 0 || !policy.unsafePods);
    return { is: "undecided", lost, doubted, confirmations, exemption: stays ? reason : undefined };
  }
  if (dead ? allConfirmed(confirmations) : unproven.length === 0) return { is: "movable", lost };
  const overdue = dead && unproven.every(({ loss }) => now - loss.since >= 2 * DETECTION_MS);
  return { is: "undecided", lost, doubted, confirmations, exemption: overdue ? notConfirmed(lost) : undefined };
}

type Use = PodFacts["uses"][number];

const mountsForWriting = ({ volume, readOnly }: Use): boolean => !readOnly && !volume.block;

/** Whether a pod under a silent kubelet could be using the volume through a link that this node does not see. */
function mayStillWork(pod: PodFacts, use: Use & { loss: Loss }, node: NodeFacts): boolean {
  if (pod.heldBy.length > 0) return false;
  if (!pod.started && !node.volumesInUse.includes(inUseName(use.volume))) return false;
  // A mounted writer would be Primary, which blocks promotion. A pod that has not mounted cannot without its kubelet.
  return !mountsForWriting(use) || (pod.started && use.loss.peer.roleWhenLost !== undefined);
}

function notConfirmed(volumes: Volume[]): Exemption {
  return {
    code: "VolumeStillLive",
    why: `it may still reach ${namesOf(volumes)} through another node, whose ha-controller pod has not reported the loss`,
  };
}

export function isVouchedFor({ resource }: Pick<Volume, "resource">, { node, serverNow }: PeerContext): boolean {
  return Math.abs(serverNow - (node?.record.promotable.get(resource) ?? -Infinity)) < WITNESS_MS;
}

function unwitnessed(volumes: Volume[]): Exemption {
  return {
    code: "NoSurvivingReplica",
    why: `no other node can take over ${namesOf(volumes)}, which may be unreplicated or still in use there`,
  };
}
