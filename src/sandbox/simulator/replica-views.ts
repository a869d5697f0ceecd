/** Replicas as LINSTOR shows them. Of one whose satellite is offline it shows no state at all. */
import { type Drbd, type DrbdReplica, isDrbd, membersOf, peersOf, saysUpToDate } from "./drbd.ts";
import { type DefinitionRecord, isDiskful, listJson, propsJson, type ReplicaRecord } from "./records.ts";
import { isReported } from "./replicas.ts";

export function diskStateOf(drbd: Drbd, definition: DefinitionRecord, replica: DrbdReplica): string {
  const { pinned, disk, converted } = replica.drbd;
  const filling = !converted && membersOf(definition).some((source) => drbd.syncs(source, replica));
  return pinned ?? (filling ? `SyncTarget(${drbd.heldAt?.toFixed(2)}%)` : disk);
}

/** As `drbdsetup events2` works them out. */
function promotionJson(drbd: Drbd, definition: DefinitionRecord, replica: DrbdReplica): object {
  const members = membersOf(definition);
  const copies = drbd.around(members, replica).filter(saysUpToDate).length;
  if (!replica.drbd.quorateWith || copies === 0) return { promotion_score: 0, may_promote: false };
  const filling = isDiskful(replica) && /^(SyncTarget|Inconsistent)/.test(diskStateOf(drbd, definition, replica));
  return {
    promotion_score: (saysUpToDate(replica) ? 10_100 : filling ? 10_000 : 0) + copies,
    may_promote: !drbd.partOf(members, replica).some((one) => one.drbd.inUse),
  };
}

function layerFlags({ flags, drbd }: ReplicaRecord): Set<string> {
  const all = { DISKLESS: flags.has("DISKLESS"), INITIALIZED: !drbd?.toggled, CLIENT: drbd?.client };
  return new Set(Object.entries(all).flatMap(([flag, isSet]) => (isSet ? flag : [])));
}

export function replicaJson(drbd: Drbd, definition: DefinitionRecord, replica: ReplicaRecord): object {
  const { node, props, flags } = replica;
  const connections = byPeer(definition, replica, (one, peer) =>
    drbd.connected(one, peer) ? { connected: true, message: "Connected" } : { connected: false, message: drbd.apartAs },
  );
  const promotion = isDrbd(replica) && isReported(replica) ? promotionJson(drbd, definition, replica) : {};
  const layer = {
    node_id: replica.drbd?.nodeId,
    connections,
    ...promotion,
    flags: listJson(layerFlags(replica)),
  };
  return {
    name: definition.name,
    node_name: node.name,
    props: propsJson(props),
    flags: listJson(flags),
    layer_object: replica.drbd ? { type: "DRBD", drbd: layer } : { type: "STORAGE" },
    state: isReported(replica) ? { in_use: replica.drbd?.inUse } : undefined,
  };
}

export function volumesJson(drbd: Drbd, definition: DefinitionRecord, replica: ReplicaRecord): object[] {
  // A disk is filled from one source at a time.
  const feeds = (source: DrbdReplica, target: DrbdReplica): boolean =>
    membersOf(definition).find((one) => drbd.syncs(one, target)) === source;
  const replication_states = byPeer(definition, replica, (one, peer) => {
    const done_percentage = drbd.heldAt;
    if (drbd.syncs(one, peer))
      return { replication_state: feeds(one, peer) ? "SyncSource" : "PausedSyncS", done_percentage };
    if (drbd.syncs(peer, one))
      return { replication_state: feeds(peer, one) ? "SyncTarget" : "PausedSyncT", done_percentage };
    return drbd.connected(one, peer) ? { replication_state: "Established" } : undefined;
  });
  const known = isDrbd(replica) && isReported(replica);
  return definition.sizesKib.map((_, volume_number) => ({
    volume_number,
    storage_pool_name: replica.pool.name,
    provider_kind: replica.pool.provider,
    allocated_size_kib: isDiskful(replica) ? definition.usedKib : undefined,
    state: known ? { disk_state: diskStateOf(drbd, definition, replica), replication_states } : undefined,
  }));
}

function byPeer(
  definition: DefinitionRecord,
  replica: ReplicaRecord,
  describe: (one: DrbdReplica, peer: DrbdReplica) => object | undefined,
): object | undefined {
  if (!isDrbd(replica) || !isReported(replica)) return undefined;
  const entries = peersOf(definition, replica)
    .map((peer) => [peer.node.name, describe(replica, peer)])
    .filter(([, value]) => value);
  return entries.length > 0 ? Object.fromEntries(entries) : undefined;
}
