import { isStopping } from "../../../decide/nodes/availability.ts";
import { DETECTION_MS } from "../../../drbd/model/state.ts";
import { RESTART_LIMIT_MS } from "../../../render/restart-lease.ts";
import type { State } from "../../manager/context.ts";
import { placementResults } from "../placement/results.ts";
import { connectedPodOn } from "../registration/results.ts";
import { isStuck } from "../rollout/tracker.ts";

/** How long a new pod may keep failing before the node's workloads are let fail over. That is three restarts. */
const STUCK_MS = 60_000;

/** On the operator's clock. A new leader starts the times anew, which only keeps a Lease longer. */
export type Announced = {
  at: number;
  rejoinedAt?: number | undefined;
  stuck?: { uid: string; at: number } | undefined;
};

export function isComingBack(state: State, node: string): boolean {
  const satellite = state.caches.satellites.get(node);
  if (!state.caches.cluster() || !state.caches.nodes.get(node)) return false;
  return satellite ? !isStopping(satellite) : placementResults(state).get(node)?.wanted !== false;
}

export function isServing(state: State, node: string): boolean {
  const pod = connectedPodOn(state, node);
  return pod !== undefined && !pod.metadata.deletionTimestamp;
}

/** Whether it is time to look at the node's connections. */
export function isDue(state: State, node: string, { rejoinedAt = -Infinity }: Announced): boolean {
  return isServing(state, node) && state.clock.now() - rejoinedAt >= DETECTION_MS;
}

/** What to remember of a Lease that stays, or undefined if it has served its purpose. `rejoined` is given if `isDue`. */
export function planLease(state: State, node: string, last: Announced, rejoined?: boolean): Announced | undefined {
  const [{ caches }, now, { at }] = [state, state.clock.now(), last];
  if (!isComingBack(state, node)) return undefined;
  if (isServing(state, node)) {
    // DRBD shows a broken connection as sound until it notices, so it has to say so twice.
    if (now - at >= RESTART_LIMIT_MS || (rejoined && last.rejoinedAt !== undefined)) return undefined;
    return { at, rejoinedAt: rejoined === undefined ? last.rejoinedAt : rejoined ? now : undefined };
  }
  // A pod that crashes runs now and then, so its first failure counts until it serves or is replaced.
  const satellite = caches.satellites.get(node);
  const pod = satellite && caches.satellitePods(satellite).find(({ metadata }) => !metadata.deletionTimestamp);
  let stuck = last.stuck?.uid === pod?.metadata.uid ? last.stuck : undefined;
  if (pod && isStuck(pod)) stuck ??= { uid: pod.metadata.uid, at: now };
  return stuck && now - stuck.at >= STUCK_MS ? undefined : { at, stuck };
}
