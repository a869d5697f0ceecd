import type { ConditionResult } from "../../kube/model/conditions.ts";
import { isThin, type LinstorPool } from "../../linstor/model/objects.ts";
import { allOf, met, unknown, unmet } from "../findings.ts";
import { hasCapacity } from "./pools.ts";

/** `availableCapacityBytes` is the total, whatever its name suggests. */
export type Capacity = {
  availableCapacityBytes?: number | undefined;
  freeCapacityBytes?: number | undefined;
  capacity?: string | undefined;
};

const GIB = 2 ** 30;

export const FULL_PERCENT = { warning: 85, error: 95 };

/**
 * The capacity to report. Free space moves with every write to a thin volume, so `shown` stands until it is off by a
 * hundredth of the total: otherwise a busy cluster would rewrite every status every minute.
 */
export function reportedCapacity(pools: LinstorPool[], shown: Capacity | undefined): Capacity {
  // Each node that sees a shared space lists it whole.
  const spaces = new Map(
    pools
      .filter(({ provider_kind, total_capacity }) => provider_kind !== "DISKLESS" && total_capacity !== undefined)
      .map((pool) => [pool.free_space_mgr_name ?? `${pool.node_name};${pool.storage_pool_name}`, pool]),
  );
  const sum = (kib: (pool: LinstorPool) => number | undefined): number =>
    [...spaces.values()].reduce((bytes, pool) => bytes + (kib(pool) ?? 0) * 1024, 0);
  const total = sum((pool) => pool.total_capacity);
  const measured = sum((pool) => pool.free_capacity);

  const before = shown?.availableCapacityBytes === total ? shown.freeCapacityBytes : undefined;
  const free = before !== undefined && Math.abs(before - measured) < total / 100 ? before : measured;
  return {
    availableCapacityBytes: total,
    freeCapacityBytes: free,
    capacity: `${Math.ceil((total - free) / GIB)}/${Math.ceil(total / GIB)}GiB`,
  };
}

/** Rounded down. */
export function percentUsed({ total_capacity: total = 0, free_capacity: free = 0 }: LinstorPool): number {
  return total > 0 ? Math.floor((100 * (total - free)) / total) : 0;
}

/**
 * The condition `PoolsHealthy` of a connected node. To avoid needless writes, no message holds a changing figure, and a
 * pool that is `shown` as full stays so until its use has dropped by two percent.
 */
export function judgePools(pools: LinstorPool[], silent: boolean, shown: string | undefined): ConditionResult {
  const stores = pools.filter(({ provider_kind }) => provider_kind !== "DISKLESS");
  const failed = stores
    // A new thin pool has no figures until it is first measured.
    .filter((pool) => !hasCapacity(pool) && !(isThin(pool) && pool.total_capacity === undefined))
    .map(({ storage_pool_name: name }) => unmet("PoolFailed", `pool ${name} has failed; check its disks on the node`));
  const full = stores.flatMap((pool) => {
    const effect = isThin(pool) ? "writes fail once a thin pool is full" : "new volumes may not fit";
    const message = `pool ${pool.storage_pool_name} has reached ${FULL_PERCENT.error}%, and ${effect}; add a disk`;
    const limit = FULL_PERCENT.error - (shown?.split("\n").includes(message) ? 2 : 0);
    return percentUsed(pool) >= limit ? [unmet("PoolFull", message)] : [];
  });
  const why =
    "the satellite does not say how full its thin pools are; see whether `lvs` or `zfs list` hangs on the node";
  return allOf(
    [...failed, ...full, ...(silent ? [unknown("NotMeasured", why)] : [])],
    met("no pool is full or has failed"),
  );
}
