import { LOCAL_DRIVERS } from "../api/local-names.ts";
import type { KubeObject } from "../kube/model/object.ts";
import { protectionRights, REPLICATED_PROTECTION } from "../render/deletion-protection.ts";
import {
  AUTO_TLS_SECRETS,
  COMPONENT,
  CSI_DRIVER,
  LABEL,
  MUTATING_CONFIGURATION,
  OPERATOR_ACCOUNT,
  OPERATOR_LEASE,
  SATELLITE_ACCOUNT,
  WEBHOOK_CONFIGURATION,
  WEBHOOK_SECRET,
} from "../render/names.ts";
import { RAW_BLOCK_POLICY } from "../render/raw-block-policy.ts";
import { account, RBAC_GROUP, READ, rule } from "../render/rbac.ts";

const { controller, csiController, csiNode, haController, affinityController, nfsServer } = COMPONENT;
const CLUSTER_ROLES = [controller, csiController, csiNode, haController, affinityController, nfsServer];
const ROLES = [...CLUSTER_ROLES, SATELLITE_ACCOUNT];
const KINDS = ["linstorclusters", "linstorsatellites", "linstorsatelliteconfigurations", "linstornodeconnections"];
// A server-side apply names its object even when it creates it, so `create` can be narrowed by name too.
const APPLY = ["create", "patch", "delete"];
const KEEP = [...READ, "create", "patch", "update"];
const ADMISSION_GROUP = "admissionregistration.k8s.io";

/**
 * The operator's ServiceAccount, roles and bindings. Users patch the components' rules, so no fixed list of rules
 * could cover them: the operator gets `escalate` and `bind` on the components' roles, by name, instead.
 */
export function operatorAccount(namespace: string): KubeObject[] {
  const statuses = KINDS.map((kind) => `${kind}/status`);
  return account({
    name: OPERATOR_ACCOUNT,
    namespace,
    labels: { [LABEL.name]: "zea", [LABEL.component]: OPERATOR_ACCOUNT },
    clusterRules: [
      rule("piraeus.io", KINDS, READ),
      rule("piraeus.io", "linstorclusters", ["patch"]),
      rule("piraeus.io", "linstorsatellites", APPLY),
      rule("piraeus.io", statuses, ["patch"]),
      // Some clusters demand this of whoever sets `blockOwnerDeletion`.
      rule("piraeus.io", ["linstorclusters/finalizers", "linstorsatellites/finalizers"], ["update"]),
      protectionRights(REPLICATED_PROTECTION, RAW_BLOCK_POLICY),
      // The API server demands these of whoever writes a policy that reads them.
      rule("storage.k8s.io", "storageclasses", READ),
      // To replace a controller on a dead node: the kubelet's Lease tells, and a taint steers the new pod away.
      rule("", "nodes", [...READ, "patch"]),
      rule("coordination.k8s.io", "leases", ["get"]),
      // To see a Piraeus Operator in whichever namespace it runs.
      rule("", "pods", ["list", "watch"]),
      // For repairs and removals. A volume is deleted only if its own annotation asks for that.
      rule("", "persistentvolumes", ["get", "list", "watch", "patch", "delete"]),
      // A claim is patched only to publish its summary.
      rule("", "persistentvolumeclaims", ["list", "watch", "patch", "delete"]),
      rule("storage.k8s.io", "volumeattachments", ["list"]),
      // To name a node's local volumes when it is drained.
      ...LOCAL_DRIVERS.map((driver) => rule(driver, "logicalvolumes", ["list"])),
      rule("cluster.x-k8s.io", "machines", ["get", "update"]),
      rule("storage.k8s.io", "csinodes", [...READ, "patch"]),
      rule("storage.k8s.io", "csidrivers", READ),
      rule("storage.k8s.io", "csidrivers", APPLY, [CSI_DRIVER]),
      rule(RBAC_GROUP, ["clusterroles", "clusterrolebindings"], READ),
      rule(RBAC_GROUP, "clusterroles", [...APPLY, "escalate", "bind"], CLUSTER_ROLES),
      rule(RBAC_GROUP, "clusterrolebindings", APPLY, CLUSTER_ROLES),
      // Events about cluster-scoped objects are kept in the namespace `default`, and those about a Machine in its own.
      rule("events.k8s.io", "events", ["create"]),
      rule(ADMISSION_GROUP, "validatingwebhookconfigurations", KEEP, [WEBHOOK_CONFIGURATION]),
      rule(ADMISSION_GROUP, "mutatingwebhookconfigurations", KEEP, [MUTATING_CONFIGURATION]),
    ],
    rules: [
      rule("", ["serviceaccounts", "services", "configmaps"], [...READ, ...APPLY]),
      rule("", "secrets", [...READ, "create"]),
      rule("", "secrets", ["update"], [WEBHOOK_SECRET, ...AUTO_TLS_SECRETS]),
      rule("apps", ["deployments", "daemonsets"], [...READ, ...APPLY]),
      rule("cert-manager.io", "certificates", [...READ, ...APPLY]),
      rule(RBAC_GROUP, ["roles", "rolebindings"], READ),
      rule(RBAC_GROUP, "roles", [...APPLY, "escalate", "bind"], ROLES),
      rule(RBAC_GROUP, "rolebindings", APPLY, ROLES),
      rule("", "pods", [...READ, ...APPLY]),
      // A WebSocket upgrade is a GET, and newer API servers ask for `create` as well.
      rule("", ["pods/exec", "pods/portforward"], ["get", "create"]),
      // Planned restarts are announced in Leases, one for each node. Those of dead controllers are released.
      rule("coordination.k8s.io", "leases", ["create", "list", "patch", "delete"]),
      rule("coordination.k8s.io", "leases", ["update"], [OPERATOR_LEASE]),
    ],
  });
}
