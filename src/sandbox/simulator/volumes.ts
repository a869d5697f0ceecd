/** How tests make volumes and inject faults into them, with no call to the API. */
import { SKIP_DISK } from "../../linstor/model/properties.ts";
import { type DrbdReplica, type Incident, isDrbd } from "./drbd.ts";
import { adjustQuorum, noteOwnQuorum } from "./quorum.ts";
import { type DefinitionRecord, type GroupRecord, isDiskful, type NodeRecord, type ReplicaRecord } from "./records.ts";
import { diskStateOf } from "./replica-views.ts";
import {
  addDiskless,
  addReplica,
  isReported,
  makeAvailable,
  newDefinition,
  type Place,
  skipFirstSync,
} from "./replicas.ts";
import { poolOf } from "./routes/pools.ts";
import type { World } from "./world.ts";

export interface VolumeSpec {
  name: string;
  /** The nodes that hold a disk. */
  replicas: readonly string[];
  tieBreaker?: string | undefined;
  /** Other nodes that attach it without a disk. */
  clients?: readonly string[] | undefined;
  /** The node that has it open; a client is added there if need be. */
  inUse?: string | undefined;
  /** By default each node's first pool that is not diskless. */
  pool?: string | undefined;
  /** 1 GiB by default. */
  sizeKib?: number | undefined;
  /** What each disk takes up in its pool. Nothing by default. */
  usedKib?: number | undefined;
  /** False for a volume without DRBD. */
  replicated?: boolean | undefined;
  props?: Record<string, string> | undefined;
  /** Made if need be, to place as many replicas as this volume has. `props` are added to it. */
  group?: { name: string; props?: Record<string, string> } | undefined;
}

export interface ReplicaSpec {
  /** Its definition is made if need be, with one volume of `sizeKib` (1 GiB by default). */
  resource: string;
  node: string;
  pool: string;
  sizeKib?: number;
  inUse?: boolean;
  diskState?: string;
}

const GIB = 2 ** 20;

export class Volumes {
  readonly #world: World;

  constructor(world: World) {
    this.#world = world;
  }

  /** Each time that a volume lost its last up-to-date replica for good. A test of safety expects none. */
  get losses(): Incident[] {
    return this.#world.drbd.losses;
  }

  /** Each time that a volume, or its user, lost quorum or had no up-to-date replica within reach. */
  get outages(): Incident[] {
    return this.#world.drbd.outages;
  }

