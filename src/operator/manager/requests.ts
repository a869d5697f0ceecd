/** The requests to Kubernetes that several controllers make. */

import { CLUSTERS } from "../../cluster/kinds.ts";
import type { Target } from "../../kube/client.ts";
import { hasStatus } from "../../kube/errors.ts";
import type { Named } from "../../kube/model/object.ts";
import type { OwnerReference } from "../../kube/model/types.generated.ts";
import { kinds, type Resource, type Stored } from "../../kube/resources.ts";
import { type ExecResult, exec } from "../../kube/streams.ts";
import { COMPONENT, FIELD_MANAGER, OPERATOR_ACCOUNT } from "../../render/names.ts";
import type { Cluster, Context } from "./context.ts";

export type Caller = Pick<Context, "client" | "signal">;

/** A merge patch. With a `uid` or a `resourceVersion` in `metadata`, it fails if the object has another. */
export function patchMetadata<T>(
  caller: Caller,
  resource: Resource<T>,
  target: Target,
  metadata: object,
): Promise<Stored<T>> {
  return caller.client.patch(
    resource,
    target,
    "merge",
    { metadata },
    { manager: FIELD_MANAGER, signal: caller.signal },
  );
}

/** Undefined if the cluster has changed in any way since it was read. That puts all such writes in order. */
export function annotateCluster(
  caller: Caller,
  { metadata }: Cluster,
  annotations: object,
): Promise<Cluster | undefined> {
  const write = patchMetadata(caller, CLUSTERS, metadata, { resourceVersion: metadata.resourceVersion, annotations });
  return write.catch((error: unknown) => (hasStatus(error, 409) ? undefined : Promise.reject(error)));
}

export function deletePod({ client, signal }: Caller, { metadata }: Named): Promise<boolean> {
  return client.delete(kinds.Pod, metadata, { uid: metadata.uid, signal });
}

export function runInSatellite(
  context: Context,
  pod: Named,
  command: string[],
  timeoutMs?: number,
): Promise<ExecResult> {
  const target = { name: pod.metadata.name, namespace: context.options.namespace, container: COMPONENT.satellite };
  return exec(context.client, target, command, { signal: context.signal, ...(timeoutMs && { timeoutMs }) });
}

/**
 * The owner for what must not outlive Zea. However Zea was installed, an uninstall removes its ClusterRole. Undefined
 * for an operator that runs without one.
 */
export async function installationOwner({ client, signal }: Caller): Promise<OwnerReference | undefined> {
  const role = await client.get(kinds.ClusterRole, { name: OPERATOR_ACCOUNT }, { signal }).catch((error: unknown) => {
    if (!hasStatus(error, 403)) throw error;
  });
  if (!role) return undefined;
  const { apiVersion, kind, metadata } = role;
  return { apiVersion, kind, name: metadata.name, uid: metadata.uid };
}
