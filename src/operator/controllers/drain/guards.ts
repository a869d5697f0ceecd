/** Keeps a guard pod on each storage node that has not been drained. */

import { drainedNodesOf } from "../../../decide/disruption/claims.ts";
import { isCordoned } from "../../../decide/nodes/availability.ts";
import type { Next } from "../../../kube/queue.ts";
import { kinds } from "../../../kube/resources.ts";
import { guardName } from "../../../render/drain-guard.ts";
import { FIELD_MANAGER } from "../../../render/names.ts";
import { sleep } from "../../../runtime/clock.ts";
import { messageOf } from "../../../runtime/errors.ts";
import { sharedRead } from "../../../runtime/shared-read.ts";
import { type Context, perTerm, type State } from "../../manager/context.ts";
import { deletePod, installationOwner, patchMetadata } from "../../manager/requests.ts";
import { clusterResult } from "../cluster/results.ts";
import { type GuardAction, guardedCluster, planGuard } from "./plan.ts";

/** Nodes that have never had a guard. They get one even if cordoned, as some storage nodes always are. */
const newNodes = perTerm(() => new Set<string>());
const revivedAt = perTerm(() => new Map<string, number>());
/** An uninstall keeps the satellites, so it would leave behind a guard that belongs to one. */
const ownership = perTerm((context: Context) =>
  sharedRead(() =>
    installationOwner(context).then((owner) => owner && { ownerReferences: [{ ...owner, controller: true }] }),
  ),
);

export function markNew(state: State, node: string): void {
  if (!state.caches.pods.get(guardName(node)) && !drainedNodesOf(guardedCluster(state)).has(node))
    newNodes(state).add(node);
}

/** Whether the node is cordoned and its guard pod is gone, whether evicted or deleted. */
export function hasLostGuard(state: State, name: string): boolean {
  const [node, pod] = [state.caches.nodes.get(name), state.caches.pods.get(guardName(name))];
  if (!node || !isCordoned(node) || newNodes(state).has(name)) return false;
  return !pod || pod.metadata.deletionTimestamp !== undefined;
}

export async function reconcileGuard(context: Context, name: string): Promise<Next> {
  const { caches, clock, signal } = context;
  // The pod's account is one of the cluster's objects. Waiting here needs one timer per worker, not one per node.
  while (!clusterResult(context).current && guardedCluster(context) && !signal.aborted) await sleep(clock, 100, signal);
  const satellite = caches.satellites.get(name);
  if (caches.pods.get(guardName(name)) || !satellite) newNodes(context).delete(name);
  if (!satellite) revivedAt(context).delete(name);
  const action = planGuard(context, name, revivedAt(context).get(name));
  if (action.act === "wait") return action.next;
  if (action.act === "replace") await replace(context, name, action);
  else if (action.act === "delete") await deletePod(context, action.pod);
  else if (action.pod.metadata.ownerReferences?.[0]?.kind !== kinds.ClusterRole.kind) {
    const metadata = await ownership(context)();
    if (metadata) await patchMetadata(context, kinds.Pod, action.pod.metadata, metadata);
  }
  return "onChange";
}

async function replace(context: Context, name: string, action: GuardAction & { act: "replace" }): Promise<unknown> {
  const { caches, client, clock, events, signal } = context;
  const { old, wanted, satellite, revives } = action;
  if (!newNodes(context).has(name)) {
    // Not from the cache, which can show an eviction before the cordon that preceded it.
    const node = await client.get(kinds.Node, { name }, { signal });
    if (!node || isCordoned(node)) return;
  }
  if (revives) revivedAt(context).set(name, clock.now());
  if (old) return deletePod(context, old);
  try {
    const pod = { ...wanted, metadata: { ...wanted.metadata, ...(await ownership(context)()) } };
    caches.pods.note(await client.apply(pod, { manager: FIELD_MANAGER, signal }));
    return newNodes(context).delete(name);
  } catch (error) {
    const message = `drains of this node are not guarded, since its guard pod cannot be created: ${messageOf(error)}`;
    events.record(satellite, { type: "Warning", reason: "DrainGuardMissing", message }, signal);
    throw error;
  }
}
