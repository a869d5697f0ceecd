/** Which taints an agent wants on its own node. */
import { quorumFences, voters } from "../../drbd/model/settings.ts";
import type { Resource } from "../../drbd/model/state.ts";
import {
  hasLasted,
  listed,
  type NodeFacts,
  type Notice,
  type PodFacts,
  resourcesOf,
  SETTLE_MS,
  type Step,
  type Verdict,
  type View,
  type Volume,
} from "./facts.ts";
import { type Heartbeat, isOverdue } from "./liveness.ts";
import {
  copyRecord,
  FORCE_IO_ERROR,
  formatRecord,
  hasTaint,
  LOST_QUORUM,
  resourceOfKey,
  withoutTaint,
  withTaint,
} from "./marks.ts";
import { canWait, type Restart } from "./restarts.ts";

export type LostPeer = { dead: boolean; restart: Restart | undefined; noQuorum: ReadonlyMap<string, string> };

export type OwnFacts = {
  node: NodeFacts;
  /** Empty unless a resource is down here. */
  pods: PodFacts[];
  serverNow: number;
  ownHeartbeat: Heartbeat | undefined;
  /** The announced restart of this node's satellite, if any. */
  restart: Restart | undefined;
  /** A PersistentVolume for each resource that is down here. A resource without one is not managed by Kubernetes. */
  volumes: ReadonlyMap<string, Volume>;
  /** The resources in the node's record whose PersistentVolume is gone. */
  deleted: ReadonlySet<string>;
  /** The lost peers of resources without quorum, by DRBD's name. */
  peers: ReadonlyMap<string, LostPeer>;
};

/** How long a node with no resource at all is taken to be waiting for LINSTOR to bring them up. */
const BOOT_MS = 5 * 60_000;

export function judgeTaints(view: View, facts: OwnFacts, verdict: Verdict): Step[] {
  const { drbd, now, policy } = view;
  const { node, serverNow } = facts;
  const record = copyRecord(node.record);
  const ours = (resource: Resource): Volume | undefined => {
    const [volume, settings] = [facts.volumes.get(resource.name), drbd.settings.get(resource.name)];
    return volume && !volume.nfs && settings && quorumFences(resource, settings) ? volume : undefined;
  };
  const taint = node.taints.find(({ key }) => key === LOST_QUORUM);
  const addedAt = now - (serverNow - Date.parse(taint?.timeAdded ?? ""));
  // A survivor can notice a partition before this node does. Its taint stands until this node must have noticed too.
  const isDisputed = (): boolean =>
    Number.isFinite(addedAt) && addedAt <= now + 1000 && !hasLasted(addedAt, policy.reconcileMs, now, verdict);
  const isBooting = (): boolean =>
    !hasLasted(drbd.populatedAt, policy.failOverMs, now, verdict) && !hasLasted(drbd.since, BOOT_MS, now, verdict);

  const isOver = (name: string): boolean => {
    const resource = drbd.resources.get(name);
    if (facts.deleted.has(name)) return true;
    if (!resource) return !isBooting();
    if (resource.noQuorumSince !== undefined || resource.devices.size === 0) return false;
    if (node.record.noQuorum.has(name)) return true;
    // While this node's heartbeat is overdue, survivors take it for dead and would only add their entries again.
    const apart = [...resource.peers.values()].some(({ lostSince }) => lostSince !== undefined);
    if (apart && isOverdue(facts.ownHeartbeat)) return false;
    return (resource.quorumGainedAt ?? -Infinity) > addedAt || !isDisputed();
  };
  for (const part of Object.values(record)) {
    for (const key of [...part.keys()]) if (isOver(resourceOfKey(key))) part.delete(key);
  }

  const failing: string[] = [];
  let suspected = false;
  for (const resource of drbd.resources.values()) {
    const { name, failingSince, noQuorumSince } = resource;
    const volume = ours(resource)?.ref.metadata.name;
    if (!volume) continue;
    const tainted = hasTaint(node.taints, FORCE_IO_ERROR) && failingSince !== undefined;
    if (tainted || hasLasted(failingSince, policy.failOverMs, now, verdict)) failing.push(volume);
    if (noQuorumSince === undefined || isBeingCreated(resource)) continue;
    const elsewhere = mayHaveQuorumElsewhere(resource, facts.peers);
    suspected ||= elsewhere;
    if (!hasLasted(noQuorumSince, policy.failOverMs, now, verdict)) continue;
    const paused = pausedBy(resource, view, facts);
    // The peer's restart may not be the only cause, and survivors need this entry to tell.
    if (!paused || !facts.restart) record.noQuorum.set(name, volume);
    if (paused) continue;
    const used = facts.pods.some((pod) => resourcesOf(pod).includes(name));
    const evicting = used && (record.promotable.has(name) || drbd.settings.get(name)?.onNoQuorum === "io-error");
    // Give peers that lost quorum at the same moment time to record that. Only an eviction does not wait.
    const due = evicting || hasLasted(noQuorumSince, policy.failOverMs + SETTLE_MS, now, verdict);
    if (elsewhere && due && policy.taints) record.taintedFor.set(name, volume);
    // A survivor that is moving a pod has seen quorum for itself, and would add this cause again.
    const moving = record.promotable.has(name) && used;
    const apart = mayHaveQuorumElsewhere(resource, new Map());
    if (!elsewhere && !(moving && apart)) record.taintedFor.delete(name);
  }

  let { taints } = node;
  if (policy.taints) {
    // A taint with no recorded cause is Piraeus's, or was set by hand.
    const inherited = taint && node.record.taintedFor.size === 0;
    const unpopulated = (): boolean => drbd.populatedAt === undefined && isBooting();
    const wanted = record.taintedFor.size > 0 || (inherited && (suspected || unpopulated() || isDisputed()));
    taints = wanted ? withTaint(taints, LOST_QUORUM, serverNow) : withoutTaint(taints, LOST_QUORUM);
    taints = failing.length > 0 ? withTaint(taints, FORCE_IO_ERROR, serverNow) : withoutTaint(taints, FORCE_IO_ERROR);
  }
  if (formatRecord(record)) verdict.againMs = Math.min(verdict.againMs, policy.reconcileMs);
  if (taints === node.taints && formatRecord(record) === formatRecord(node.record)) return [];

  const added = [...record.taintedFor].filter(([name]) => !node.record.taintedFor.has(name)).map(([, pv]) => pv);
  const notices = noticesOf(node, taints, added, failing);
  const why = notices.map(({ message }) => message).join(" ") || "the volumes without quorum here have changed";
  const resources = [...drbd.resources.keys()].filter(
    (name) => facts.volumes.has(name) || node.record.taintedFor.has(name),
  );
  return [{ do: "mark", node, taints, record, why, resources, notices }];
}