  add(spec: VolumeSpec): void {
    const world = this.#world;
    if (world.definitions.get(spec.name)) throw new Error(`a simulated volume is already called ${spec.name}`);
    const places = spec.replicas.map((node) => this.#place(node, spec.pool));
    const definition = world.definitions.add(newDefinition(spec.name, this.#group(spec), [spec.sizeKib ?? GIB]));
    definition.props = new Map(Object.entries(spec.props ?? {}));
    definition.usedKib = spec.usedKib;
    for (const place of places) skipFirstSync(addReplica(definition, place, spec.replicated ?? true));
    if (spec.tieBreaker) addDiskless(definition, world.node(spec.tieBreaker)).flags.add("TIE_BREAKER");
    noteOwnQuorum(definition, spec.props ?? {});
    for (const client of spec.clients ?? []) makeAvailable(world, definition, world.node(client));
    adjustQuorum(definition, world.props);
    // As if it had been made while all was well.
    for (const { drbd } of definition.replicas.filter(isDrbd)) drbd.quorateWith = [...definition.replicas];
    this.use(spec.name, spec.inUse);
  }

  /** Puts one DRBD replica on a node, or changes the state of the one that is there. */
  place({ resource, node, pool, sizeKib = GIB, inUse = false, diskState }: ReplicaSpec): ReplicaRecord {
    const world = this.#world;
    const place = this.#place(node, pool);
    const definition =
      world.definitions.get(resource) ?? world.definitions.add(newDefinition(resource, world.defaultGroup, [sizeKib]));
    const replica = definition.replicas.find((one) => one.node === place.node) ?? addReplica(definition, place, true);
    skipFirstSync(replica);
    Object.assign(replica.drbd ?? {}, { inUse, pinned: diskState });
    adjustQuorum(definition, world.props);
    world.settle(definition);
    return replica;
  }

  /** Opens the volume on one node and closes it on all others. It is attached there first, as for a pod. */
  use(volume: string, node: string | undefined): void {
    const definition = this.#definition(volume);
    const user = node === undefined ? undefined : this.#world.node(node);
    if (user) makeAvailable(this.#world, definition, user);
    for (const one of definition.replicas.filter(isDrbd)) one.drbd.inUse = one.node === user;
    this.#world.settle(definition);
  }

  /** Keeps a replica in a disk state such as `Outdated` or `Failed`. With no state it is let go, and resyncs. */
  setState(volume: string, node: string, state: string | undefined): void {
    const replica = this.#replica(volume, node);
    replica.drbd.pinned = state;
    if (state && state !== "UpToDate" && isDiskful(replica)) replica.drbd.disk = "Inconsistent";
    this.#world.settle(this.#definition(volume));
  }

  /** An I/O error: DRBD drops the disk, and LINSTOR notes that it is not to be attached again. */
  failDisk(volume: string, node: string): void {
    this.#replica(volume, node).props.set(SKIP_DISK, "True");
    this.setState(volume, node, "Diskless");
  }

  /** Cuts all of these nodes' DRBD links in one moment, until the result is called. */
  isolate(...nodes: string[]): () => void {
    const all = this.#world.nodes.all();
    const own = nodes.map((node) => this.#world.node(node));
    return this.#part(own.flatMap((one) => all.flatMap((other) => (other === one ? [] : [[one, other] as const]))));
  }

  /** Cuts the DRBD link between two nodes, until the result is called. */
  cut(a: string, b: string): () => void {
    return this.#part([[this.#world.node(a), this.#world.node(b)]]);
  }

  /** From now on resyncs stay at this percentage, where otherwise they finish at once. */
  holdResyncs(percent = 46.86): void {
    this.#world.drbd.heldAt = percent;
  }

  /** Finishes those under way. Later ones finish by themselves, unless `holdResyncs` is called again. */
  finishResyncs(): void {
    this.#world.drbd.heldAt = undefined;
    this.#world.settle();
  }

  /** Takes a snapshot on every node that has a disk of the volume. */
  snapshot(volume: string, name: string): void {
    const { snapshots, replicas } = this.#definition(volume);
    snapshots.push({ name, copies: replicas.filter(isDiskful).map(({ node, pool }) => ({ node, pool })) });
  }

  /** By node, the disk state that LINSTOR shows; `TieBreaker` for one, and `unknown` if it shows none. */
  describe(volume: string): Record<string, string> {
    const definition = this.#definition(volume);
    const stateOf = (one: ReplicaRecord): string => {
      if (!isReported(one)) return "unknown";
      if (one.flags.has("TIE_BREAKER")) return "TieBreaker";
      return isDrbd(one) ? diskStateOf(this.#world.drbd, definition, one) : "Created";
    };
    return Object.fromEntries(definition.replicas.map((one) => [one.node.name, stateOf(one)]));
  }

  #part(pairs: (readonly [NodeRecord, NodeRecord])[]): () => void {
    const world = this.#world;
    for (const pair of pairs) world.drbd.cuts.add(pair);
    world.settle();
    return () => {
      for (const pair of pairs) world.drbd.cuts.delete(pair);
      world.settle();
    };
  }

  #group({ group, replicas, pool }: VolumeSpec): GroupRecord {
    const { groups } = this.#world;
    const name = group?.name ?? `${pool ?? "any"}-${replicas.length}`;
    const record =
      groups.get(name) ?? groups.add({ name, placeCount: replicas.length, pool, layers: undefined, props: new Map() });
    for (const [key, value] of Object.entries(group?.props ?? {})) record.props.set(key, value);
    return record;
  }

  #place(nodeName: string, poolName: string | undefined): Place {
    const node = this.#world.node(nodeName);
    const pool = poolName ? poolOf(node, poolName) : node.pools.all().find(({ provider }) => provider !== "DISKLESS");
    if (!pool) throw new Error(`${nodeName} has no storage pool`);
    return { node, pool };
  }

  #definition(volume: string): DefinitionRecord {
    const definition = this.#world.definitions.get(volume);
    if (!definition) throw new Error(`no simulated volume is called ${volume}`);
    return definition;
  }

  #replica(volume: string, node: string): DrbdReplica {
    const wanted = this.#world.node(node);
    const replica = this.#definition(volume).replicas.find((one) => one.node === wanted);
    if (!replica || !isDrbd(replica)) throw new Error(`${volume} has no DRBD replica on ${node}`);
    return replica;
  }
}
