import type { Lease } from "../../kube/model/types.generated.ts";
import type { NodeFacts } from "./facts.ts";

/** A kubelet's Lease. `ageMs` is by the API server's clock, which tells whole seconds only. */
export type Heartbeat = { ageMs: number; limitMs: number };

/** The last time that the API server was out of reach, on the agent's clock. */
export type Outage = { from: number; to: number };

export type Signs = {
  /** Undefined for a Node that has been deleted. */
  node: Pick<NodeFacts, "ready"> | undefined;
  heartbeat: Heartbeat | undefined;
  ownHeartbeat: Heartbeat | undefined;
  outage: Outage | undefined;
};

/** `renewTime` is on the node's clock, which may be wrong. The times of `managedFields` are the server's. */
export function heartbeatOf(lease: Lease | undefined, serverNow: number): Heartbeat | undefined {
  const times = lease?.metadata?.managedFields?.map(({ time = "" }) => Date.parse(time)).filter(Number.isFinite) ?? [];
  const intervalMs = ((lease?.spec?.leaseDurationSeconds ?? 0) * 1000) / 4;
  if (times.length === 0 || intervalMs <= 0) return undefined;
  // With a very short Lease, a quarter of an interval would not cover the kubelet's jitter and the rounding.
  return { ageMs: serverNow - Math.max(...times), limitMs: Math.max(1.25 * intervalMs, 1.04 * intervalMs + 1000) };
}

export const isOverdue = (heartbeat: Heartbeat | undefined): boolean =>
  heartbeat !== undefined && heartbeat.ageMs > heartbeat.limitMs;

/** How long until the node counts as dead, if nothing more is heard of it. 0 when it does. */
export function msUntilDead({ node, heartbeat, ownHeartbeat, outage }: Signs, now: number): number {
  if (!node) return 0;
  if (isOverdue(ownHeartbeat)) return Infinity;
  if (!heartbeat || !ownHeartbeat) return node.ready ? Infinity : 0;
  return msUntilOverdue(heartbeat, outage, now);
}

export function msUntilOverdue({ ageMs, limitMs }: Heartbeat, outage: Outage | undefined, now: number): number {
  // The last second is polled, since it is not known when the server's clock ticks.
  if (ageMs <= limitMs) return Math.max(Math.floor(limitMs / 1000) * 1000 - ageMs, 250);
  // After an API server outage, kubelets come back one by one. Count from its end, unless the node was overdue before.
  if (!outage || ageMs - (now - outage.from) > limitMs) return 0;
  return Math.max(outage.to + limitMs - now, 0);
}

/** A network may stall for 3 s. TCP then tries again after 3.3 s, and a first SYN that is lost costs a second more. */
const SILENCE_MS = 4_700;
export const LEAST_UNANSWERED_MS = 1_200;

/**
 * How long until a node that DRBD has lost counts as dead because its kubelet leaves a request unanswered. DRBD has
 * waited `pingTimeoutMs` already, which is part of the silence.
 */
export function msUntilSilent(
  { heartbeat, ownHeartbeat, unansweredMs }: Signs & { unansweredMs: number | undefined },
  pingTimeoutMs: number,
): number {
  if (unansweredMs === undefined || !heartbeat || isOverdue(ownHeartbeat)) return Infinity;
  // It has renewed its Lease meanwhile.
  if (heartbeat.ageMs + 1_000 < pingTimeoutMs + unansweredMs) return Infinity;
  return Math.max(Math.max(SILENCE_MS - pingTimeoutMs, LEAST_UNANSWERED_MS) - unansweredMs, 0);
}
