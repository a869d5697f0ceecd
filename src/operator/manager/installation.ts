import type { KubeClient } from "../../kube/client.ts";
import { hasStatus } from "../../kube/errors.ts";
import type { OwnerReference } from "../../kube/model/types.generated.ts";
import { kinds } from "../../kube/resources.ts";
import { OPERATOR_ACCOUNT } from "../../render/names.ts";

/**
 * The owner for what must not outlive Zea. However Zea was installed, an uninstall removes its ClusterRole. Undefined
 * for an operator that runs without one.
 */
export async function installationOwner(client: KubeClient, signal: AbortSignal): Promise<OwnerReference | undefined> {
  const role = await client.get(kinds.ClusterRole, { name: OPERATOR_ACCOUNT }, { signal }).catch((error: unknown) => {
    if (!hasStatus(error, 403)) throw error;
  });
  if (!role) return undefined;
  const { apiVersion, kind, metadata } = role;
  return { apiVersion, kind, name: metadata.name, uid: metadata.uid };
}
