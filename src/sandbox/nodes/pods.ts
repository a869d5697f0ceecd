import type { Informer } from "../../kube/informer.ts";
import type { Pod } from "../../kube/model/types.generated.ts";
import type { Next } from "../../kube/queue.ts";
import { kinds, type Stored } from "../../kube/resources.ts";
import { COMPONENT, LABEL } from "../../render/names.ts";
import { type Context, keyOf, lookUp, startQueue } from "../context.ts";
import { addressPool } from "./addresses.ts";
import type { Host, Nodes } from "./nodes.ts";
import { type ContainerRuns, currentlyReady, type Placement, podStatus } from "./pod-status.ts";

/** What a pod does in place of running its image: it waits for something, or it starts. */
export type Start = { waitingFor: string } | Started;
export type Started = {
  stop?: () => void;
  /** Called when a container's image is swapped in the running pod. */
  restart?: (container: string, image: string) => void;
  /** The termination messages of init containers, by name. */
  messages?: Record<string, string | undefined>;
};
export type Program = (pod: Stored<Pod>, host: Host, addresses: string[]) => Promise<Start>;

export type Pods = {
  informer: Informer<Pod>;
  /** Keeps matching pods that have not started yet Pending, until the result is called. */
  hold(matches: (pod: Stored<Pod>) => boolean, waitingFor?: string): () => void;
  /** Keeps deleted pods Terminating for as long as they match. */
  holdEnd(matches: (pod: Stored<Pod>) => boolean): void;
};

type PodState = { uid: string; placement: Placement; runs: ContainerRuns; start?: Start };

const pollMs = 200;

export function componentOf(pod: Pod): string | undefined {
  return pod.metadata?.labels?.[LABEL.component];
}

/** A new image restarts its container alone. An init container that has ended is not run again. */
function runContainers({ spec }: Pod, runs: ContainerRuns, { restart, messages }: Started): void {
  const startedAt = new Date().toISOString();
  for (const { name, image = "" } of spec?.initContainers ?? []) {
    if (!runs.has(name)) runs.set(name, { image, restartCount: 0, startedAt, message: messages?.[name] });
  }
  for (const { name, image = "" } of spec?.containers ?? []) {
    const earlier = runs.get(name);
    if (earlier?.image === image) continue;
    runs.set(name, { image, restartCount: earlier ? earlier.restartCount + 1 : 0, startedAt });
    if (earlier) restart?.(name, image);
  }
}

/** The kubelets' part in the life of pods. `programs` goes by component; any other pod just becomes Ready. */
export function runPods(context: Context, informer: Informer<Pod>, nodes: Nodes, programs: Map<string, Program>): Pods {
  const { client } = context;
  const lives = new Map<string, PodState>();
  /** After a short power cut a pod still reads as Ready, but has a new address to report. */
  const interrupted = new Set<string>();
  const holds = new Map<(pod: Stored<Pod>) => boolean, string>();
  const endHolds: ((pod: Stored<Pod>) => boolean)[] = [];
  const nextAddresses = addressPool(64);

  function place(pod: Pod, host: Host): Placement {
    const pinned = componentOf(pod) === COMPONENT.satellite ? host.satelliteAddresses : undefined;
    const onHost = pod.spec?.hostNetwork;
    const podIPs = pinned ?? (onHost ? host.addresses : nextAddresses(host.dualStack ?? false));
    return { podIPs, hostIPs: onHost ? podIPs : host.addresses, startedAt: new Date().toISOString() };
  }

  async function attemptStart(pod: Stored<Pod>, host: Host, { podIPs }: Placement): Promise<Start> {
    for (const [matches, waitingFor] of holds) if (matches(pod)) return { waitingFor };
    return (await programs.get(componentOf(pod) ?? "")?.(pod, host, podIPs)) ?? {};
  }

  const queue = startQueue(context, "a simulated kubelet", async (key): Promise<Next> => {
    const pod = lookUp(informer, key);
    const earlier = lives.get(key);
    const host = nodes.host(pod?.spec?.nodeName ?? "");
    if (earlier && (earlier.uid !== pod?.metadata.uid || pod.metadata.deletionTimestamp || host?.off)) {
      lives.delete(key);
      if (host?.off) interrupted.add(key);
      if (earlier.start && "stop" in earlier.start) earlier.start.stop?.();
    }
    if (!pod || !host || host.off) return "onChange";
    const { metadata } = pod;
    if (metadata.deletionTimestamp) {
      if (endHolds.some((matches) => matches(pod))) return { afterMs: pollMs };
      await client.delete(kinds.Pod, metadata, { uid: metadata.uid, gracePeriodSeconds: 0 });
      return "onChange";
    }

    const life: PodState = lives.get(key) ?? { uid: metadata.uid, placement: place(pod, host), runs: new Map() };
    lives.set(key, life);
    if (!life.start || "waitingFor" in life.start) life.start = await attemptStart(pod, host, life.placement);
    if (!("waitingFor" in life.start)) runContainers(pod, life.runs, life.start);
    const waitingFor = "waitingFor" in life.start ? life.start.waitingFor : undefined;
    const message = waitingFor && `Waiting for ${waitingFor}`;
    const untold = pod.status?.containerStatuses?.some(
      ({ name, restartCount }) => restartCount < (life.runs.get(name)?.restartCount ?? 0),
    );
    if (interrupted.has(key) || (message ? pod.status?.message !== message : untold || !currentlyReady(pod))) {
      const patch = { metadata: { uid: metadata.uid }, status: podStatus(pod, life.placement, life.runs, message) };
      informer.note(await client.patch(kinds.Pod, metadata, "merge", patch, { subresource: "status" }));
      interrupted.delete(key);
    }
    return message ? { afterMs: pollMs } : "onChange";
  });
  informer.onChange((current, previous) => {
    const pod = current ?? previous;
    if (pod) queue.add(keyOf(pod));
  });
  const review = (node: string): void => {
    for (const pod of informer.list()) if (pod.spec?.nodeName === node) queue.add(keyOf(pod));
  };
  nodes.informer.onChange((current, previous) => current && !previous && review(current.metadata.name));
  nodes.onPower(review);

  return {
    informer,
    holdEnd: (matches) => void endHolds.push(matches),
    hold(matches, waitingFor = "the sandbox to release this pod") {
      holds.set(matches, waitingFor);
      return () => void holds.delete(matches);
    },
  };
}
