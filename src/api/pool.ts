import * as z from "zod";
import { type DiskSelector, diskSelector } from "./disks.ts";
import { flag, text, texts } from "./fields.ts";
import { nodeProperties } from "./properties.ts";

const creationOnly = "Used only when the pool is created from `source`.";

const lvmArguments = {
  physicalVolumeCreateArguments: texts(`Further arguments for \`pvcreate\`. ${creationOnly}`),
  volumeGroupCreateArguments: texts(`Further arguments for \`vgcreate\`. ${creationOnly}`),
};

const fileBackend = z
  .object({ directory: text("The directory on the node. Default: `/var/lib/linstor-pools/<name>`.") })
  .optional();

const zfsBackend = z
  .object({
    zPool: text("The ZFS pool, or a dataset in it. Default: the storage pool's name."),
    zpoolCreateArguments: texts(
      `Arguments for \`zpool create\`, in place of \`-o failmode=continue\`. ${creationOnly}`,
    ),
  })
  .optional();

const storagePool = z.object({
  name: z.string().min(3).describe("The pool's name in LINSTOR, by which StorageClasses refer to it."),
  lvmPool: z
    .object({
      volumeGroup: text("The LVM volume group. Default: the storage pool's name."),
      ...lvmArguments,
      sharedSpace: text("Nodes that see the same volume group, on a SAN for example, give it the same name here."),
      externalLocking: flag("Leave the locking of a shared volume group to `lvmlockd`. Needs `sharedSpace`."),
    })
    .optional()
    .describe("Volumes are fully allocated LVM logical volumes."),
  lvmThinPool: z
    .object({
      volumeGroup: text("The LVM volume group. Default: `linstor_<thinPool>`."),
      thinPool: text("The thin pool in that volume group. Default: the storage pool's name."),
      ...lvmArguments,
      logicalVolumeCreateArguments: texts(`Further arguments for the thin pool's \`lvcreate\`. ${creationOnly}`),
    })
    .optional()
    .describe("Volumes are thinly provisioned LVM logical volumes."),
  filePool: fileBackend.describe("Volumes are fully allocated files."),
  fileThinPool: fileBackend.describe("Volumes are sparse files."),
  zfsPool: zfsBackend.describe("Volumes are ZFS volumes with their space reserved."),
  zfsThinPool: zfsBackend.describe("Volumes are sparse ZFS volumes."),
  source: z
    .object({
      hostDevices: z
        .array(z.string())
        .min(1)
        .optional()
        .describe("Paths under `/dev/`. Those under `/dev/disk/by-id/` stay the same across reboots."),
      selector: diskSelector
        .optional()
        .describe("In place of `hostDevices`: the node's whole, blank, local disks that pass every test given here."),
      optionalDevices: flag("Use those of the devices that exist on the node, instead of waiting for all of them."),
      addToExistingPool: flag(
        "Also add blank devices that were listed, but not part of the pool, when the operator first saw it with a `source`.",
      ),
    })
    .optional()
    .describe(
      "Empty devices from which to create the volume group or ZFS pool if it does not exist. Appending one grows the pool. A device that holds data is never formatted.",
    ),
  preferredInterface: text("The network interface of the node over which the pool's volumes are replicated."),
  properties: nodeProperties.describe("LINSTOR properties of the storage pool."),
});

export const storagePools = z.array(storagePool).optional();

export type StoragePool = z.input<typeof storagePool>;

const providers = {
  lvmPool: "LVM",
  lvmThinPool: "LVM_THIN",
  filePool: "FILE",
  fileThinPool: "FILE_THIN",
  zfsPool: "ZFS",
  zfsThinPool: "ZFS_THIN",
} as const;

export type PoolType = keyof typeof providers;
export type Provider = (typeof providers)[PoolType];

export const poolTypes = Object.keys(providers) as PoolType[];

/** The type fields that are set. A valid pool has exactly one. */
export function typesOf(pool: StoragePool): PoolType[] {
  return poolTypes.filter((type) => pool[type]);
}

/** A pool in LINSTOR's terms, with every default filled in. */
export type PoolDescription = {
  provider: Provider;
  /** The value of `StorDriver/StorPoolName`: a volume group, `group/thinpool`, a directory or a ZFS dataset. */
  backend: string;
  devices: string[];
  selector?: DiskSelector;
  optionalDevices: boolean;
  sharedSpace?: string;
  externalLocking?: boolean;
  createArguments: { pv: string[]; vg: string[]; lv: string[]; zpool: string[] };
};

/** Throws unless the pool has exactly one type, which `validate` reports first. */
export function describePool(pool: StoragePool): PoolDescription {
  const [type, ...others] = typesOf(pool);
  if (type === undefined || others.length > 0) {
    throw new Error(`storage pool ${pool.name} needs exactly one of ${poolTypes.join(", ")}`);
  }
  const lvm = pool.lvmPool ?? pool.lvmThinPool;
  const zfs = pool.zfsPool ?? pool.zfsThinPool;
  const zpool = zfs?.zpoolCreateArguments ?? [];
  return {
    provider: providers[type],
    backend: backendOf(pool),
    devices: pool.source?.hostDevices ?? [],
    ...(pool.source?.selector && { selector: pool.source.selector }),
    optionalDevices: pool.source?.optionalDevices ?? false,
    ...(pool.lvmPool?.sharedSpace ? { sharedSpace: pool.lvmPool.sharedSpace } : {}),
    ...(pool.lvmPool?.externalLocking ? { externalLocking: true } : {}),
    createArguments: {
      pv: lvm?.physicalVolumeCreateArguments ?? [],
      vg: lvm?.volumeGroupCreateArguments ?? [],
      lv: pool.lvmThinPool?.logicalVolumeCreateArguments ?? [],
      // ZFS by default blocks on a failed disk, which would keep DRBD from carrying on with the other replicas.
      zpool: zfs && zpool.length === 0 ? ["-o", "failmode=continue"] : zpool,
    },
  };
}

function backendOf(pool: StoragePool): string {
  if (pool.lvmThinPool) {
    const thinPool = pool.lvmThinPool.thinPool || pool.name;
    return `${pool.lvmThinPool.volumeGroup || `linstor_${thinPool}`}/${thinPool}`;
  }
  const file = pool.filePool ?? pool.fileThinPool;
  if (file) return file.directory || `/var/lib/linstor-pools/${pool.name}`;
  return pool.lvmPool?.volumeGroup || (pool.zfsPool ?? pool.zfsThinPool)?.zPool || pool.name;
}
