// A small cluster's objects. LINSTOR's CRDs are stood in for by a few with the same names and the same trap: the
// version that clients are given by default is older than the storage version, and lacks its columns.

import { randomUUID } from "node:crypto";
import { DATABASE_GROUP } from "../../src/render/names.ts";

export const NAMESPACE = "storage";
export const LINSTOR = "linstor.csi.linbit.com";
export const SNAPSHOTS = "snapshot.storage.k8s.io/v1";
export const DRBD_SECRET = "c2hhcmVkLXNlY3JldC0x";

export const object = (apiVersion, kind, place, content = {}, metadata = {}) => {
  const [name, namespace] = place.split("/").reverse();
  return { apiVersion, kind, metadata: { name, ...(namespace && { namespace }), ...metadata }, ...content };
};

const open = { type: "object", "x-kubernetes-preserve-unknown-fields": true };
const version = (name, storage, openAPIV3Schema) => ({ name, served: true, storage, schema: { openAPIV3Schema } });
const crd = (group, kind, plural, scope, versions, metadata = {}) =>
  object(
    "apiextensions.k8s.io/v1",
    "CustomResourceDefinition",
    `${plural}.${group}`,
    { spec: { group, scope, names: { kind, plural, singular: plural }, versions } },
    metadata,
  );

const isMeta = (kind) => kind === "Rollback" || kind === "LinstorVersion";
const TABLES = [
  "Rollback",
  "LinstorVersion",
  "PropsContainers",
  "VolumeDefinitions",
  "LayerDrbdResourceDefinitions",
  "Files",
];
export const table = (kind) => {
  const old = version("v1-15-0", false, { type: "object", properties: { spec: { type: "object" } } });
  const versions = isMeta(kind) ? [version("v1", true, open)] : [version("v1-31-1", true, open), old];
  return crd(DATABASE_GROUP, kind, kind.toLowerCase(), "Cluster", versions);
};
export const tables = TABLES.map(table);

export const snapshotCrds = [
  ["VolumeSnapshotClass", "volumesnapshotclasses", "Cluster"],
  ["VolumeSnapshotContent", "volumesnapshotcontents", "Cluster"],
  ["VolumeSnapshot", "volumesnapshots", "Namespaced"],
].map(([kind, plural, scope]) =>
  crd("snapshot.storage.k8s.io", kind, plural, scope, [version("v1", true, open)], {
    annotations: { "api-approved.kubernetes.io": "unapproved, a stand-in" },
  }),
);

export const row = (kind, name, spec) =>
  object(`${DATABASE_GROUP}/${isMeta(kind) ? "v1" : "v1-31-1"}`, kind, name, { spec });
export const property = (name, prop_key, prop_value) =>
  row("PropsContainers", name, { props_instance: "/CTRL", prop_key, prop_value });

export const rows = [
  row("LinstorVersion", "version", { version: 31 }),
  property("id", "Cluster/LocalID", "linstor-1"),
  property("key", "encrypted/masterkey", "wrapped"),
  property("stock", "NetCom/SslConnector/KeyPasswd", "linstor"),
  property("spdk", "StorDriver/RemoteSpdk/UserPassword", "spdk-password"),
  row("VolumeDefinitions", "pvc-db", { resource_name: "HANDLE-DB", snapshot_name: "", vlm_size: 1048576 }),
  row("LayerDrbdResourceDefinitions", "pvc-db", { resource_name: "PVC-DB", peer_slots: 7, secret: DRBD_SECRET }),
];

const size = { storage: "1Gi" };
const access = { accessModes: ["ReadWriteOnce"], storageClassName: "fast" };

export const claim = (name, metadata = {}) =>
  object(
    "v1",
    "PersistentVolumeClaim",
    `shop/${name}`,
    { spec: { ...access, resources: { requests: size } } },
    metadata,
  );

export const volume = (name, driver, uid, persistentVolumeReclaimPolicy = "Delete") =>
  object("v1", "PersistentVolume", `pvc-${name}`, {
    spec: {
      ...access,
      capacity: size,
      persistentVolumeReclaimPolicy,
      csi: { driver, volumeHandle: `handle-${name}` },
      claimRef: { apiVersion: "v1", kind: "PersistentVolumeClaim", namespace: "shop", name, uid },
    },
  });

export const logicalVolume = (driver, name, metadata = {}) =>
  object(`${driver}/v1`, "LogicalVolume", name, { spec: { name, nodeName: "node-1", size: "1Gi" } }, metadata);

export const about = (more = {}, counts = {}) => ({
  id: randomUUID(),
  createdAt: "2026-01-01T00:00:00.000Z",
  zeaVersion: "0.1.0",
  cluster: "11111111-1111-4111-8111-111111111111",
  namespace: NAMESPACE,
  linstor: { id: "linstor-1" },
  counts: { databaseRows: 200, linstorVolumes: 10, localVolumes: 10, persistentVolumes: 20, ...counts },
  secretsLeftOut: [],
  warnings: [],
  ...more,
});
