/**
 * A volume may be mounted on any node, and mkfs turns on whatever was current when its image was built. These are the
 * features to leave off, so that the oldest supported kernel can mount every new volume. That is Linux 4.18, of
 * RHEL 8, the oldest system that has a module loader.
 */

/** Each with its flag of mkfs.xfs. */
export const NEWER_XFS_FEATURES = [
  ["-m", "bigtime"], // Linux 5.10
  ["-m", "inobtcount"], // Linux 5.10
  ["-m", "rmapbt"], // Not supported by RHEL 8
  ["-i", "nrext64"], // Linux 5.19
] as const;

/** Linux 5.15. An older kernel cannot mount such a volume writable after a newer one has crashed with it. */
export const NEWER_EXT4_FEATURE = "orphan_file";
