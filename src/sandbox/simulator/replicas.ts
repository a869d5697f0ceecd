/** Adding replicas and taking them away, and where LINSTOR puts them. The only rule of placement is the emptiest node. */

import { isOlder } from "../../kube/model/release.ts";
import { sameName } from "../../linstor/model/address.ts";
import { type Drbd, forgetVoter, isDrbd, isUp, membersOf, recount, saysUpToDate } from "./drbd.ts";
import type { Links } from "./links.ts";
import { adjustQuorum, chosenQuorum } from "./quorum.ts";
import {
  type DefinitionRecord,
  DISKLESS_POOL,
  type GroupRecord,
  isDiskful,
  type Named,
  type NodeRecord,
  type PoolRecord,
  type Props,
  type ReplicaRecord,
} from "./records.ts";
import { occupy, refreshThinPools } from "./space.ts";

/** What placement needs of the simulated controller. */
type World = { nodes: Named<NodeRecord>; definitions: Named<DefinitionRecord>; props: Props; drbd: Drbd; links: Links };

export type Place = { node: NodeRecord; pool: PoolRecord };

/** A thin pool takes volumes of this many times its free space. */
const OVERSUBSCRIPTION = 20;

export function newDefinition(name: string, group: GroupRecord, sizesKib: number[]): DefinitionRecord {
  return { name, group, props: new Map(), sizesKib, replicas: [], snapshots: [], moves: [] };
}

/** A volume's first disk starts up to date, and any later one has to be filled from it. */
export function addReplica(definition: DefinitionRecord, { node, pool }: Place, drbd: boolean): ReplicaRecord {
  const diskless = pool.provider === "DISKLESS";
  const filled = definition.replicas.some(isDiskful) ? "Inconsistent" : "UpToDate";
  let nodeId = 0;
  while (definition.replicas.some((one) => one.drbd?.nodeId === nodeId)) nodeId++;
  for (const one of definition.replicas.filter(isDrbd)) {
    forgetVoter(one, nodeId);
    recount(one);
  }
  const replica: ReplicaRecord = {
    node,
    pool,
    props: new Map([["StorPoolName", pool.name]]),
    flags: new Set(diskless ? ["DISKLESS", "DRBD_DISKLESS"] : []),
    drbd: drbd ? { nodeId, inUse: false, disk: diskless ? "Diskless" : filled, addresses: new Map() } : undefined,
  };
  definition.replicas.push(replica);
  occupy(definition, replica);
  definition.replicas.sort((a, b) => (a.node.name.toUpperCase() < b.node.name.toUpperCase() ? -1 : 1));
  return replica;
}

/** For replicas that are made together, which DRBD does not have to fill. */
export function skipFirstSync({ drbd }: ReplicaRecord): void {
  if (drbd?.disk === "Inconsistent") drbd.disk = "UpToDate";
}

export function addDiskless(definition: DefinitionRecord, node: NodeRecord): ReplicaRecord {
  const pool = node.pools.get(DISKLESS_POOL);
  if (!pool) throw new Error(`${node.name} has lost its diskless pool`);
  return addReplica(definition, { node, pool }, true);
}

/** What linstor-csi has LINSTOR do for a pod. A tie-breaker becomes an ordinary diskless replica, and keeps its vote. */
export function makeAvailable(world: World, definition: DefinitionRecord, node: NodeRecord): void {
  const there = definition.replicas.find((one) => one.node === node);
  there?.flags.delete("TIE_BREAKER");
  if (there) return;
  const client = !isOlder(world.links.version, "1.34.0");
  Object.assign(addDiskless(definition, node).drbd ?? {}, { client });
  if (client) adjustTieBreaker(world, definition);
  else adjustQuorum(definition, world.props);
}

const takesReplicas = (node: NodeRecord): boolean => node.status === "ONLINE" && node.flags.size === 0;

/** The nodes with room for a volume of the group, emptiest first. */
export function placesFor(world: World, group: GroupRecord, sizesKib: number[]): Place[] {
  refreshThinPools(world.nodes.values());
  const sizeKib = sizesKib.reduce((sum, size) => sum + size, 0);
  const fits = ({ name, provider, capacity }: PoolRecord): boolean =>
    provider !== "DISKLESS" &&
    sameName(name, group.pool ?? name) &&
    (capacity?.freeKib ?? 0) * (provider.endsWith("_THIN") ? OVERSUBSCRIPTION : 1) >= sizeKib;
  const loads = new Map<NodeRecord, number>();
  for (const { replicas } of world.definitions.values()) {
    for (const { node } of replicas.filter(isDiskful)) loads.set(node, (loads.get(node) ?? 0) + 1);
  }
  return world.nodes
    .all()
    .filter(takesReplicas)
    .flatMap((node) => {
      const pool = node.pools.all().find(fits);
      return pool ? [{ node, pool }] : [];
    })
    .sort((a, b) => (loads.get(a.node) ?? 0) - (loads.get(b.node) ?? 0));
}

