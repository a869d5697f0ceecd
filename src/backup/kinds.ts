import { kinds as zeaKinds } from "../api/crds.ts";
import { apiVersion } from "../api/fields.ts";
import { LOCAL_DRIVERS } from "../api/local-names.ts";
import {
  BACKUP_STORES,
  BACKUP_TARGETS,
  logicalVolumesOf,
  SCHEDULES,
  SNAPSHOT_CLASSES,
  SNAPSHOT_CONTENTS,
  SNAPSHOTS,
} from "../cluster/kinds.ts";
import type { KubeObject, Named } from "../kube/model/object.ts";
import { clusterScoped, kinds, type Resource } from "../kube/resources.ts";
import { CSI_DRIVER, DATABASE_GROUP } from "../render/names.ts";

export const DRIVERS: readonly unknown[] = [CSI_DRIVER, ...LOCAL_DRIVERS];

export const CONTENT = SNAPSHOT_CONTENTS as Resource;

/** What users have asked for. VolumeBackups are not among them, as a target lists its own again. */
export const PROTECTION = [BACKUP_STORES, BACKUP_TARGETS, SCHEDULES] as Resource[];

/** Each is there only if its CRD is installed. */
export const CUSTOM_KINDS: readonly Resource[] = [
  ...zeaKinds.map(({ kind }) => clusterScoped(apiVersion, kind)),
  ...LOCAL_DRIVERS.map((driver) => logicalVolumesOf(driver) as Resource),
  ...([SNAPSHOT_CLASSES, SNAPSHOT_CONTENTS, SNAPSHOTS] as Resource[]),
  ...PROTECTION,
];

const { Namespace, Secret, ConfigMap, StorageClass, PersistentVolume, PersistentVolumeClaim } = kinds;
const BUILT_IN = [Namespace, Secret, ConfigMap, StorageClass, PersistentVolume, PersistentVolumeClaim] as Resource[];

export type Definition = KubeObject & {
  spec: { group: string; names: { kind: string; plural: string }; versions: { name: string; storage: boolean }[] };
};

export type Content = KubeObject & {
  spec: {
    driver: string;
    deletionPolicy: string;
    source: { volumeHandle?: string; snapshotHandle?: string };
    volumeSnapshotRef: { name: string; namespace: string; uid?: string };
  };
  status?: { snapshotHandle?: string };
};

/** Undefined for the database, and for whatever has no place in a backup. */
export function resourceFor(object: Named): Resource | undefined {
  return [...BUILT_IN, ...CUSTOM_KINDS].find((one) => one.kind === object.kind && one.apiVersion === object.apiVersion);
}

/** LINSTOR has a table called Nodes and one called Volumes, so a kind's name alone is not enough. */
export function ofKind<T = KubeObject>(objects: readonly KubeObject[], kind: string): (KubeObject & T)[] {
  return objects.filter((object) => object.kind === kind && !isRow(object)) as (KubeObject & T)[];
}

export function isRow({ apiVersion }: Named): boolean {
  return apiVersion.startsWith(`${DATABASE_GROUP}/`);
}

export function isTable(object: KubeObject): object is Definition {
  return object.kind === "CustomResourceDefinition" && object.metadata.name.endsWith(`.${DATABASE_GROUP}`);
}

/** At the storage version. The version that a client is given by default is the oldest, which drops newer columns. */
export function rowsOf({ spec: { group, names, versions } }: Definition): Resource {
  const version = versions.find(({ storage }) => storage)?.name;
  return { apiVersion: `${group}/${version}`, kind: names.kind, plural: names.plural, namespaced: false };
}

export function placeOf(place: { name?: string | undefined; namespace?: string | undefined } | undefined): string {
  return place?.namespace ? `${place.namespace}/${place.name}` : (place?.name ?? "");
}

export function labelOf({ kind, metadata }: Named): string {
  return `${kind} ${placeOf(metadata)}`;
}
