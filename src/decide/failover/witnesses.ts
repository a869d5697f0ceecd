/**
 * From the far end of one broken link, a node whose kubelet is silent looks dead. If that node is Primary, DRBD shows
 * the difference, because it asks every connected node. If it only reads the volume, DRBD does not. So each surviving
 * agent reports the loss under `lostBy` in the node's record, and acts only when all of its peers have reported it too.
 */
import type { Loss } from "./evidence.ts";
import { lostByKey, type NodeRecord, resourceOfKey } from "./marks.ts";

/** How long another survivor's report stays valid. */
export const WITNESS_MS = 3_000;

export type Confirmation = {
  resource: string;
  /**
   * - `unreported`: this agent has not reported the loss yet
   * - `waiting`: some peer has not answered this agent's report
   * - `expired`: every peer has answered, but too long ago
   */
  state: "confirmed" | "unreported" | "expired" | "waiting";
  /** Whether another survivor has reported since this one did. */
  asked: boolean;
};

/** A peer without a disk can reach the data only through a node that has one. LINSTOR gives it no link to any other. */
export function isWitness({ resource, peer }: Loss): boolean {
  return !peer.client || ![...resource.devices.values()].some(({ client }) => client);
}

/** Whether every witness that this node is connected to has lost the peer too. */
export function confirmationOf(
  { resource, peer }: Loss,
  { lostBy }: NodeRecord,
  survivor: string,
  serverNow: number,
): Confirmation {
  const { name, peers } = resource;
  const needed = [...peers.values()].filter(
    ({ lostSince, client }) => lostSince === undefined && !(client && peer.client),
  ).length;
  const ownKey = lostByKey(name, survivor);
  const own = lostBy.get(ownKey) ?? -Infinity;
  // Only reports made after this agent's own count. The link may have healed since an older one.
  const answers = [...lostBy].flatMap(([key, at]) =>
    key !== ownKey && resourceOfKey(key) === name && at >= own ? at : [],
  );
  const found = { resource: name, asked: answers.some((at) => at > own) };
  if (needed > 0 && own === -Infinity) return { ...found, state: "unreported" };
  if (answers.filter((at) => Math.abs(serverNow - at) < WITNESS_MS).length >= needed)
    return { ...found, state: "confirmed" };
  return { ...found, state: answers.length >= needed ? "expired" : "waiting" };
}

export const allConfirmed = (confirmations: Confirmation[]): boolean =>
  confirmations.every(({ state }) => state === "confirmed");

/**
 * Whether this agent should write its report now. It reports all of a pod's volumes at once, and repeats a report only
 * after every peer has answered. So one agent can always go on, and a silent peer causes no repeated writes.
 */
export function shouldReport(confirmations: Confirmation[]): boolean {
  const states = new Set(confirmations.map(({ state }) => state));
  return states.has("unreported") || (states.has("expired") && !states.has("waiting"));
}
