/**
 * What may be taken down or taken away without harm to a volume. LINSTOR's own `sync-status` says "synced" with a
 * replica dead, so health is judged from each replica's disk and connections, and what is not known is not healthy.
 */
import type { LinstorResource } from "../linstor/model/objects.ts";

export type Replica = {
  /** In lower case, as Kubernetes has it. */
  node: string;
  /** False for a tie-breaker, and for a node that only attaches the volume. */
  diskful: boolean;
  /** `unknown` while its satellite reports nothing. Otherwise as LINSTOR says, such as `SyncTarget(46.86%)`. */
  state: string;
  /** Up to date if it has a disk, and running if it has none. */
  healthy: boolean;
  inUse: boolean;
  /** The nodes that it is connected to. */
  peers: Set<string>;
};

/** `replicated` is false for a volume without DRBD. */
export type Volume = { name: string; replicated: boolean; replicas: Replica[] };

export type Blocker = {
  volume: string;
  /** `OnlyCopy`: it has no replica elsewhere, so no wait would help. */
  reason: "OnlyCopy" | "LastGoodCopy" | "Quorum";
  message: string;
};

/** By node, the volumes with a replica or an attachment there. */
export type Layout = Map<string, Volume[]>;

function replicaOf({ node_name, flags, state, volumes, layer_object }: LinstorResource): Replica {
  const diskful = !flags.includes("DISKLESS");
  const good = diskful ? ["UpToDate", ...(layer_object?.drbd ? [] : ["Created"])] : ["Diskless", "TieBreaker"];
  const states = volumes.map((volume) => (state ? volume.state?.disk_state : undefined) ?? "unknown");
  const worst = states.find((one) => !good.includes(one)) ?? states[0] ?? "unknown";
  const leaving = flags.some((flag) => ["DELETE", "DRBD_DELETE", "INACTIVE", "EVICTED"].includes(flag));
  const connections = Object.entries(layer_object?.drbd?.connections ?? {});
  return {
    node: node_name.toLowerCase(),
    diskful,
    state: leaving && good.includes(worst) ? "being deleted" : worst,
    healthy: good.includes(worst) && !leaving,
    inUse: state?.in_use === true,
    peers: new Set(connections.flatMap(([peer, { connected }]) => (connected ? [peer.toLowerCase()] : []))),
  };
}

/** `resources` must hold every replica of each volume in it, so it may not be filtered by node. */
export function layoutOf(resources: LinstorResource[]): Layout {
  const volumes = new Map<string, Volume>();
  const layout: Layout = new Map();
  for (const resource of resources) {
    const volume = volumes.get(resource.name) ?? { name: resource.name, replicated: false, replicas: [] };
    const replica = replicaOf(resource);
    volumes.set(resource.name, volume);
    volume.replicated ||= resource.layer_object?.drbd !== undefined;
    volume.replicas.push(replica);
    const held = layout.get(replica.node) ?? [];
    layout.set(replica.node, held);
    held.push(volume);
  }
  return layout;
}

/** DRBD's majority rule: more than half of the disks, or just half and most of the diskless nodes. */
export function isQuorum(group: Replica[], all: Replica[]): boolean {
  const margin = (diskful: boolean): number =>
    2 * group.filter((one) => one.diskful === diskful).length - all.filter((one) => one.diskful === diskful).length;
  return margin(true) > 0 || (margin(true) === 0 && margin(false) > 0);
}

/** What is amiss with the replicas that are not on `node`, such as `node-2 is SyncTarget(46.86%)`. */
function faultsBeside({ replicas }: Volume, node: string, out: ReadonlySet<string>): string {
  const others = replicas.filter((one) => one.node !== node);
  const faults = others.flatMap((one) => {
    if (out.has(one.node)) return [`${one.node} is going down too`];
    return one.healthy ? [] : [`${one.node} is ${one.state}`];
  });
  return faults.join(", ") || `${replicas.map((one) => one.node).join(", ")} are not all connected`;
}

function hasQuorum(one: Replica, staying: Replica[], all: Replica[]): boolean {
  const reached = staying.filter((peer) => peer === one || (one.peers.has(peer.node) && peer.peers.has(one.node)));
  return isQuorum(reached, all);
}

/**
 * Whether one of `staying` has all that `node` has. Both sides of a cut link or a split brain can say UpToDate, so while
 * the replica on `node` does, another counts only if the two are connected, or if it has quorum without `node`.
 */
