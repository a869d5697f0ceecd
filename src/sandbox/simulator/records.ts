/** What the simulated controller's database holds, and what it remembers of its satellites. */
import type { Capacity } from "./disks.ts";
import type { Machine } from "./machine.ts";

export type Props = Map<string, string>;

/** Things by name, where names ignore case and lists come in LINSTOR's order. */
export class Named<T extends { name: string }> {
  readonly #items = new Map<string, T>();

  get size(): number {
    return this.#items.size;
  }

  get(name: string): T | undefined {
    return this.#items.get(name.toUpperCase());
  }

  add(item: T): T {
    this.#items.set(item.name.toUpperCase(), item);
    return item;
  }

  delete(name: string): boolean {
    return this.#items.delete(name.toUpperCase());
  }

  /** In no particular order. */
  values(): Iterable<T> {
    return this.#items.values();
  }

  all(): T[] {
    return [...this.#items].sort(([a], [b]) => (a < b ? -1 : 1)).map(([, item]) => item);
  }
}

export interface InterfaceRecord {
  name: string;
  address: string;
  satellite: { port: number; type: string } | undefined;
}

export interface PoolRecord {
  name: string;
  provider: string;
  props: Props;
  sharedSpace: string | undefined;
  externalLocking: boolean;
  /** As the satellite last reported it. */
  capacity: Capacity | undefined;
  /** What its replicas take up. */
  usedKib?: number;
}

export interface NodeRecord {
  name: string;
  uuid: string;
  type: string;
  flags: Set<string>;
  props: Props;
  interfaces: Named<InterfaceRecord>;
  pools: Named<PoolRecord>;
  status: "OFFLINE" | "ONLINE" | "DUPLICATE_UNAME" | "NO_STLT_CONN" | "VERSION_MISMATCH";
  /** The other end of its connection. */
  machine: Machine | undefined;
  /** The controller hears nothing of its replicas on this connection. */
  unheard?: boolean;
}

export interface ConnectionRecord {
  a: NodeRecord;
  b: NodeRecord;
  props: Props;
}

export interface GroupRecord {
  name: string;
  placeCount: number;
  pool: string | undefined;
  layers: string[] | undefined;
  /** `replicas_on_different`. It is shown, but the simulator's own placement ignores it. */
  apart?: string[];
  props: Props;
}

export interface DrbdRecord {
  inUse: boolean;
  disk: "UpToDate" | "Outdated" | "Inconsistent" | "Diskless";
  nodeId: number;
  /** The node IDs of disks that left without its being told to forget them. Each still has a vote. */
  lostVoters?: number[];
  /** How many of those were there when it last counted. DRBD does not count again on forgetting one. */
  countedLost?: number;
  /** It has missed writes. Its disk says so only once it meets a peer that has not. */
  stale?: boolean;
  /** While it has quorum, the replicas that it reaches by any path. */
  quorateWith?: ReplicaRecord[] | undefined;
  /** Diskless and without a vote, as attachments are from LINSTOR 1.34. */
  client?: boolean;
  /** A state that a test keeps it in. */
  pinned?: string | undefined;
  /** It was diskless and is being filled, which LINSTOR shows as `Inconsistent` with no percentage. */
  converted?: boolean;
  /** Its disk was added or removed later, which loses the flag `INITIALIZED`. */
  toggled?: boolean;
  /** Where it runs, and in which of that machine's `drbdSession`s it was brought up. */
  machine?: Machine;
  session?: number | undefined;
  /** Where it was last told that each replica is, itself included. */
  addresses: Map<NodeRecord, string>;
}

export interface ReplicaRecord {
  /** The peers that heard of its deletion. */
  forgottenBy?: ReplicaRecord[];
  node: NodeRecord;
  pool: PoolRecord;
  props: Props;
  flags: Set<string>;
  /** Absent without the DRBD layer. */
  drbd: DrbdRecord | undefined;
}

export interface DefinitionRecord {
  name: string;
  group: GroupRecord;
  props: Props;
  /** The quorum setting, if a person gave it to this very volume. The one in force is among `props`. */
  ownQuorum?: string | undefined;
  sizesKib: number[];
  /** What each of its disks takes up. Nothing by default. */
  usedKib?: number | undefined;
  replicas: ReplicaRecord[];
  snapshots: { name: string; copies: Pick<ReplicaRecord, "node" | "pool">[] }[];
  /** Evacuations under way. The controller keeps them in memory only. */
  moves: { from: ReplicaRecord; to: ReplicaRecord }[];
}

export const isDiskful = ({ pool }: ReplicaRecord): boolean => pool.provider !== "DISKLESS";

/** The property that names the interface through which the controller dials a node. */
export const ACTIVE_INTERFACE = "CurStltConnName";
export const DISKLESS_POOL = "DfltDisklessStorPool";

/** LINSTOR leaves empty maps and lists out of its answers. */
export function propsJson(props: Props): Record<string, string> | undefined {
  return props.size > 0 ? Object.fromEntries(props) : undefined;
}

export function listJson<T>(items: Iterable<T>): T[] | undefined {
  const list = [...items];
  return list.length > 0 ? list : undefined;
}