/** The disks that count towards the group's number of replicas. */
export function stayingDisks(definition: DefinitionRecord): ReplicaRecord[] {
  return membersOf(definition).filter((one) => isDiskful(one) && !one.flags.has("EVACUATE"));
}

/** Where one more disk would go. LINSTOR looks for all that are missing, and so may find no place where one is free. */
export function placeForReplacement(world: World, definition: DefinitionRecord): Place | undefined {
  const { group, sizesKib, replicas } = definition;
  const places = placesFor(world, group, sizesKib);
  const diskless = places.filter(({ node }) => replicas.some((one) => one.node === node && !isDiskful(one)));
  const free = places.filter(({ node }) => !replicas.some((one) => one.node === node));
  const kept = stayingDisks(definition).length;
  const attempts = [
    { among: diskless, missing: group.placeCount - kept },
    { among: free, missing: group.placeCount - kept },
    { among: free, missing: replicas.length - kept },
  ];
  return attempts.find(({ among, missing }) => missing > 0 && among.length >= missing)?.among[0];
}

/** Adds a replica there, or gives a disk to the diskless one that is there. */
export function addDisk(world: World, definition: DefinitionRecord, place: Place): ReplicaRecord {
  const diskless = definition.replicas.filter(isDrbd).find(({ node }) => node === place.node);
  if (diskless) {
    diskless.pool = place.pool;
    occupy(definition, diskless);
    diskless.flags.clear();
    diskless.props.set("StorPoolName", place.pool.name).set("DiskfulBy", "auto-placer");
    Object.assign(diskless.drbd, { disk: "Inconsistent", converted: true, toggled: true, client: false });
  }
  const replica = diskless ?? addReplica(definition, place, true);
  adjustTieBreaker(world, definition);
  return replica;
}

export function removeReplica(world: World, definition: DefinitionRecord, replica: ReplicaRecord): void {
  world.drbd.erase(definition, replica);
  adjustTieBreaker(world, definition, replica.node);
}

/** What LINSTOR does whenever it has added or deleted a replica, but not when it forgets a whole node. */
export function adjustTieBreaker(world: World, definition: DefinitionRecord, vacated?: NodeRecord): void {
  placeTieBreaker(world, definition, vacated);
  adjustQuorum(definition, world.props);
}

/** A majority of an even number of disks gets one, unless a diskless node votes already. It goes to `vacated` if it can. */
function placeTieBreaker(world: World, definition: DefinitionRecord, vacated: NodeRecord | undefined): void {
  const members = membersOf(definition).filter(({ drbd, flags }) => !drbd.client && !flags.has("DELETE"));
  const needsOne = (chosenQuorum(definition, world.props) ?? "majority") === "majority";
  const disks = members.filter(isDiskful).length;
  const existing = members.find(({ flags, drbd }) => flags.has("TIE_BREAKER") && !drbd.inUse);
  const wanted = needsOne && disks > 0 && disks % 2 === 0 && members.every((one) => isDiskful(one) || one === existing);
  if (existing?.node.status === "ONLINE" && !wanted) world.drbd.erase(definition, existing);
  if (existing || !wanted) return;
  const node = [...(vacated ? [vacated] : []), ...world.nodes.all()].find(
    (one) => takesReplicas(one) && !definition.replicas.some((replica) => replica.node === one),
  );
  if (node) addDiskless(definition, node).flags.add("TIE_BREAKER");
}

/** Whether the controller hears how this replica is doing. */
export function isReported(replica: ReplicaRecord): boolean {
  return replica.node.status === "ONLINE" && !replica.node.unheard && (!isDrbd(replica) || isUp(replica));
}

/** Removes a replica whose deletion was held up, or whose successor has filled. Says whether there was one. */
export function finishRemoval(world: World, definition: DefinitionRecord): boolean {
  const doomed = definition.replicas.find(({ flags, node }) => flags.has("DELETE") && node.status === "ONLINE");
  if (doomed) {
    removeReplica(world, definition, doomed);
    return true;
  }
  const move = definition.moves.find(
    ({ from, to }) => isReported(to) && saysUpToDate(to) && isReported(from) && !from.drbd?.inUse,
  );
  if (!move) return false;
  for (const { from, to } of definition.moves) if (from === move.from) to.props.delete("MigrateFrom");
  removeReplica(world, definition, move.from);
  return true;
}
