import type { StoragePool } from "../../api/pool.ts";
import { NO_ACTION } from "./draft.ts";
import { compact, type Fields } from "./fields.ts";

/** Each pool keeps its name and backend, by which Zea adopts the one that LINSTOR has. */
export function convertPools(spec: Fields): StoragePool[] {
  if (spec.choice("automaticStorageType", ["None", "LVM", "LVMTHIN", "ZFS"])?.match(/LVM|ZFS/)) {
    const message =
      "Zea formats only devices that are named. The autopool-* pools stay in LINSTOR, and no more are made";
    spec.say("warning", "automaticStorageType", message, "give new disks a pool with source.hostDevices");
  }
  const pools = spec.map("storagePools");
  const thick = pools.maps("lvmPools").map((pool) => ({
    name: required(pool, "name"),
    lvmPool: { ...compact({ volumeGroup: pool.text("volumeGroup") }) },
    ...sourceOf(pool),
  }));
  const thin = pools.maps("lvmThinPools").map((pool) => ({
    name: required(pool, "name"),
    lvmThinPool: { ...compact({ volumeGroup: pool.text("volumeGroup"), thinPool: required(pool, "thinVolume") }) },
    ...sourceOf(pool),
  }));
  const zfs = pools.maps("zfsPools").map((pool) => {
    pool.drop("devicePaths", "v1 never made a ZFS pool from devices, so none is named", NO_ACTION);
    return {
      name: required(pool, "name"),
      [pool.flag("thin") ? "zfsThinPool" : "zfsPool"]: { ...compact({ zPool: pool.text("zPool") }) },
    };
  });
  return [...thick, ...thin, ...zfs];
}

function required(pool: Fields, key: string): string {
  if (pool.take(key) === undefined) pool.say("error", key, "a pool needs this", "add it");
  return pool.text(key) ?? "";
}

function sourceOf(pool: Fields): Pick<StoragePool, "source"> {
  for (const key of ["raidLevel", "vdo", "vdoLogicalSizeKib", "vdoSlabSizeKib"]) {
    const message = "existing pools keep this, but one that Zea creates on a new node goes without";
    pool.drop(key, message, "prepare the volume group on new nodes yourself", "warning");
  }
  const hostDevices = pool.texts("devicePaths");
  if (hostDevices.length === 0) return {};
  const message =
    "these become source.hostDevices, which are formatted only where the pool is missing and all are blank";
  const remedy = "check that they mean the same disks on every node of the set; /dev/disk/by-id paths are safest";
  pool.say("note", "devicePaths", message, remedy);
  return { source: { hostDevices } };
}
