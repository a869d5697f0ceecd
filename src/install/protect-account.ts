import { protectKinds } from "../api/crds.ts";
import { zeaGroup } from "../api/fields.ts";
import { LOCAL_DRIVERS } from "../api/local-names.ts";
import { SNAPSHOT_GROUP as SNAPSHOTS } from "../api/snapshot-crds.ts";
import type { KubeObject } from "../kube/model/object.ts";
import type { PolicyRule } from "../kube/model/types.generated.ts";
import { LABEL, MOVER, PROTECT_CONTROLLER } from "../render/names.ts";
import { ALL, account, RBAC_GROUP, READ, rule, USE_PRIVILEGED } from "../render/rbac.ts";

const labels = { [LABEL.name]: "zea", [LABEL.component]: PROTECT_CONTROLLER };

export function protectAccount(namespace: string): KubeObject[] {
  // A mover gets no token. On OpenShift its account lets it run as root.
  const mover = account({
    name: MOVER,
    namespace,
    labels: { ...labels, [LABEL.component]: MOVER },
    rules: [USE_PRIVILEGED],
  });
  const controller = account({
    name: PROTECT_CONTROLLER,
    namespace,
    labels,
    clusterRules: [
      rule(zeaGroup, "volumeschedules", READ),
      rule(zeaGroup, "volumeschedules/status", ["update"]),
      rule(SNAPSHOTS, "volumesnapshots", [...READ, "create", "delete"]),
      rule(SNAPSHOTS, "volumesnapshotclasses", [...READ, "create"]),
      rule(zeaGroup, ["backupstores", "backuptargets", "volumebackups", "volumerestores"], READ),
      rule(zeaGroup, ["backuptargets/status", "volumebackups/status", "volumerestores/status"], ["update"]),
      rule(zeaGroup, "volumebackups", ["create", "patch", "delete"]),
      rule(zeaGroup, "volumerestores", ["create", "delete"]),
      // The keys of a BackupTarget, by name. It uses only Secrets of its own type.
      rule("", "secrets", ["get"]),
      // To give a snapshot a second name in Zea's namespace, and a restored volume to its claim.
      rule(SNAPSHOTS, "volumesnapshotcontents", ["get", "create", "delete"]),
      rule("", "persistentvolumes", ["patch"]),
      rule("storage.k8s.io", "storageclasses", READ),
      rule("", ["nodes", "persistentvolumes", "persistentvolumeclaims"], READ),
      ...LOCAL_DRIVERS.map((driver) => rule(driver, "logicalvolumes", READ)),
      rule("piraeus.io", "linstorclusters", ["list"]),
      rule("events.k8s.io", "events", ["create"]),
    ],
    rules: [
      rule("coordination.k8s.io", "leases", ["create"]),
      rule("coordination.k8s.io", "leases", ["get", "update"], [PROTECT_CONTROLLER]),
      // To find LINSTOR, and the client certificate for it, whose name is the user's choice.
      rule("", ["services", "pods"], ["list"]),
      rule("", ["secrets", "configmaps"], ["get"]),
      // What a mover is made of.
      rule("", ["configmaps", "pods"], ["list", "watch", "create", "delete"]),
      rule("", "configmaps", ["patch"]),
      rule("", ["secrets", "persistentvolumeclaims"], ["create", "delete"]),
      rule("", "pods/log", ["get"]),
      rule("", "events", ["list"]),
    ],
  });
  return [...controller, ...mover];
}

/** Kubernetes adds these to its roles `view`, `edit` and `admin`, so that a team needs no administrator. */
export function teamRoles(): KubeObject[] {
  const plurals = protectKinds.flatMap(({ plural, forAdministrators }) => (forAdministrators ? [] : plural));
  const role = (name: string, rules: PolicyRule[]): KubeObject => ({
    apiVersion: `${RBAC_GROUP}/v1`,
    kind: "ClusterRole",
    metadata: { name: `zea-protect-${name}`, labels: { ...labels, [`${RBAC_GROUP}/aggregate-to-${name}`]: "true" } },
    rules,
  });
  return [
    role("view", [rule(zeaGroup, plurals, READ), rule(SNAPSHOTS, "volumesnapshots", READ)]),
    role("edit", [rule(zeaGroup, plurals, ALL)]),
  ];
}