function hasStandIn({ replicas }: Volume, node: string, staying: Replica[]): boolean {
  const here = replicas.find((one) => one.node === node);
  return staying.some(
    (one) =>
      one.diskful && (!here?.healthy || one.peers.has(node) || (!here.inUse && hasQuorum(one, staying, replicas))),
  );
}

/** Why `node` may not go down for a while. `out` holds the other nodes that are down, or are about to be. */
export function outageBlockers(layout: Layout, node: string, out: ReadonlySet<string>): Blocker[] {
  return (layout.get(node) ?? []).flatMap((volume): Blocker[] => {
    const { name, replicas } = volume;
    const block = (reason: Blocker["reason"], message: string): Blocker[] => [{ volume: name, reason, message }];
    const holdsData = replicas.some((one) => one.node === node && one.diskful);
    const others = replicas.filter((one) => one.node !== node);
    if (!volume.replicated || !others.some(({ diskful }) => diskful)) {
      return holdsData ? block("OnlyCopy", `${node} holds the only copy of ${name}`) : [];
    }

    const staying = others.filter((one) => one.healthy && !out.has(one.node));
    const faults = faultsBeside(volume, node, out);
    if (holdsData && !hasStandIn(volume, node, staying)) {
      return block("LastGoodCopy", `${name} has no other replica that is up to date: ${faults}`);
    }
    // Two replicas and no tie-breaker lose their majority with either. LINSTOR runs such a volume without quorum.
    if (!isQuorum(others, replicas)) return [];
    const keepsQuorum = (one: Replica): boolean => hasQuorum(one, staying, replicas);
    const users = staying.filter(({ inUse }) => inUse);
    const safe = staying.some(keepsQuorum) && users.every(keepsQuorum);
    return safe ? [] : block("Quorum", `${name} would lose quorum: ${faults}`);
  });
}

/** The volumes that would be left with no copy known to be up to date if `node` were gone for good. */
export function lossBlockers(layout: Layout, node: string, out: ReadonlySet<string>): Blocker[] {
  const holdsData = ({ replicas }: Volume): boolean => replicas.some((one) => one.node === node && one.diskful);
  return (layout.get(node) ?? []).filter(holdsData).flatMap((volume): Blocker[] => {
    const copies = volume.replicas.filter((one) => one.node !== node && one.diskful);
    const staying = volume.replicas.filter((one) => one.node !== node && one.healthy && !out.has(one.node));
    if (hasStandIn(volume, node, staying)) return [];
    const { name } = volume;
    if (copies.length === 0)
      return [{ volume: name, reason: "OnlyCopy", message: `${node} holds the only copy of ${name}` }];
    const message = `${name} has no other replica that is up to date: ${faultsBeside(volume, node, out)}`;
    return [{ volume: name, reason: "LastGoodCopy", message }];
  });
}

/** What is amiss with a replicated volume; undefined if every replica is healthy and connected to every disk. */
export function degradation({ name, replicated, replicas }: Volume): string | undefined {
  if (!replicated) return undefined;
  const sick = replicas.find(({ healthy }) => !healthy);
  if (sick) return `${name} is ${sick.state} on ${sick.node}`;
  const apart = (one: Replica): Replica | undefined =>
    replicas.find((peer) => peer !== one && peer.diskful && !one.peers.has(peer.node));
  const cutOff = replicas.find(apart);
  return cutOff && `${name} on ${cutOff.node} is not connected to ${apart(cutOff)?.node}`;
}

/** A volume that is in use on `node`, or that another node uses and that has its only disk there. */
export function openVolume(layout: Layout, node: string): string | undefined {
  return layout.get(node)?.find(({ replicas }) => {
    const onlyHere = replicas.every((one) => !one.diskful || one.node === node);
    return replicas.some((one) => one.inUse && (onlyHere || one.node === node));
  })?.name;
}

/** Whether, for each of its volumes, the peers that can speak say that DRBD on `node` is not there. */
export function isCutOff(layout: Layout, node: string): boolean {
  return (layout.get(node) ?? []).every(({ replicas }) => {
    const witnesses = replicas.filter((one) => one.node !== node && one.healthy);
    return witnesses.length > 0 && witnesses.every(({ peers }) => !peers.has(node));
  });
}
