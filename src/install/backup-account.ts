import { zeaGroup } from "../api/fields.ts";
import type { KubeObject } from "../kube/model/object.ts";
import { DATABASE_GROUP, LABEL } from "../render/names.ts";
import { account, rule } from "../render/rbac.ts";

const BACKUP_ACCOUNT = "zea-backup";

/**
 * What `zea backup create` needs, which is only to read. A restore is an administrator's job.
 * Without a key no Secret is saved, and `secrets: false` then withholds the right to read one.
 */
export function backupAccount(namespace: string, { secrets = true }: { secrets?: boolean } = {}): KubeObject[] {
  const list = ["list"];
  return account({
    name: BACKUP_ACCOUNT,
    namespace,
    labels: { [LABEL.name]: "zea", [LABEL.component]: BACKUP_ACCOUNT },
    clusterRules: [
      rule("apiextensions.k8s.io", "customresourcedefinitions", list),
      rule(DATABASE_GROUP, "*", list),
      rule(
        "piraeus.io",
        ["linstorclusters", "linstorsatellites", "linstorsatelliteconfigurations", "linstornodeconnections"],
        list,
      ),
      rule(zeaGroup, ["backupstores", "backuptargets", "volumeschedules"], list),
      rule("topolvm.io", "logicalvolumes", list),
      rule("topolvm.cybozu.com", "logicalvolumes", list),
      rule("", ["namespaces", "persistentvolumes", "persistentvolumeclaims"], list),
      rule("storage.k8s.io", "storageclasses", list),
      rule("snapshot.storage.k8s.io", ["volumesnapshotclasses", "volumesnapshotcontents", "volumesnapshots"], list),
    ],
    rules: [
      rule("", "configmaps", list),
      rule("apps", ["deployments", "daemonsets"], list),
      ...(secrets ? [rule("", "secrets", ["get"])] : []),
    ],
  });
}
