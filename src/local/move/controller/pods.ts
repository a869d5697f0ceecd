/** Stops the pods of a move, always by eviction, so that their disruption budgets hold. */
import type { KubeClient } from "../../../kube/client.ts";
import { hasStatus } from "../../../kube/errors.ts";
import type { Pod } from "../../../kube/model/types.generated.ts";
import { kinds, pathOf, type Stored } from "../../../kube/resources.ts";
import { type Diagnosis, diagnosis } from "../../../reasons/catalogue.ts";
import { messageOf } from "../../../runtime/errors.ts";
import type { Context } from "../../controller/context.ts";
import { hasController } from "./fit.ts";

async function evict(client: KubeClient, pod: Stored<Pod>, signal: AbortSignal, grace?: number): Promise<void> {
  const { name, namespace, uid } = pod.metadata;
  const deleteOptions = { preconditions: { uid }, gracePeriodSeconds: grace };
  const body = { apiVersion: "policy/v1", kind: "Eviction", metadata: { name, namespace }, deleteOptions };
  const path = pathOf(kinds.Pod, { name, namespace, subresource: "eviction" });
  await client.send({ method: "POST", path, body, signal, noRetry: true }).catch((error: unknown) => {
    if (!hasStatus(error, 404, 409)) throw error;
  });
}

/** Gives what keeps one of them running. No pod is stopped while another needs a person. */
export async function stopPods(
  client: KubeClient,
  pods: Stored<Pod>[],
  signal: AbortSignal,
): Promise<Diagnosis | undefined> {
  const running = pods.filter(({ metadata }) => !metadata.deletionTimestamp);
  const bare = running.find((pod) => !hasController(pod));
  if (bare) return diagnosis("PodNotStopped.bare", { pod: bare.metadata.name });
  for (const pod of running) {
    try {
      await evict(client, pod, signal);
    } catch (error) {
      return diagnosis("PodNotStopped", { pod: pod.metadata.name, detail: messageOf(error).replace(/\.$/, "") });
    }
  }
  return undefined;
}

/** A pod that was scheduled to a fenced volume waits there, and has never started. */
export function isStranded({ spec, status, metadata }: Stored<Pod>, node: string): boolean {
  const hasBegun = status?.initContainerStatuses?.some(({ state }) => !state?.waiting);
  return spec?.nodeName === node && status?.phase === "Pending" && !hasBegun && !metadata.deletionTimestamp;
}

/** With nothing to shut down, they need no grace. */
export async function evictStranded(
  { client, events }: Context,
  claim: string,
  pods: Stored<Pod>[],
  node: string,
  signal: AbortSignal,
): Promise<void> {
  for (const pod of pods.filter((one) => isStranded(one, node))) {
    if (hasController(pod)) await evict(client, pod, signal, 0);
    else {
      const message = `the volume of claim ${claim} has left node ${node}; delete this pod, and create it again`;
      events.record(pod, { type: "Warning", reason: "VolumeMoved", message });
    }
  }
}
