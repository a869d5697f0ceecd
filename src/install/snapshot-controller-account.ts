import { SNAPSHOT_GROUP } from "../api/snapshot-crds.ts";
import type { KubeObject } from "../kube/model/object.ts";
import { LABEL } from "../render/names.ts";
import { account, READ, rule } from "../render/rbac.ts";

export const SNAPSHOT_CONTROLLER = "zea-snapshot-controller";

const CHANGE = ["update", "patch"];

/** What Kubernetes' snapshot controller needs without group snapshots. */
export function snapshotControllerAccount(namespace: string): KubeObject[] {
  return account({
    name: SNAPSHOT_CONTROLLER,
    namespace,
    labels: { [LABEL.name]: "zea", [LABEL.component]: SNAPSHOT_CONTROLLER },
    clusterRules: [
      rule(SNAPSHOT_GROUP, "volumesnapshotclasses", READ),
      rule(SNAPSHOT_GROUP, "volumesnapshots", [...READ, ...CHANGE]),
      rule(SNAPSHOT_GROUP, "volumesnapshotcontents", [...READ, ...CHANGE, "create", "delete"]),
      rule(SNAPSHOT_GROUP, ["volumesnapshots/status", "volumesnapshotcontents/status"], CHANGE),
      rule("", "persistentvolumes", READ),
      // A finalizer holds a claim while its snapshot is being cut.
      rule("", "persistentvolumeclaims", [...READ, ...CHANGE]),
      rule("", "events", ["create", "patch"]),
    ],
    rules: [rule("coordination.k8s.io", "leases", ["get", "create", "update"])],
  });
}