/** The planned restart, here or on a peer, that a resource which is down is waiting for. */
export function pausedBy(resource: Resource, { drbd }: View, facts: OwnFacts): Restart | undefined {
  const used = facts.pods.some((pod) => resourcesOf(pod).includes(resource.name));
  if (!canWait(resource, drbd.settings.get(resource.name), used, facts.node.record)) return undefined;
  const lost = [...resource.peers.values()].filter(({ lostSince }) => lostSince !== undefined);
  return facts.restart ?? lost.map(({ name }) => facts.peers.get(name)?.restart).find(Boolean);
}

/** A new replica has no quorum until LINSTOR has set up its peers. */
function isBeingCreated({ devices, peers, quorumGainedAt }: Resource): boolean {
  const met = [...peers.values()].some(({ roleWhenLost }) => roleWhenLost !== undefined);
  return !met && quorumGainedAt === undefined && [...devices.values()].every(({ disk }) => disk === "Inconsistent");
}

/** A taint sends pods to other nodes, which helps only if the volume works there. */
function mayHaveQuorumElsewhere(resource: Resource, peers: OwnFacts["peers"]): boolean {
  const others = [...resource.peers.values()].filter(({ name, lostSince }) => {
    const peer = peers.get(name);
    return lostSince !== undefined && !peer?.dead && !peer?.noQuorum.has(resource.name);
  });
  const votes = others.filter(({ client }) => !client).length;
  const tieBreaker = others.length > votes;
  return votes > 0 && (votes * 2 > voters(resource) || (votes * 2 === voters(resource) && tieBreaker));
}

function noticesOf(node: NodeFacts, taints: NodeFacts["taints"], added: string[], failing: string[]): Notice[] {
  const change = (key: string): number => Number(hasTaint(taints, key)) - Number(hasTaint(node.taints, key));
  const tainted = (reason: string, message: string): Notice[] => [
    { about: node.ref, type: "Warning", reason, action: "TaintedNode", message },
  ];
  const untainted = (key: string, reason: string, message: string): Notice[] =>
    change(key) < 0 ? [{ about: node.ref, type: "Normal", reason, action: "UntaintedNode", message }] : [];
  const former = listed([...node.record.taintedFor.values()]) || "any volume";
  return [
    ...(added.length > 0
      ? tainted("NodeStorageQuorumLost", `Tainted with ${LOST_QUORUM}, because it has lost ${listed(added)}.`)
      : []),
    ...(change(FORCE_IO_ERROR) > 0
      ? tainted("VolumeForcingIoErrors", `Tainted with ${FORCE_IO_ERROR}, because I/O fails on ${listed(failing)}.`)
      : []),
    ...untainted(LOST_QUORUM, "NodeStorageQuorumRegained", `Removed ${LOST_QUORUM}: it is not needed for ${former}.`),
    ...untainted(FORCE_IO_ERROR, "NoVolumeForcingIoErrors", `Removed ${FORCE_IO_ERROR}: no volume fails its I/O.`),
  ];
}
