import type { KubeObject } from "../kube/model/object.ts";
import { localProtectionName, protectionRights } from "../render/deletion-protection.ts";
import { CLASS_HISTORY, LABEL, LOCAL_CONTROLLER_ACCOUNT, LOCAL_NODE_ACCOUNT, topolvmLeases } from "../render/names.ts";
import { account, READ, rule, USE_PRIVILEGED } from "../render/rbac.ts";

export const LOCAL_SNAPSHOTTER_ROLE = "zea-local-snapshotter";

const STORAGE = "storage.k8s.io";
const SNAPSHOTS = "snapshot.storage.k8s.io";
const COORDINATION = "coordination.k8s.io";

/** For `--secure-metrics-server`, which asks the API server who a scraper is and what it may do. */
const CHECK_SCRAPERS = [
  rule("authentication.k8s.io", "tokenreviews", ["create"]),
  rule("authorization.k8s.io", "subjectaccessreviews", ["create"]),
];

const labelsOf = (component: string): Record<string, string> => ({ [LABEL.name]: "zea", [LABEL.component]: component });

/** `driver` is the CSI driver's name, which is also the API group of LogicalVolume. */
export function localControllerAccount(namespace: string, driver: string): KubeObject[] {
  return account({
    name: LOCAL_CONTROLLER_ACCOUNT,
    namespace,
    labels: labelsOf(LOCAL_CONTROLLER_ACCOUNT),
    clusterRules: [
      rule(driver, "logicalvolumes", [...READ, "create", "patch", "delete"]),
      rule("", "nodes", [...READ, "patch"]),
      rule("", "persistentvolumes", [...READ, "create", "patch", "delete"]),
      // Claims are deleted only by node clean-up.
      rule("", "persistentvolumeclaims", [...READ, "patch", "delete"]),
      rule("", "persistentvolumeclaims/status", ["patch"]),
      // An annotation on a pod makes its kubelet grow the file system at once. The node process's pods are watched.
      rule("", "pods", ["list", "watch", "patch"]),
      // The move of a volume stops its pods for the last changes.
      rule("", "pods/eviction", ["create"]),
      rule(STORAGE, "storageclasses", ["list", "watch"]),
      rule(SNAPSHOTS, "volumesnapshots", ["get", "list", "patch"]),
      rule(SNAPSHOTS, "volumesnapshotcontents", ["get"]),
      // TopoLVM may run in any namespace.
      rule(COORDINATION, "leases", ["list", "watch"], topolvmLeases(driver)),
      rule("events.k8s.io", "events", ["create"]),
      ...CHECK_SCRAPERS,
      protectionRights(localProtectionName(driver)),
    ],
    rules: [
      rule(STORAGE, "csistoragecapacities", ["list", "watch", "create", "patch", "delete"]),
      rule(COORDINATION, "leases", ["get", "create", "update"]),
      rule("", "configmaps", ["get", "create", "patch"], [CLASS_HISTORY]),
    ],
  });
}

/** What csi-snapshotter needs as a sidecar of the controller: roles, bound to the controller's ServiceAccount. */
export function localSnapshotterRoles(namespace: string): KubeObject[] {
  const subjects = [{ kind: "ServiceAccount", name: LOCAL_CONTROLLER_ACCOUNT, namespace }];
  return account({
    name: LOCAL_SNAPSHOTTER_ROLE,
    namespace,
    labels: labelsOf(LOCAL_CONTROLLER_ACCOUNT),
    clusterRules: [
      rule(SNAPSHOTS, "volumesnapshotclasses", READ),
      rule(SNAPSHOTS, "volumesnapshotcontents", [...READ, "update", "patch"]),
      rule(SNAPSHOTS, "volumesnapshotcontents/status", ["update", "patch"]),
      rule("", "events", ["create", "patch"]),
    ],
    rules: [rule(COORDINATION, "leases", ["get", "create", "update"])],
  })
    .filter(({ kind }) => kind !== "ServiceAccount")
    .map((object) => ("subjects" in object ? { ...object, subjects } : object));
}

export function localNodeAccount(namespace: string, driver: string): KubeObject[] {
  return account({
    name: LOCAL_NODE_ACCOUNT,
    namespace,
    labels: labelsOf(LOCAL_NODE_ACCOUNT),
    clusterRules: [
      rule(driver, "logicalvolumes", [...READ, "patch", "delete"]),
      // A disk selector leaves alone the disks of other drivers' volumes, and those of replicated pools.
      rule("", "persistentvolumes", ["get", "list"]),
      rule(STORAGE, "volumeattachments", ["list"]),
      rule("piraeus.io", "linstorsatellites", ["get"]),
      rule(driver, "logicalvolumes/status", ["patch"]),
      rule("", "nodes", [...READ, "patch"]),
      rule("events.k8s.io", "events", ["create"]),
      ...CHECK_SCRAPERS,
    ],
    rules: [USE_PRIVILEGED],
  });
}
