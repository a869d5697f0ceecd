/** The custom resources that Zea reads. Kubernetes's own are in `kinds` of kube/resources.ts. */

import type { LinstorCluster } from "../api/cluster.ts";
import type { LinstorSatelliteConfiguration } from "../api/configuration.ts";
import type { LinstorNodeConnection } from "../api/connection.ts";
import { apiVersion, zeaGroup } from "../api/fields.ts";
import type { LocalDriver } from "../api/local-names.ts";
import type { LogicalVolume } from "../api/logical-volume.ts";
import type { LinstorSatellite } from "../api/satellite.ts";
import type { VolumeSchedule } from "../api/schedule.ts";
import { SNAPSHOT_GROUP } from "../api/snapshot-crds.ts";
import type { BackupStore, BackupTarget, VolumeBackup, VolumeRestore } from "../api/volume-backups.ts";
import { type KubeClient, unlessAbsent } from "../kube/client.ts";
import { hasStatus } from "../kube/errors.ts";
import type { Named } from "../kube/model/object.ts";
import type { ObjectReference } from "../kube/model/types.generated.ts";
import { clusterScoped, kinds, namespaced, type Resource } from "../kube/resources.ts";
import type { CallOptions } from "../linstor/client.ts";

export const CLUSTERS = clusterScoped<LinstorCluster>(apiVersion, "LinstorCluster");
export const SATELLITES = clusterScoped<LinstorSatellite>(apiVersion, "LinstorSatellite");
export const CONFIGURATIONS = clusterScoped<LinstorSatelliteConfiguration>(apiVersion, "LinstorSatelliteConfiguration");
export const CONNECTIONS = clusterScoped<LinstorNodeConnection>(apiVersion, "LinstorNodeConnection");
export const SCHEDULES = namespaced<VolumeSchedule>(`${zeaGroup}/v1`, "VolumeSchedule");
export const BACKUP_STORES = clusterScoped<BackupStore>(SCHEDULES.apiVersion, "BackupStore");
export const BACKUP_TARGETS = namespaced<BackupTarget>(SCHEDULES.apiVersion, "BackupTarget");
export const BACKUPS = namespaced<VolumeBackup>(SCHEDULES.apiVersion, "VolumeBackup");
export const RESTORES = namespaced<VolumeRestore>(SCHEDULES.apiVersion, "VolumeRestore");

export const logicalVolumesOf = (driver: LocalDriver): Resource<LogicalVolume> =>
  clusterScoped(`${driver}/v1`, "LogicalVolume");

export type VolumeSnapshot = Named & {
  spec?: {
    source?: { persistentVolumeClaimName?: string; volumeSnapshotContentName?: string };
    volumeSnapshotClassName?: string;
  };
  status?: {
    /** When it was cut. */
    creationTime?: string;
    readyToUse?: boolean;
    restoreSize?: string | number;
    error?: { message?: string };
    boundVolumeSnapshotContentName?: string;
  };
};
export type SnapshotContent = Named & {
  spec: {
    driver?: string;
    sourceVolumeMode?: string;
    deletionPolicy: string;
    source?: { volumeHandle?: string; snapshotHandle?: string };
    volumeSnapshotRef: ObjectReference;
  };
  status?: { snapshotHandle?: string };
};
export type SnapshotClass = Named & { driver: string; deletionPolicy?: string; parameters?: Record<string, string> };

export { SNAPSHOT_GROUP };
export const SNAPSHOTS = namespaced<VolumeSnapshot>(`${SNAPSHOT_GROUP}/v1`, "VolumeSnapshot");
export const SNAPSHOT_CONTENTS = clusterScoped<SnapshotContent>(SNAPSHOTS.apiVersion, "VolumeSnapshotContent");
export const SNAPSHOT_CLASSES = clusterScoped<SnapshotClass>(SNAPSHOTS.apiVersion, "VolumeSnapshotClass");

/**
 * The result of `request`, or undefined if the server has no such kind or object. The server checks rights before it
 * looks the kind up, so a 403 does not prove that the kind exists.
 */
export async function ifServed<T>(
  client: KubeClient,
  resource: Resource<unknown>,
  request: Promise<T>,
  call: CallOptions = {},
): Promise<T | undefined> {
  try {
    return await unlessAbsent(request);
  } catch (error) {
    const isBuiltIn = Object.values<unknown>(kinds).includes(resource) && resource !== kinds.Certificate;
    if (hasStatus(error, 403) && !isBuiltIn && !(await client.serves(resource, call).catch(() => true)))
      return undefined;
    throw error;
  }
}
