/** The inputs of `planConnections`, which decides the writes. */

import type { LinstorNodeConnection } from "../../../api/connection.ts";
import { isError } from "../../../api/problem.ts";
import type { Peer } from "../../../decide/nodes/connections.ts";
import type { Stored } from "../../../kube/resources.ts";
import type { RenderProblem } from "../../../render/rendered.ts";
import type { State } from "../../manager/context.ts";
import { problemsOf } from "../../manager/objects.ts";
import { namesIn } from "../../manager/watch.ts";
import { connectedPods } from "../registration/results.ts";

/** With any error nothing is written, because leaving a broken one out would delete the properties that it set. */
export function wantedConnections({ caches }: State): {
  resources: Stored<LinstorNodeConnection>[];
  errors: RenderProblem[];
} {
  const resources = caches.connections.list().filter(({ metadata }) => !metadata.deletionTimestamp);
  return { resources, errors: resources.flatMap(problemsOf).filter(isError) };
}

/** A node has `interfaces` once its satellite is connected. */
export function peersOf(state: State): Peer[] {
  const { caches, linstor } = state;
  return namesIn(caches.satellites).flatMap((name) => {
    const node = caches.nodes.get(name);
    if (!node) return [];
    const registered = connectedPods(state).has(name) ? linstor.node(name)?.node : undefined;
    return [
      { name, labels: node.metadata.labels ?? {}, interfaces: registered?.net_interfaces.map((one) => one.name) },
    ];
  });
}
