/**
 * Where a replica may go. LINSTOR's own placer counts a dead replica against its zone, and knows neither of copies
 * under way nor of a warning level. So the place is narrowed down here, and LINSTOR then checks its other rules.
 */
import { sameName } from "../../linstor/model/address.ts";
import { isThin, type LinstorPool } from "../../linstor/model/objects.ts";
import { readPoolRecord } from "../disks/records.ts";
import { FULL_PERCENT } from "../pools/capacity.ts";
import { fitsZones } from "../volumes/zones.ts";
import type { Host } from "./facts.ts";
import { dataKibOf, type Member, type PlacedVolume } from "./volumes.ts";

export type Place = { host: Host; pool: LinstorPool };

export function poolOf(host: Host | undefined, { pool }: Member): LinstorPool | undefined {
  return host?.pools.find(({ storage_pool_name }) => storage_pool_name === pool);
}

/** LINSTOR goes on showing the size of a thick pool that has failed, so only Zea's record tells. */
export const isBroken = (pool: LinstorPool): boolean => readPoolRecord(pool.props)?.stage === "broken";

export const usedKibOf = ({ total_capacity: total = 0, free_capacity: free = 0 }: LinstorPool): number => total - free;

/** What a full copy of the volume takes up in the pool. */
export function sizeIn(pool: LinstorPool, volume: PlacedVolume): number {
  return isThin(pool) ? dataKibOf(volume) : volume.sizeKib;
}

/** The copies and the space that are spoken for. */
export class Load {
  readonly #copies = new Map<string, number>();
  readonly #kib = new Map<LinstorPool, number>();

  copiesOn(node: string): number {
    return this.#copies.get(node) ?? 0;
  }

  addCopy(...nodes: string[]): void {
    for (const node of nodes) this.#copies.set(node, this.copiesOn(node) + 1);
  }

  reserve(pool: LinstorPool, kib: number): void {
    this.#kib.set(pool, (this.#kib.get(pool) ?? 0) + kib);
  }

  /** How much the pool will hold. */
  kibIn(pool: LinstorPool): number {
    return usedKibOf(pool) + (this.#kib.get(pool) ?? 0);
  }

  /** How full the pool will be, with `kib` more. */
  percent(pool: LinstorPool, kib = 0): number {
    return pool.total_capacity ? (100 * (this.kibIn(pool) + kib)) / pool.total_capacity : Infinity;
  }

  /** The pools of `hosts` that could take a disk of the volume beside those on `others`, the emptiest first. */
  places(
    volume: PlacedVolume,
    hosts: Host[],
    others: Host[],
    kinds: ReadonlySet<string>,
    mostPercent = FULL_PERCENT.warning,
  ): Place[] {
    const names = volume.filter.storage_pool_list ?? [];
    const suits = (pool: LinstorPool): boolean =>
      (names.length === 0 || names.some((name) => sameName(name, pool.storage_pool_name))) &&
      (kinds.size === 0 || kinds.has(pool.provider_kind)) &&
      pool.props.AutoplaceTarget !== "false" &&
      !isBroken(pool) &&
      this.percent(pool, sizeIn(pool, volume)) <= mostPercent;
    return hosts
      .filter((host) => fitsZones(volume.filter, host, others))
      .flatMap((host) => host.pools.filter(suits).map((pool) => ({ host, pool })))
      .sort((a, b) => this.percent(a.pool) - this.percent(b.pool));
  }
}
