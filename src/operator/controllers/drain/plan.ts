import { hasFinished, isReady } from "../../../decide/pods.ts";
import type { Named } from "../../../kube/model/object.ts";
import type { Pod } from "../../../kube/model/types.generated.ts";
import type { Next } from "../../../kube/queue.ts";
import type { Stored } from "../../../kube/resources.ts";
import { GUARD_REVISION, guardName, renderGuard } from "../../../render/drain-guard.ts";
import type { Cluster, State } from "../../manager/context.ts";
import { isGuarded } from "./results.ts";

/** A kubelet that has refused one pod, for want of room perhaps, may refuse the next as well. */
const REVIVE_GAP_MS = 300_000;

export type GuardAction =
  | { act: "wait"; next: Next }
  | { act: "delete" | "adopt"; pod: Stored<Pod> }
  /** Delete `old` if there is one, and otherwise create `wanted`. `revives` means that `old` is current but has ended. */
  | { act: "replace"; old: Stored<Pod> | undefined; wanted: Named & Pod; satellite: Named; revives: boolean };

/** The cluster, if its nodes are to be guarded. With no webhook to answer for it, a guard would only mislead. */
export function guardedCluster({ caches, options }: State): Cluster | undefined {
  const cluster = caches.cluster();
  return options.webhook && cluster && isGuarded(cluster) ? cluster : undefined;
}

/** Decides about one node's guard pod. */
export function planGuard(state: State, name: string, revivedAt = -Infinity): GuardAction {
  const { caches, clock, options } = state;
  const cluster = guardedCluster(state);
  const none: GuardAction = { act: "wait", next: "onChange" };
  const [satellite, pod] = [caches.satellites.get(name), caches.pods.get(guardName(name))];
  if (pod?.metadata.deletionTimestamp) return none;
  if (!cluster || !satellite || !caches.nodes.get(name)) return pod ? { act: "delete", pod } : none;
  // Replacing a guard leaves a gap, so one that runs is kept whatever its image.
  if (pod && isReady(pod) && !hasFinished(pod)) return { act: "adopt", pod };

  const [daemonSet] = caches.daemonSets.indexed(satellite.metadata.uid);
  const place = { namespace: options.namespace, clusterName: cluster.metadata.name };
  const wanted = renderGuard(satellite, daemonSet?.spec?.template.spec, place);
  if (!wanted || satellite.metadata.deletionTimestamp) return none;
  const revives = pod?.metadata.labels?.[GUARD_REVISION] === wanted.metadata.labels?.[GUARD_REVISION];
  if (revives) {
    // A node's shutdown ends its pods for good.
    if (!pod || !hasFinished(pod)) return none;
    const afterMs = revivedAt + REVIVE_GAP_MS - clock.now();
    if (afterMs > 0) return { act: "wait", next: { afterMs } };
  }
  return { act: "replace", old: pod, wanted, satellite, revives };
}
