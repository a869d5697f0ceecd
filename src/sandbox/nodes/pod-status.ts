import { isTrue } from "../../kube/model/conditions.ts";
import type { Container, ContainerState, ContainerStatus, Pod, PodStatus } from "../../kube/model/types.generated.ts";

export type Placement = { hostIPs: string[]; podIPs: string[]; startedAt: string };

/**
 * By container: the image that it last ran, how often it was restarted, and an init container's termination message.
 */
export type ContainerRuns = Map<
  string,
  { image: string; restartCount: number; startedAt: string; message?: string | undefined }
>;

export function currentlyReady(pod: Pod): boolean {
  return isTrue(pod, "Ready");
}

/** The status of a pod that runs, or of one whose first init container says why it has not ended. */
export function podStatus(
  pod: Pod,
  { hostIPs, podIPs, startedAt }: Placement,
  runs: ContainerRuns,
  waitingFor?: string,
): PodStatus {
  const ready = waitingFor === undefined;
  const lastTransitionTime = new Date().toISOString();
  const statuses = (containers: Container[] | undefined, init: boolean): ContainerStatus[] | undefined =>
    containers?.map(({ name, image = "", restartPolicy }) => {
      const run = runs.get(name);
      // An init container that is always restarted is a sidecar, and keeps running.
      const ends = init && restartPolicy !== "Always";
      const ended = { exitCode: 0, reason: "Completed", message: run?.message, startedAt, finishedAt: startedAt };
      const started: ContainerState = ends ? { terminated: ended } : { running: { startedAt: run?.startedAt } };
      const state = ready ? started : { waiting: { reason: "PodInitializing", message: waitingFor } };
      const restartCount = run?.restartCount ?? 0;
      return { name, image: run?.image ?? image, imageID: "", restartCount, ready, started: ready && !ends, state };
    });
  return {
    phase: ready ? "Running" : "Pending",
    message: waitingFor ?? "",
    startTime: startedAt,
    hostIP: hostIPs[0],
    hostIPs: hostIPs.map((ip) => ({ ip })),
    podIP: podIPs[0],
    podIPs: podIPs.map((ip) => ({ ip })),
    conditions: ["PodScheduled", "Initialized", "ContainersReady", "Ready"].map((type) => ({
      type,
      status: ready || type === "PodScheduled" ? "True" : "False",
      lastTransitionTime,
    })),
    initContainerStatuses: statuses(pod.spec?.initContainers, true),
    containerStatuses: statuses(pod.spec?.containers, false),
  };
}
