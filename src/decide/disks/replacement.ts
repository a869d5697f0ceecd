/** Whether a pool may be taken onto new disks, and what that costs. The dry run and the operator both ask here. */

import { sameName } from "../../linstor/model/address.ts";
import type { LinstorSnapshot } from "../../linstor/model/objects.ts";
import { some } from "../../runtime/model/words.ts";
import { describeBackend, type WantedPool } from "../pools/pools.ts";
import { type Backend, hasSource, isIntact, type PoolReplica, resourceOf } from "./refill.ts";

export type Replacement = {
  /**
   * `create` makes a backend that is gone. `repair` swaps the missing disks of a volume group, and keeps what lay on
   * the others. `recreate` is for a thin pool, which goes with any of its disks. `reattach` formats nothing.
   */
  method: "create" | "repair" | "recreate" | "reattach";
  /** The volumes whose replica here is filled anew. */
  refilled: string[];
  /** The volumes, and the snapshots as `VOLUME/SNAPSHOT`, that are not known to have a good copy elsewhere. */
  atStake: string[];
  /** The snapshots that lose their copy here, and have another. */
  snapshots: string[];
};

export type PoolState = { node: string; backend: Backend; replicas: PoolReplica[]; snapshots: LinstorSnapshot[] };

/** A string is a refusal. */
export function judgeReplacement(
  pool: WantedPool,
  { node, backend, replicas, snapshots }: PoolState,
): Replacement | string {
  const { state, members, volumes } = backend;
  if (pool.sharedSpace || (pool.provider.startsWith("FILE") && state !== "whole"))
    return `Zea does not make its ${describeBackend(pool)} from disks; restore that on the node`;
  if (state === "gone" && (members.length > 0 || (pool.provider.startsWith("ZFS") && pool.backend.includes("/"))))
    return `its ${describeBackend(pool)} is part of something larger; create it on the node, and Zea refills it`;
  const thinPool = pool.provider === "LVM_THIN" ? pool.backend.split("/")[1] : undefined;
  const isRuined = volumes.some(({ name, damaged }) => damaged && name === thinPool);
  const method = state === "whole" ? "reattach" : state === "gone" ? "create" : isRuined ? "recreate" : "repair";

  const isOurs = (one: Backend["volumes"][number]): boolean =>
    thinPool
      ? one.name === thinPool || (one.thinPool === thinPool && resourceOf(one.name) !== undefined)
      : replicas.some(({ volume }) => volume.name === resourceOf(one.name));
  const foreign = volumes.filter((one) => (isRuined || one.damaged) && !isOurs(one)).map(({ name }) => name);
  if (foreign.length > 0)
    return `${some(foreign)} in its volume group would be destroyed too, and is not the pool's; remove that with lvremove`;

  const lost = replicas.filter((one) => isRuined || !isIntact(backend, one));
  const plain = lost.flatMap(({ volume }) => (volume.replicated ? [] : [volume.name]));
  if (plain.length > 0 && method !== "reattach")
    return `LINSTOR would serve ${some(plain)} as an empty volume, since it has no DRBD; delete its claim first`;
  const gone = snapshots.filter(
    ({ resource_name, nodes }) =>
      nodes.some((one) => sameName(one, node)) && lost.some(({ volume }) => volume.name === resource_name),
  );
  const named = (isOnly: boolean): string[] =>
    gone.flatMap(({ resource_name, name, nodes }) =>
      (nodes.length === 1) === isOnly ? [`${resource_name}/${name}`] : [],
    );
  const orphaned = lost.flatMap((one) => (hasSource(one) ? [] : [one.volume.name]));
  const refilled = method === "reattach" ? replicas.filter(({ skipped }) => skipped) : lost;
  return {
    method,
    refilled: refilled.map(({ volume }) => volume.name),
    atStake: method === "reattach" ? [] : [...orphaned, ...named(true)],
    snapshots: named(false),
  };
}
