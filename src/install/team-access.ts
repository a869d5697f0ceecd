/** What a team needs besides `view` or `edit` in its namespace. */
import type { KubeObject } from "../kube/model/object.ts";
import { LABEL, LOCAL_CONTROLLER_ACCOUNT, OPERATOR_LEASE } from "../render/names.ts";
import { ALL, RBAC_GROUP, READ, rule } from "../render/rbac.ts";

const apiVersion = `${RBAC_GROUP}/v1`;
const labels = { [LABEL.name]: "zea", [LABEL.component]: "teams" };

/** Kubernetes adds `view` to `edit`, and that to `admin`. The snapshots' CRDs come with no such roles. */
export function aggregatedRoles(): KubeObject[] {
  return Object.entries({ view: READ, edit: ALL }).map(([name, verbs]) => ({
    apiVersion,
    kind: "ClusterRole",
    metadata: { name: `zea-${name}`, labels: { ...labels, [`${RBAC_GROUP}/aggregate-to-${name}`]: "true" } },
    rules: [rule("snapshot.storage.k8s.io", "volumesnapshots", verbs)],
  }));
}

/** A RoleBinding in a team's namespace grants nothing in Zea's, so these two Leases are open to everybody who is logged in. */
export function leaseReaders(namespace: string): KubeObject[] {
  const metadata = { name: "zea-lease-readers", namespace, labels };
  const rules = [rule("coordination.k8s.io", "leases", ["get"], [OPERATOR_LEASE, LOCAL_CONTROLLER_ACCOUNT])];
  const roleRef = { apiGroup: RBAC_GROUP, kind: "Role", name: metadata.name };
  const subjects = [{ apiGroup: RBAC_GROUP, kind: "Group", name: "system:authenticated" }];
  return [
    { apiVersion, kind: "Role", metadata, rules },
    { apiVersion, kind: "RoleBinding", metadata, roleRef, subjects },
  ];
}
