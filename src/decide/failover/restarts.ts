/** On the pod network, DRBD's connections end with the satellite's pod. A restart that was announced is waited out. */
import type { Resource, Settings } from "../../drbd/model/state.ts";
import type { Lease } from "../../kube/model/types.generated.ts";
import { RESTART_LIMIT_MS } from "../../render/restart-lease.ts";
import { type Notice, type PodFacts, resourcesOf } from "./facts.ts";
import type { NodeRecord } from "./marks.ts";

export type Restart = { node: string; uid: string };

/** The API server sets `creationTimestamp` and lets nobody change it, so no clock of a node and no edit adds time. */
export function restartOf(lease: Lease | undefined, serverNow: number): Restart | undefined {
  const { creationTimestamp = "", uid = "" } = lease?.metadata ?? {};
  const node = lease?.spec?.holderIdentity ?? "";
  // The time may have been read just before the Lease was made, or from another API server.
  return Math.abs(serverNow - Date.parse(creationTimestamp)) < RESTART_LIMIT_MS ? { node, uid } : undefined;
}

/**
 * Whether it helps to wait for a restart to end. It does not if the pod gets I/O errors, since its file system then
 * needs a new mount. Nor does it once a fail-over has begun. `record` belongs to the node that is cut off.
 */
export function canWait(
  { name }: Resource,
  settings: Settings | undefined,
  used: boolean,
  record: NodeRecord | undefined,
): boolean {
  if (record?.taintedFor.has(name) || record?.promotable.has(name)) return false;
  return !used || settings?.onNoQuorum !== "io-error";
}

export function pausedNotices({ name }: Resource, pods: PodFacts[], { node, uid }: Restart): Notice[] {
  const message = `Its I/O is paused while the satellite on node ${node} restarts. Fail-over waits for up to ${RESTART_LIMIT_MS / 60_000} minutes.`;
  const notice = { reason: "FailOverDeferred", action: "SatelliteRestart", message, once: uid };
  return pods.flatMap((pod) =>
    resourcesOf(pod).includes(name) ? [{ ...notice, about: pod.ref, type: "Normal" }] : [],
  );
}
