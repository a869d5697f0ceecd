import type { KubeClient } from "../kube/client.ts";
import { hasStatus } from "../kube/errors.ts";
import { LABEL, LAST_BACKUP } from "../render/names.ts";
import type { Header } from "./format.ts";

/**
 * Notes the backup in the cluster, for `zea status`. The chart's account may not, since whoever creates ConfigMaps there
 * can choose Zea's images. `zea status` reads its CronJob's status instead.
 */
export async function recordBackup(client: KubeClient, { namespace, id, createdAt }: Header): Promise<void> {
  const metadata = { name: LAST_BACKUP, namespace, labels: { [LABEL.name]: "zea" } };
  const record = { apiVersion: "v1", kind: "ConfigMap", metadata, data: { version: "1", id, createdAt } };
  await client.apply(record, { manager: "zea-backup" }).catch((error: unknown) => {
    if (!hasStatus(error, 403)) throw error;
  });
}
