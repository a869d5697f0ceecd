/**
 * Keeps a replica that has lost its data from passing for the volume. LINSTOR makes a missing logical volume anew, and
 * on thin LVM and ZFS calls it `UpToDate`. So such a replica is set aside before its pool is whole again. The repair
 * controller lets it back in once it is connected to one that has the data.
 */
import { sameName } from "../../linstor/model/address.ts";
import { SKIP_DISK } from "../../linstor/model/properties.ts";
import type { ConfiguredResource } from "../../linstor/model/quorum.ts";
import { AWAITS_POOL } from "../../linstor/model/replica-record.ts";
import { hasEveryWrite } from "../repair/survey.ts";
import { isExclusive } from "../volumes/quorum.ts";
import { layoutOf, type Replica, syncPercentOf, type Volume } from "../volumes/replicas.ts";

/** What a node has of a pool's volume group, ZFS pool or directory. */
export type Backend = {
  /** `partial` is a volume group that lacks some of its disks. */
  state: "whole" | "partial" | "gone";
  /** The devices that are there. */
  members: string[];
  /** Its logical volumes, ZFS volumes or files. A `damaged` one lies on a missing disk. */
  volumes: { name: string; damaged: boolean; thinPool?: string | undefined }[];
};

/** A replica with a disk in the pool. LINSTOR leaves the disk of a `skipped` one alone, as it does for one set `aside`. */
export type PoolReplica = { volume: Volume; own: Replica; skipped: boolean; aside: boolean; percent: number };

/** `resources` must hold every replica of the node's volumes. */
export function replicasIn(resources: ConfiguredResource[], node: string, pool: string): PoolReplica[] {
  const volumes = new Map((layoutOf(resources).get(node) ?? []).map((one) => [one.name, one]));
  return resources.flatMap((resource) => {
    const { name, node_name, flags, props, volumes: parts } = resource;
    const volume = volumes.get(name);
    const own = volume?.replicas.find((one) => one.node === node);
    const isHere = sameName(node_name, node) && parts.some((one) => sameName(one.storage_pool_name ?? "", pool));
    if (!volume || !own?.diskful || !isHere || flags.includes("DELETE")) return [];
    const skipped = SKIP_DISK in props;
    return [{ volume, own, skipped, aside: skipped && AWAITS_POOL in props, percent: syncPercentOf(resource) ?? 0 }];
  });
}

/** LINSTOR names a volume `RESOURCE_00000`, with a suffix for outside metadata or a file, and a snapshot after that. */
export const resourceOf = (name: string): string | undefined => /^([\w-]+?)(\.\w+)?_\d{5}($|_|\.img$)/.exec(name)?.[1];

export function isIntact({ volumes }: Backend, { volume }: PoolReplica): boolean {
  const parts = volumes.filter(({ name }) => /_\d{5}(\.img)?$/.test(name) && resourceOf(name) === volume.name);
  return parts.length > 0 && parts.every(({ damaged }) => !damaged);
}

/** Whether another replica is known to have every acknowledged write. */
export function hasSource({ volume, own }: PoolReplica): boolean {
  const others = volume.replicas.filter((one) => one !== own);
  // Without a quorum, nothing could ever show that the lost disk was not ahead.
  const rest = isExclusive(volume) ? volume : { ...volume, replicas: others };
  return others.some((one) => one.diskful && one.healthy && hasEveryWrite(rest, one));
}

export const isRefilling = ({ aside, own }: PoolReplica): boolean => aside || own.syncing;

/** Those that must be set aside. In a whole pool, a replica without its logical volume may simply be new. */
export function lostIn(backend: Backend, replicas: PoolReplica[]): PoolReplica[] {
  return replicas.filter((one) => !isIntact(backend, one) && (backend.state !== "whole" || one.skipped));
}
