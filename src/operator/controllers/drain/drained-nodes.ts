/**
 * Which nodes have been allowed to drain. The list is an annotation of the LinstorCluster, whose status holds the rollout's wave,
 * so one resourceVersion puts all drains and all waves in order, whichever replica decides.
 */

import type { LinstorCluster } from "../../../api/cluster.ts";
import { CLUSTERS } from "../../../cluster/kinds.ts";
import { DRAINED_NODES } from "../../../decide/disruption/claims.ts";
import type { KubeClient } from "../../../kube/client.ts";
import type { Stored } from "../../../kube/resources.ts";
import { FIELD_MANAGER } from "../../../render/names.ts";

/** By node, when its drain was allowed. */
export type DrainedNodes = Map<string, string>;

/** Fails with 409 if the cluster has changed in any way since it was read. */
export function writeDrainedNodes(
  client: KubeClient,
  { metadata: { name, resourceVersion } }: Stored<LinstorCluster>,
  drained: DrainedNodes,
  signal: AbortSignal,
): Promise<Stored<LinstorCluster>> {
  const text = drained.size > 0 ? JSON.stringify(Object.fromEntries(drained)) : null;
  const patch = { metadata: { resourceVersion, annotations: { [DRAINED_NODES]: text } } };
  return client.patch(CLUSTERS, { name }, "merge", patch, { manager: FIELD_MANAGER, signal });
}

export function isGuarded(cluster: LinstorCluster | undefined): cluster is LinstorCluster {
  return cluster !== undefined && cluster.spec?.drainGuard?.enabled !== false;
}
