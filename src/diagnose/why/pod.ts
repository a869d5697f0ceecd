/** A pod's causes: those of its claims, of its node, and else the plain word that storage is not to blame. */
import { claimsOf, hasFinished } from "../../decide/failover/objects.ts";
import { some } from "../../decide/findings.ts";
import { describeUnready, isReady } from "../../decide/pods.ts";
import { type Cause, cause, kubectl, kubectlOn, leadingTo } from "./cause.ts";
import { claimCauses } from "./claim.ts";
import { nodeFault } from "./hosts.ts";
import { hasMounted, type Pod, type Scene, warningOn } from "./scene.ts";
import { schedulingCauses } from "./scheduling.ts";

const ABOUT_VOLUMES = /volume node affinity|PersistentVolume|free storage|persistent volumes|max volume count/i;

function missingClaim(pod: Pod, name: string): Cause {
  const { namespace = "" } = pod.metadata;
  const named = pod.spec?.volumes?.some(({ persistentVolumeClaim }) => persistentVolumeClaim?.claimName === name);
  const remedy = named
    ? "Create it, or correct the pod's claimName."
    : "Kubernetes makes it for an ephemeral volume. The pod's events say why it has not.";
  const step = named ? kubectl("get", "pvc", "-n", namespace) : kubectlOn("describe", "pod", pod);
  return cause("ClaimMissing", `pvc/${name}`, `There is no claim ${name} in namespace ${namespace}.`, remedy, step);
}

function kubeletWarning(scene: Scene, pod: Pod): string | undefined {
  if (hasMounted(pod)) return undefined;
  const others = pod.spec?.volumes?.filter((one) => !one.persistentVolumeClaim && !one.ephemeral) ?? [];
  const [mount] = others.flatMap(({ name }) => warningOn(scene, pod, /^FailedMount$/, `for volume "${name}"`) ?? []);
  return warningOn(scene, pod, /^FailedCreatePodSandBox$/) ?? mount;
}

/** In Kubernetes' own words. Undefined for a pod that is well. */
function ailment(scene: Scene, pod: Pod): string | undefined {
  const { name, deletionTimestamp, finalizers = [] } = pod.metadata;
  const { phase, reason, message } = pod.status ?? {};
  if (phase === "Succeeded" || isReady(pod)) return undefined;
  if (phase === "Failed" && reason) return `pod ${name} has failed (${reason}): ${message ?? ""}`;
  if (deletionTimestamp && finalizers.length > 0) return `pod ${name} is deleted, and kept by ${some(finalizers)}`;
  if (!pod.spec?.nodeName && !pod.status?.conditions?.length) return `no scheduler has looked at pod ${name} yet`;
  return kubeletWarning(scene, pod) ?? describeUnready(pod);
}

function otherCause(scene: Scene, pod: Pod): Cause[] {
  const message = ailment(scene, pod);
  if (!message) return [];
  const object = `pod/${pod.metadata.name}`;
  const describe = kubectlOn("describe", "pod", pod);
  // A pod that has a node, has not started and has no complaint from its kubelet may yet be waiting for a volume.
  const unclear = pod.spec?.nodeName ? !hasMounted(pod) && !kubeletWarning(scene, pod) : ABOUT_VOLUMES.test(message);
  if (claimsOf(pod).length > 0 && !hasFinished(pod) && (unclear || scene.unseen.length > 0)) {
    const remedy =
      "Nothing that was seen explains it, and storage is not ruled out. If the pod is new, ask again in a minute.";
    return [cause("Unexplained", object, `Kubernetes says: ${message}`, remedy, describe)];
  }
  const logs = kubectl("logs", "-n", pod.metadata.namespace ?? "", pod.metadata.name, "--all-containers");
  const remedy = "Its events and logs say more.";
  const steps = hasMounted(pod) ? [describe, logs] : [describe];
  return [
    cause("NotStorage", object, `No fault of storage holds it up. Kubernetes says: ${message}`, remedy, ...steps),
  ];
}

export function podCauses(scene: Scene, pod: Pod): Cause[] {
  if (hasFinished(pod)) return otherCause(scene, pod);
  const node = pod.spec?.nodeName;
  const down = node ? nodeFault(scene, node) : undefined;
  const told = warningOn(scene, pod, /^FailOver(Skipped|Blocked)$/);
  const causes = down ? [leadingTo(told ? `the pod stays there: ${told}` : "the pod is on that node", down)] : [];
  for (const name of claimsOf(pod)) {
    const claim = scene.claims.get(name);
    if (claim !== undefined) causes.push(...(claim ? claimCauses(scene, claim) : [missingClaim(pod, name)]));
  }
  const isExplained = (): boolean => causes.some(({ blocking }) => blocking);
  if (!node && !isExplained()) causes.push(...schedulingCauses(scene, pod));
  return isExplained() ? causes : [...causes, ...otherCause(scene, pod)];
}
