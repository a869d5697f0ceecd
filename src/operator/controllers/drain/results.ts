import { DRAINED_NODES } from "../../../decide/disruption/claims.ts";
import { type Cluster, perTerm } from "../../manager/context.ts";
import { Listeners } from "../../manager/listeners.ts";
import { annotateCluster, type Caller } from "../../manager/requests.ts";

/** `draining` are the nodes that have been allowed to drain, and so may go down at any moment. */
export const drainResult = perTerm(() => ({ draining: new Set<string>(), changed: new Listeners() }));

export const isGuarded = ({ spec }: Cluster): boolean => spec?.drainGuard?.enabled !== false;

/**
 * Records by node when its drain was allowed. The cluster's status holds the rollout's wave, so one resourceVersion puts
 * all drains and all waves in order, whichever replica decides. Undefined if the cluster has changed since it was read.
 */
export function writeDrainedNodes(
  caller: Caller,
  cluster: Cluster,
  drained: Map<string, string>,
): Promise<Cluster | undefined> {
  const text = drained.size > 0 ? JSON.stringify(Object.fromEntries(drained)) : null;
  return annotateCluster(caller, cluster, { [DRAINED_NODES]: text });
}
