/** What the controllers of `zea protect-controller` share for one term of leadership. */
import type { Registry } from "prom-client";
import { SUMMARY_ANNOTATION } from "../api/claim-summary.ts";
import { LOCAL_DRIVERS, localNames } from "../api/local-names.ts";
import { type LogicalVolume, volumeIdOf } from "../api/logical-volume.ts";
import { SCHEDULE_LABEL, type VolumeSchedule } from "../api/schedule.ts";
import type { BackupStore, BackupTarget, VolumeBackup, VolumeRestore } from "../api/volume-backups.ts";
import type { Source } from "../cluster/connection.ts";
import {
  BACKUP_STORES,
  BACKUP_TARGETS,
  BACKUPS,
  logicalVolumesOf,
  RESTORES,
  SCHEDULES,
  SNAPSHOT_CLASSES,
  SNAPSHOTS,
  type SnapshotClass,
  type VolumeSnapshot,
} from "../cluster/kinds.ts";
import { type KubeClient, withoutManagedFields } from "../kube/client.ts";
import type { EventRecorder } from "../kube/events.ts";
import type { Informer, InformerOptions } from "../kube/informer.ts";
import type { Named } from "../kube/model/object.ts";
import type { Node, PersistentVolume, PersistentVolumeClaim, StorageClass } from "../kube/model/types.generated.ts";
import { kinds, type Resource, type Stored } from "../kube/resources.ts";
import type { Clock } from "../runtime/clock.ts";
import type { Logger } from "../runtime/log.ts";

/** Starts a cache that runs until the term ends, and counts for `/readyz`. Await its `synced` before reading it. */
export type Follow = <T>(resource: Resource<T>, options?: Omit<InformerOptions<T>, "log">) => Informer<T>;

export type Caches = {
  /** Indexed by namespace. */
  schedules: Informer<VolumeSchedule>;
  /** Indexed by `NAMESPACE/SCHEDULE`. */
  snapshots: Informer<VolumeSnapshot>;
  snapshotClasses: Informer<SnapshotClass>;
  /** Indexed by namespace. */
  claims: Informer<PersistentVolumeClaim>;
  pvs: Informer<PersistentVolume>;
  storageClasses: Informer<StorageClass>;
  stores: Informer<BackupStore>;
  /** These three are indexed by namespace. */
  targets: Informer<BackupTarget>;
  backups: Informer<VolumeBackup>;
  restores: Informer<VolumeRestore>;
  /** Only their names, taints and storage reports. */
  nodes: Informer<Node>;
  /** One for each driver name, indexed by the volume's handle. */
  logicalVolumes: Informer<LogicalVolume>[];
};

export type Context = Caches & {
  /** Refuses to write once the term is over. */
  client: KubeClient;
  /** Where Zea runs. */
  namespace: string;
  /** Zea's own, for movers. */
  image: string | undefined;
  pullSecrets: string[];
  linstor: Source["linstor"];
  follow: Follow;
  events: EventRecorder;
  /** Emptied when the term ends. */
  registry: Registry;
  /** Whether a VolumeSnapshotClass is made for a driver of Zea's that has no fitting one. */
  createSnapshotClasses: boolean;
  log: Logger;
  clock: Clock;
  signal: AbortSignal;
};

const namespaceOf = ({ metadata }: Named): string | undefined => metadata.namespace;

export function scheduleKeyOf({ metadata }: Named): string | undefined {
  const name = metadata.labels?.[SCHEDULE_LABEL];
  return name && `${metadata.namespace}/${name}`;
}

function trimNode({ apiVersion, kind, metadata, spec }: Stored<Node>): Stored<Node> {
  const { name, uid, resourceVersion } = metadata;
  const keys = LOCAL_DRIVERS.map((driver) => localNames(driver).report);
  const annotations = Object.fromEntries(keys.map((key) => [key, metadata.annotations?.[key] ?? ""]));
  return { apiVersion, kind, metadata: { name, uid, resourceVersion, annotations }, spec: { taints: spec?.taints } };
}

/** Its summary is the largest part of a claim. */
function trimClaim(claim: Stored<PersistentVolumeClaim>): Stored<PersistentVolumeClaim> {
  const { [SUMMARY_ANNOTATION]: summary, ...annotations } = claim.metadata.annotations ?? {};
  return withoutManagedFields(summary ? { ...claim, metadata: { ...claim.metadata, annotations } } : claim);
}

export function followCaches(follow: Follow): Caches {
  return {
    schedules: follow(SCHEDULES, { index: namespaceOf }),
    snapshots: follow(SNAPSHOTS, { optional: true, index: scheduleKeyOf }),
    snapshotClasses: follow(SNAPSHOT_CLASSES, { optional: true }),
    claims: follow(kinds.PersistentVolumeClaim, { index: namespaceOf, trim: trimClaim }),
    pvs: follow(kinds.PersistentVolume),
    storageClasses: follow(kinds.StorageClass),
    stores: follow(BACKUP_STORES),
    targets: follow(BACKUP_TARGETS, { index: namespaceOf }),
    backups: follow(BACKUPS, { index: namespaceOf }),
    restores: follow(RESTORES, { index: namespaceOf }),
    nodes: follow(kinds.Node, { trim: trimNode }),
    logicalVolumes: LOCAL_DRIVERS.map((driver) =>
      follow(logicalVolumesOf(driver), { optional: true, index: volumeIdOf }),
    ),
  };
}
