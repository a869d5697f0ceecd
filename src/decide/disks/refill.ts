/**
 * Keeps a replica that has lost its data from passing for the volume. LINSTOR makes a missing logical volume anew, and
 * on thin LVM and ZFS calls it `UpToDate`. So such a replica is set aside before its pool is whole again. The repair
 * controller lets it back in once it is connected to one that has the data.
 */
import { sameName } from "../../linstor/model/address.ts";
import type { LinstorPool } from "../../linstor/model/objects.ts";
import { SKIP_DISK } from "../../linstor/model/properties.ts";
import type { ConfiguredResource } from "../../linstor/model/quorum.ts";
import { AWAITS_POOL } from "../../linstor/model/replica-record.ts";
import { isBroken } from "../repair/places.ts";
import { hasEveryWrite, hasFailed } from "../repair/survey.ts";
import { isExclusive } from "../volumes/quorum.ts";
import { isSilent, layoutOf, type Replica, syncPercentOf, type Volume } from "../volumes/replicas.ts";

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
export type PoolReplica = {
  volume: Volume;
  own: Replica;
  skipped: boolean;
  aside: boolean;
  percent: number;
  /** The nodes on which the volume's pool has failed. A disk that is not written to goes on saying UpToDate there. */
  failedOn: string[];
};

/** `resources` must hold every replica of the node's volumes. */
export function replicasIn(
  resources: ConfiguredResource[],
  node: string,
  pool: string,
  pools: LinstorPool[],
): PoolReplica[] {
  const failed = pools.filter((one) => hasFailed(one) || isBroken(one));
  const onFailedPools = resources.filter(({ node_name, volumes }) =>
    failed.some(
      (one) => one.node_name === node_name && volumes.some((part) => part.storage_pool_name === one.storage_pool_name),
    ),
  );
  const volumes = new Map((layoutOf(resources).get(node) ?? []).map((one) => [one.name, one]));
  return resources.flatMap((resource) => {
    const { name, node_name, flags, props, volumes: parts } = resource;
    const volume = volumes.get(name);
    const own = volume?.replicas.find((one) => one.node === node);
    const isHere = sameName(node_name, node) && parts.some((one) => sameName(one.storage_pool_name ?? "", pool));
    if (!volume || !own?.diskful || !isHere || flags.includes("DELETE")) return [];
    const skipped = SKIP_DISK in props;
    const failedOn = onFailedPools.flatMap((one) => (one.name === name ? one.node_name.toLowerCase() : []));
    const aside = skipped && AWAITS_POOL in props;
    return [{ volume, own, skipped, aside, percent: syncPercentOf(resource) ?? 0, failedOn }];
  });
}

/** LINSTOR names a volume `RESOURCE_00000`, with a suffix for outside metadata or a file, and a snapshot after that. */
export const resourceOf = (name: string): string | undefined => /^([\w-]+?)(\.\w+)?_\d{5}($|_|\.img$)/.exec(name)?.[1];

export function isIntact({ volumes }: Backend, { volume }: PoolReplica): boolean {
  const parts = volumes.filter(({ name }) => /_\d{5}(\.img)?$/.test(name) && resourceOf(name) === volume.name);
  return parts.length > 0 && parts.every(({ damaged }) => !damaged);
}

/** Whether another replica is known to have every acknowledged write. */
export function hasSource({ volume, own, failedOn }: PoolReplica): boolean {
  const others = volume.replicas.filter((one) => one !== own);
  // Without a quorum, nothing could ever show that the lost disk was not ahead.
  const rest = isExclusive(volume) ? volume : { ...volume, replicas: others };
  return others.some((one) => one.diskful && one.healthy && !failedOn.includes(one.node) && hasEveryWrite(rest, one));
}

/** Whether DRBD may be reading and writing its disk now. If only its satellite is silent, its peers still reach it. */
export function mayBeServing({ volume, own }: PoolReplica): boolean {
  return own.healthy || (isSilent(own) && volume.replicas.some(({ peers }) => peers.has(own.node)));
}

export const isRefilling = ({ aside, own }: PoolReplica): boolean => aside || own.syncing;

/**
 * Those that must be set aside. In a whole pool, a replica without its logical volume may simply be new. A wrong filter
 * in lvm.conf also makes a pool seem gone, so the last disk that serves a volume is detached only if it is `givenUp`.
 */
export function lostIn(backend: Backend, replicas: PoolReplica[], givenUp: string[] = []): PoolReplica[] {
  return replicas
    .filter((one) => !isIntact(backend, one) && (backend.state !== "whole" || one.skipped))
    .filter((one) => !mayBeServing(one) || hasSource(one) || givenUp.includes(one.volume.name));
}
