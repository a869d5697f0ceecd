/**
 * Volumes and their replicas, as LINSTOR reports them. LINSTOR's `sync-status` says "synced" even with a dead replica,
 * so health is read from each replica's disk and connections. An unknown state counts as unhealthy.
 */
import type { LinstorResource } from "../../linstor/model/objects.ts";
import type { ConfiguredResource, QuorumSetting, Settings } from "../../linstor/model/quorum.ts";
import { groupBy } from "../../runtime/model/group.ts";

export type Replica = {
  /** In lower case, as Kubernetes has it. */
  node: string;
  /** False for a tie-breaker, and for a node that only attaches the volume. */
  diskful: boolean;
  /** Whether it counts for quorum. A `CLIENT` does not, nor does a deleted replica that its peers have forgotten. */
  votes: boolean;
  /** It is deleted and forgotten, and is only on record until its node returns or is given up. */
  replaced?: boolean;
  /** `unknown` while its satellite reports nothing. Otherwise as LINSTOR says, such as `SyncTarget(46.86%)`. */
  state: string;
  /** Up to date if it has a disk, and running if it has none. A disconnected replica may claim this and be behind. */
  healthy: boolean;
  /** It is the target of a resync, which may be paused. */
  syncing: boolean;
  /** It is being evacuated. LINSTOR deletes it, with no check of quorum, once its replacement is full and it is not in use. */
  leaving: boolean;
  /** Whether DRBD reports quorum and an up-to-date disk within reach. Undefined if LINSTOR does not pass that on. */
  serves: boolean | undefined;
  inUse: boolean;
  /** The nodes that it is connected to. Two diskless ones never are. */
  peers: ReadonlySet<string>;
  /** The nodes that it reports no connection to. A node that is in neither set has not been reported on. */
  lostPeers: ReadonlySet<string>;
};

/** `replicated` is false for a volume without DRBD. `quorum` is undefined then, and if it is not known. */
export type Volume = {
  name: string;
  replicated: boolean;
  quorum: QuorumSetting | undefined;
  ioErrors: string[];
  placeCount?: number | undefined;
  replicas: Replica[];
};

/** By node, the volumes with a replica or an attachment there. */
export type Layout = Map<string, Volume[]>;

export const isSilent = ({ state }: Replica): boolean => state === "unknown";
export const isSyncTarget = (state = ""): boolean => state.startsWith("SyncTarget") || state.startsWith("PausedSyncT");
export const hasFailedDisk = ({ diskful, state }: Replica): boolean =>
  diskful && /^(Diskless|Failed|Detaching)$/.test(state);

export const connectionsOf = ({ layer_object }: LinstorResource) =>
  Object.entries(layer_object?.drbd?.connections ?? {});

const NO_PEERS: ReadonlySet<string> = new Set();
const DELETED = new Set(["DELETE", "DRBD_DELETE", "INACTIVE", "EVICTED"]);

/** Every drain waits for this on each replica around its node. Loops take a fraction of the time of `flatMap`. */
function replicaOf(resource: LinstorResource, all: LinstorResource[]): Replica {
  const { node_name, flags, state, volumes, layer_object } = resource;
  const node = node_name.toLowerCase();
  const drbd = layer_object?.drbd;
  const diskful = !flags.includes("DISKLESS");
  const good = diskful ? (drbd ? ["UpToDate"] : ["UpToDate", "Created"]) : ["Diskless", "TieBreaker"];
  const states = volumes.map((volume) => (state ? volume.state?.disk_state : undefined) ?? "unknown");
  const worst = states.find((one) => !good.includes(one)) ?? states[0] ?? "unknown";
  let syncing = isSyncTarget(worst);
  for (const volume of state ? volumes : []) {
    const transfers = volume.state?.replication_states;
    for (const peer in transfers) syncing ||= isSyncTarget(transfers[peer]?.replication_state);
  }
  const peers = new Set<string>();
  let lostPeers = NO_PEERS;
  for (const peer in drbd?.connections) {
    if (drbd.connections[peer]?.connected) peers.add(peer.toLowerCase());
    else lostPeers = new Set(lostPeers).add(peer.toLowerCase());
  }
  const deleted = flags.some((flag) => DELETED.has(flag));
  const forgotten = deleted && !all.flatMap(connectionsOf).some(([peer]) => peer.toLowerCase() === node);
  return {
    node,
    diskful,
    votes: !forgotten && (diskful || !drbd?.flags?.includes("CLIENT")),
    replaced: forgotten && !state && flags.includes("DELETE"),
    state: deleted && good.includes(worst) ? "being deleted" : worst,
    healthy: good.includes(worst) && !deleted,
    syncing,
    leaving: diskful && flags.includes("EVACUATE"),
    serves: state && drbd?.promotion_score !== undefined ? drbd.promotion_score > 0 : undefined,
    inUse: state?.in_use === true,
    peers,
    lostPeers,
  };
}

/** `resources` must hold every replica of each volume in it, so it may not be filtered by node. */
export function layoutOf(resources: ConfiguredResource[]): Layout {
  return byNode([...volumesOf(resources)]);
}

export function* volumesOf(resources: ConfiguredResource[]): Iterable<Volume> {
  for (const [name, all] of groupBy(resources, (one) => one.name)) yield volumeOf(name, all);
}

/** Its replicas are in the order of `all`. */
export function volumeOf(name: string, all: ConfiguredResource[], settings: Settings | undefined = all[0]): Volume {
  const replicated = all.some((one) => one.layer_object?.drbd !== undefined);
  return {
    name,
    replicated,
    quorum: replicated ? settings?.quorum : undefined,
    ioErrors: settings?.ioErrors ?? [],
    placeCount: settings?.placeCount,
    replicas: all.map((one) => replicaOf(one, all)),
  };
}

export function byNode(volumes: Volume[]): Layout {
  const layout: Layout = new Map();
  for (const volume of volumes) {
    for (const { node } of volume.replicas) {
      const held = layout.get(node) ?? [];
      layout.set(node, held);
      held.push(volume);
    }
  }
  return layout;
}

/** Depending on LINSTOR's version, the progress is in the disk's state or beside it. */
export function syncPercentOf(own: LinstorResource | undefined): number | undefined {
  const percents = (own?.state ? own.volumes : []).flatMap(({ state }) => {
    const inState = /^SyncTarget(?:\(([\d.]+)%\))?/.exec(state?.disk_state ?? "");
    const beside = Object.values(state?.replication_states ?? {}).find((one) => one.replication_state === "SyncTarget");
    const paused = Object.values(state?.replication_states ?? {}).find((one) => isSyncTarget(one.replication_state));
    return inState || paused ? [Number(inState?.[1] ?? (beside ?? paused)?.done_percentage ?? 0)] : [];
  });
  return percents.length > 0 ? Math.min(...percents) : undefined;
}
