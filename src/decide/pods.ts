import { conditionOf, isTrue } from "../kube/model/conditions.ts";
import type { Named } from "../kube/model/object.ts";
import type {
  Container,
  ContainerStatus,
  DaemonSet,
  Deployment,
  Pod,
  Volume as PodVolume,
} from "../kube/model/types.generated.ts";
import { PORT } from "../render/names.ts";

// The DaemonSet controller counts a DaemonSet's templates here, and labels each pod with its own.
const TEMPLATE_GENERATION = "deprecated.daemonset.template.generation";
const POD_GENERATION = "pod-template-generation";

/** The label by which Kubernetes knows that a pod runs the DaemonSet's current template. */
export function currentPodLabel({ metadata }: DaemonSet): Record<string, string | undefined> {
  return { [POD_GENERATION]: metadata?.annotations?.[TEMPLATE_GENERATION] };
}

export function isReady(pod: Pod): boolean {
  return isTrue(pod, "Ready") && !pod.metadata?.deletionTimestamp;
}

/** Whether a controller or a satellite listens for TLS. It takes a pod or a template. */
export function hasSecurePort({ spec }: Pick<Pod, "spec">): boolean {
  const ports = spec?.containers.flatMap(({ ports = [] }) => ports) ?? [];
  return ports.some(({ name, containerPort }) => name === "secure-api" || containerPort === PORT.secureSatellite);
}

export function podAddresses({ status }: Pod): string[] {
  return status?.podIPs?.map(({ ip }) => ip) ?? (status?.podIP ? [status.podIP] : []);
}

/**
 * Whether the only pod of a DaemonSet runs its present template. A differing generation is not enough, since an edit
 * that was undone leaves the pod as it should be. Only the DaemonSet controller can tell, so its status has to be in.
 */
export function podRevision(pod: Pod, { metadata, status }: DaemonSet): "current" | "outdated" | "unknown" {
  const generation = pod.metadata?.labels?.[POD_GENERATION];
  if (generation === undefined || generation === metadata?.annotations?.[TEMPLATE_GENERATION]) return "current";
  if (status?.observedGeneration !== metadata?.generation || !status?.currentNumberScheduled) return "unknown";
  return status.updatedNumberScheduled ? "current" : "outdated";
}

function describeContainer({ name, state, lastState }: ContainerStatus): string {
  const crash =
    state?.terminated ?? (state?.waiting?.reason === "CrashLoopBackOff" ? lastState?.terminated : undefined);
  const detail = (message: string | undefined): string => (message ? `: ${message.trim().slice(-500)}` : "");
  if (crash) return `container ${name} exited with code ${crash.exitCode}${detail(crash.message)}`;
  if (!state?.waiting) return `container ${name} has not finished starting`;
  return `container ${name} is waiting (${state.waiting.reason}${detail(state.waiting.message)})`;
}

/** Why a pod is not ready, in Kubernetes' own words where it has any. */
export function describeUnready({ metadata, status }: Pod): string {
  const pod = `pod ${metadata?.name}`;
  if (metadata?.deletionTimestamp) return `${pod} is stopping`;
  const unscheduled = conditionOf({ status }, "PodScheduled", "False");
  if (unscheduled) return `${pod} cannot be scheduled: ${unscheduled.message ?? unscheduled.reason}`;
  const containers = [...(status?.initContainerStatuses ?? []), ...(status?.containerStatuses ?? [])];
  const late = containers.find(({ ready, state }) => !ready && state?.terminated?.exitCode !== 0);
  return late ? `${pod} is not ready: ${describeContainer(late)}` : `${pod} is not ready`;
}

/** The one gap that is no fault. */
export const BEING_UPDATED = "is being updated";

/** What a Deployment still lacks; undefined once it runs its present template. */
export function deploymentGap({ metadata, spec, status = {} }: Deployment): string | undefined {
  const { replicas = 0, updatedReplicas = 0, availableReplicas = 0 } = status;
  if (spec?.replicas === 0) return "is scaled to 0";
  const failure = conditionOf({ status }, "ReplicaFailure", "True");
  // One is enough: further replicas only stand by.
  if (availableReplicas === 0) return failure ? `cannot create pods: ${failure.message}` : "has no available pod";
  return status.observedGeneration !== metadata?.generation || updatedReplicas < replicas ? BEING_UPDATED : undefined;
}

/** What a DaemonSet still lacks; undefined once it runs its present template everywhere. */
export function daemonSetGap({ metadata, spec, status }: DaemonSet): string | undefined {
  if (!status || status.observedGeneration !== metadata?.generation) return BEING_UPDATED;
  const { desiredNumberScheduled: desired, numberAvailable = 0, updatedNumberScheduled = 0 } = status;
  if (numberAvailable < desired) return `has ${numberAvailable} of ${desired} pods available`;
  return spec?.updateStrategy?.type !== "OnDelete" && updatedNumberScheduled < desired ? BEING_UPDATED : undefined;
}

export function claimOf(pod: Named, { name, persistentVolumeClaim, ephemeral }: PodVolume): string | undefined {
  return ephemeral ? `${pod.metadata.name}-${name}` : persistentVolumeClaim?.claimName;
}

export function claimsOf(pod: Named & Pod): string[] {
  return pod.spec?.volumes?.flatMap((volume) => claimOf(pod, volume) ?? []) ?? [];
}

/** A finished pod no longer uses its volumes. A pending or terminating pod counts as using them. */
export const hasFinished = ({ status }: Pod): boolean => status?.phase === "Succeeded" || status?.phase === "Failed";

/** Whether the container runs `zea <program>`. */
export function runsProgram({ command = [], args = [] }: Container, program: string): boolean {
  const words = [...command, ...args];
  return command.length === 0 ? words[0] === program : /(^|\/)zea$/.test(words[0] ?? "") && words[1] === program;
}
