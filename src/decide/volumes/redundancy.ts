/** How many copies a volume should have, and how many it has. */
import { provisioner, replicasOf } from "../../api/rules/storage-class.ts";
import type { StorageClass } from "../../kube/model/types.generated.ts";
import type { Volume } from "./replicas.ts";

/** Only replicas with a disk are counted. */
export type Redundancy = {
  /** Undefined if the volume has no DRBD layer, or its class belongs to another driver. */
  wanted: number | undefined;
  placed: number;
  upToDate: number;
};

/** LINSTOR says what is wanted, since the StorageClass may have been replaced. The class counts only failing that. */
export function redundancyOf(volume: Volume, storageClass?: StorageClass): Redundancy {
  const disks = volume.replicas.filter(({ diskful }) => diskful);
  const applies = volume.replicated && (!storageClass || storageClass.provisioner === provisioner);
  return {
    wanted: applies ? (volume.placeCount ?? (storageClass && replicasOf(storageClass)) ?? 1) : undefined,
    placed: disks.length,
    upToDate: disks.filter(({ healthy }) => healthy).length,
  };
}

export type Shortfall = { wanted: number; placed: number; message: string };

/** Set if replicas are missing. After a node is given up the others are all healthy, so nothing else shows the loss. */
export function shortfallOf(volume: Volume, storageClass?: StorageClass): Shortfall | undefined {
  const { wanted, placed } = redundancyOf(volume, storageClass);
  if (wanted === undefined || placed >= wanted) return undefined;
  return { wanted, placed, message: `has ${placed} of its ${wanted} replicas` };
}
