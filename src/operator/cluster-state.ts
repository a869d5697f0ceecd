import type { NodeSources } from "../decide/nodes/availability.ts";
import { drainResult } from "./controllers/drain/results.ts";
import type { State } from "./manager/context.ts";

/**
 * The parts of `ClusterState` that the operator keeps current, as they are now. It makes no request. Replicas are not
 * among them: LINSTOR sends no event for their connections, so each decision reads those afresh.
 */
export function currentState(state: State): NodeSources {
  const { caches, linstor } = state;
  return {
    cluster: caches.cluster(),
    satellites: caches.satellites.list(),
    nodes: caches.nodes.list(),
    ownPods: caches.pods.list(),
    linstorNodes: linstor.reach.is === "up" ? linstor.nodes() : undefined,
    drained: drainResult(state).draining,
  };
}
