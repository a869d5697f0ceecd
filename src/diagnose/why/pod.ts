/** A pod's causes: those of its claims, of its node, and else the plain word that storage is not to blame. */
import { claimsOf, describeUnready, hasFinished, isReady } from "../../decide/pods.ts";
import { some } from "../../runtime/model/words.ts";
import { type Cause, cause, kubectl, kubectlOn, leadingTo } from "./cause.ts";
import { claimCauses } from "./claim.ts";
import { nodeFault } from "./hosts.ts";
import { hasMounted, type Pod, type Scene, warningOn } from "./scene.ts";
import { schedulingCauses } from "./scheduling.ts";

const ABOUT_VOLUMES = /volume node affinity|PersistentVolume|free storage|persistent volumes|max volume count/i;
const ABOUT_WRITES = /No space left on device|Read-only file system|Input\/output error/i;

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

/** Whether the pod's trouble may come from a volume, although no rule has found how. */
function mayBeStorage(scene: Scene, pod: Pod, message: string, faults: Cause[]): boolean {
  if (claimsOf(pod).length === 0) return false;
  if (scene.unseen.length > 0) return true;
  if (!pod.spec?.nodeName) return ABOUT_VOLUMES.test(message);
  if (!hasMounted(pod)) return !kubeletWarning(scene, pod);
  // A volume that cannot be unmounted keeps a pod terminating, and says nothing.
  if (pod.metadata.deletionTimestamp) return !pod.metadata.finalizers?.length;
  return ABOUT_WRITES.test(message) || faults.some(({ reason }) => /Pool|DeviceClass|Resize/.test(reason));
}

function otherCause(scene: Scene, pod: Pod, faults: Cause[]): Cause[] {
  const message = ailment(scene, pod);
  if (!message) return [];
  const object = `pod/${pod.metadata.name}`;
  const logs = kubectl("logs", "-n", pod.metadata.namespace ?? "", pod.metadata.name, "--all-containers");
  const steps = [kubectlOn("describe", "pod", pod), ...(hasMounted(pod) ? [logs] : [])];
  const writes = hasMounted(pod) && claimsOf(pod).length > 0;
  const hint = writes ? " Zea does not see how full a file system is: if one is, raise its claim's request." : "";
  if (mayBeStorage(scene, pod, message, faults)) {
    const remedy = `Storage is not ruled out.${hint || " If the pod is new, ask again in a minute."}`;
    return [cause("Unexplained", object, `No certain cause was found. Kubernetes says: ${message}`, remedy, ...steps)];
  }
  const plain = `No fault of storage holds it up. Kubernetes says: ${message}`;
  return [cause("NotStorage", object, plain, `Start from what Kubernetes says.${hint}`, ...steps)];
}

export function podCauses(scene: Scene, pod: Pod): Cause[] {
  if (hasFinished(pod)) return otherCause(scene, pod, []);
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
  return isExplained() ? causes : [...causes, ...otherCause(scene, pod, causes)];
}
