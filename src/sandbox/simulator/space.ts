/** What the controller remembers of its pools' space, and when it asks the satellites again. */
import { POOL_BACKEND } from "../../linstor/model/properties.ts";
import type { Capacity } from "./disks.ts";
import type { DefinitionRecord, NodeRecord, PoolRecord, ReplicaRecord } from "./records.ts";

/** The controller's own period. */
export const REFRESH_MS = 180_000;

export const thinPoolsOf = (node: NodeRecord): PoolRecord[] =>
  node.pools.all().filter(({ provider }) => provider.endsWith("_THIN"));

/** Undefined if the backend is not there. */
export function trueCapacity({ machine }: NodeRecord, pool: PoolRecord): Capacity | undefined {
  const capacity = machine?.disks.capacity(pool.provider, pool.props.get(POOL_BACKEND) ?? "");
  return capacity && { ...capacity, freeKib: Math.max(capacity.freeKib - (pool.usedKib ?? 0), 0) };
}

/** Counts a replica's data in its pool, or with -1 no longer. */
export function occupy({ usedKib }: DefinitionRecord, { node, pool }: ReplicaRecord, sign = 1): void {
  if (!usedKib || pool.provider === "DISKLESS") return;
  pool.usedKib = (pool.usedKib ?? 0) + sign * usedKib;
  if (node.status === "ONLINE") remember(node, [pool]);
}

export function remember(node: NodeRecord, pools: PoolRecord[]): void {
  for (const pool of pools) pool.capacity = trueCapacity(node, pool) ?? { freeKib: 0, totalKib: 0 };
}

/** Takes in the thin pools of those satellites that answer at once. */
export function refreshThinPools(nodes: Iterable<NodeRecord>): void {
  for (const node of nodes) {
    if (node.status === "ONLINE" && node.machine?.state === "running" && !node.machine.storageHangs)
      remember(node, thinPoolsOf(node));
  }
}
