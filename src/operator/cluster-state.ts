import type { ClusterState } from "../cluster/state.ts";
import type { NodeSources } from "../decide/nodes/availability.ts";
import { drainResult } from "./controllers/drain/results.ts";
import type { State } from "./manager/context.ts";

type Followed = "clusters" | "satellites" | "nodes" | "ownPods" | "linstorNodes";

/**
 * The parts of `ClusterState` that the operator keeps current, as they are now. It makes no request. Replicas are not
 * among them: LINSTOR sends no event for their connections, so each decision reads those afresh.
 */
export function currentState(state: State): ClusterState<Followed> & NodeSources {
  const { caches, linstor, options, clock } = state;
  return {
    namespace: options.namespace,
    at: clock.date(),
    unseen: [],
    absent: [],
    clusters: caches.clusters.list(),
    cluster: caches.cluster(),
    satellites: caches.satellites.list(),
    nodes: caches.nodes.list(),
    ownPods: caches.pods.list(),
    linstorNodes: linstor.reach.is === "up" ? linstor.nodes() : undefined,
    drained: drainResult(state).draining,
  };
}
