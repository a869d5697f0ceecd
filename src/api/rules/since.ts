/** Fields that only a newer LINSTOR or linstor-csi understands. An older one refuses or ignores them, and names no version. */
import { isOlder, releaseOf } from "../../kube/model/release.ts";
import type { StorageClass } from "../../kube/model/types.generated.ts";
import type { ClusterSpec } from "../cluster.ts";
import { type Path, type Problem, warning } from "../problem.ts";
import type { SatelliteSpec } from "../satellite.ts";
import { limitPrefix, parameterEntry, propertyPrefix, provisioner } from "./storage-class.ts";

/** Releases such as `1.33.3`. One that is not known is not judged. */
export type Releases = { linstor?: string | undefined; csi?: string | undefined };

/** By the first release that acts on them. */
const PROPERTIES: Record<string, string[]> = {
  "1.26.0": [
    "MaxFreeCapacityOversubscriptionRatio",
    "MaxTotalCapacityOversubscriptionRatio",
    "BalanceResourcesEnabled",
    "BalanceResourcesInterval",
    "BalanceResourcesGracePeriod",
  ],
  "1.27.0": ["BackupShipping/AllowForceRestore", "DrbdOptions/ExactSize"],
  "1.28.0": ["BackupShipping/L2LReceiveStartedTimeout"],
  "1.29.1": ["StorDriver/SizesCacheTime"],
  "1.30.0": ["BackupShipping/L2LSkipWaitForStart"],
  "1.32.0": ["StorDriver/Zfs/RollbackStrategy", "StorDriver/Zfs/DeleteStrategy"],
  "1.33.0": [
    "Cache/FlushTimeout",
    "CopyAllSnaps",
    "CopyAllSnapsOnEvacuate",
    "StorDriver/LuksFormatOptions",
    "StorDriver/LuksOpenOptions",
    "Linstor/Drbd/auto-block-size",
    "DrbdOptions/PeerDevice/resync-without-replication",
  ],
  "1.34.0": [
    "Auth/TokenAuthenticationEnabled",
    "Autoplacer/MinThinFreeSpace",
    "BalanceResourcesSkipDiskLimit",
    "Clone/BalanceAfterClone",
    "Clone/DdBlocksize",
    ...["Wait", "Term", "Kill", "IoStall"].map((name) => `ExtCmd/${name}Timeout`),
    "ExtCmd/IoPollInterval",
    "Linstor/Drbd/OutsideAddress",
    "Linstor/Drbd/auto-discard-granularity",
    "Luks/AllowDiscards",
    "REST/AutoHTTPS",
    "Snapshot/BalanceAfterRestore",
    "StorDriver/LvcreatePvSelection",
    "TcpPortsBlocked",
  ],
  "1.34.1": ["Logging/ArchiveAgeDays"],
  "1.35.1": ["Cron", "Keep", "Path", "Compress"].map((name) => `AutoDbExport/${name}`),
};
const PROPERTY_SINCE = new Map(Object.entries(PROPERTIES).flatMap(([since, keys]) => keys.map((key) => [key, since])));

export function knowsProperty(linstorVersion: string, key: string): boolean {
  const since = PROPERTY_SINCE.get(key);
  return !since || !isOlder(releaseOf(linstorVersion) ?? since, since);
}

export const NFS_SINCE = "1.10.0";
const LIMITS_SINCE = "1.11.3";
const PARAMETER_SINCE = {
  overProvision: "1.3.0",
  xReplicasOnDifferent: "1.7.0",
  nfsConfigTemplate: NFS_SINCE,
  nfsRecoveryVolumeSize: NFS_SINCE,
  nfsServiceName: NFS_SINCE,
  nfsSquash: NFS_SINCE,
};

const PROGRAM = { linstor: "LINSTOR", csi: "linstor-csi" };

function needs(path: Path, what: string, program: keyof Releases, since: string | undefined, has: Releases): Problem[] {
  const [name, release] = [PROGRAM[program], has[program]];
  if (!since || !release || !isOlder(release, since)) return [];
  return [
    warning(path, `${what} needs ${name} ${since} or later, and this is ${release}`, `upgrade ${name}, or remove it`),
  ];
}

function newerProperties(path: Path, properties: { name: string }[] | undefined, has: Releases): Problem[] {
  return (properties ?? []).flatMap(({ name }, index) =>
    needs([...path, "properties", index, "name"], name, "linstor", PROPERTY_SINCE.get(name), has),
  );
}

export function newerInCluster({ properties, nfsServer }: ClusterSpec, has: Releases): Problem[] {
  const nfs = nfsServer && nfsServer.enabled !== false;
  return [
    ...newerProperties(["spec"], properties, has),
    ...(nfs ? needs(["spec", "nfsServer"], "the NFS server", "csi", NFS_SINCE, has) : []),
  ];
}

export function newerInSatellite({ properties, storagePools }: SatelliteSpec, has: Releases): Problem[] {
  return [
    ...newerProperties(["spec"], properties, has),
    ...(storagePools ?? []).flatMap((pool, index) =>
      newerProperties(["spec", "storagePools", index], pool.properties, has),
    ),
  ];
}

export function newerInStorageClass(storageClass: StorageClass, has: Releases): Problem[] {
  if (storageClass.provisioner !== provisioner) return [];
  const named = Object.entries(PARAMETER_SINCE).flatMap(([name, since]) => {
    const [key] = parameterEntry(storageClass, name) ?? [];
    return key ? needs(["parameters", key], name, "csi", since, has) : [];
  });
  const prefixed = Object.keys(storageClass.parameters ?? {}).flatMap((key) => {
    const path = ["parameters", key];
    if (key.startsWith(`${limitPrefix}/`)) return needs(path, "an I/O limit", "csi", LIMITS_SINCE, has);
    const property = key.replace(`${propertyPrefix}/`, "");
    return needs(path, property, "linstor", PROPERTY_SINCE.get(property), has);
  });
  return [...named, ...prefixed];
}
