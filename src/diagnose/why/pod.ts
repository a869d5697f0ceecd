/** A pod's causes: those of its claims, of its node, and else the plain word that storage is not to blame. */
import { claimsOf, describeUnready, hasFinished, isReady } from "../../decide/pods.ts";
import { some } from "../../runtime/model/words.ts";
import { type Cause, cause, hasReason, kubectl, kubectlOn, leadingTo } from "./cause.ts";
import { claimCauses } from "./claim.ts";
import { nodeFault } from "./hosts.ts";
import { hasMounted, type Pod, type Scene, warningOn } from "./scene.ts";
import { schedulingCauses } from "./scheduling.ts";

const ABOUT_VOLUMES = /volume node affinity|PersistentVolume|free storage|persistent volumes|max volume count/i;
const ABOUT_WRITES = /No space left on device|Read-only file system|Input\/output error/i;
const MAY_FAIL_WRITES = [
  "PoolFull",
  "PoolFailed",
  "PoolConflict",
  "PoolInUse",
  "ThinPoolFull",
  "DeviceClassFailed",
  "ResizeFailed",
] as const;

function missingClaim(pod: Pod, name: string): Cause {
  const { namespace = "" } = pod.metadata;
  const named = pod.spec?.volumes?.some(({ persistentVolumeClaim }) => persistentVolumeClaim?.claimName === name);
  const step = named ? kubectl("get", "pvc", "-n", namespace) : kubectlOn("describe", "pod", pod);
  return cause(named ? "ClaimMissing" : "ClaimMissing.ephemeral", `pvc/${name}`, { name, namespace }, step);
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
  return ABOUT_WRITES.test(message) || faults.some((one) => hasReason(one, ...MAY_FAIL_WRITES));
}

function otherCause(scene: Scene, pod: Pod, faults: Cause[]): Cause[] {
  const detail = ailment(scene, pod);
  if (!detail) return [];
  const object = `pod/${pod.metadata.name}`;
  const logs = kubectl("logs", "-n", pod.metadata.namespace ?? "", pod.metadata.name, "--all-containers");
  const steps = [kubectlOn("describe", "pod", pod), ...(hasMounted(pod) ? [logs] : [])];
  const writes = hasMounted(pod) && claimsOf(pod).length > 0;
  const unexplained = writes ? "Unexplained.running" : "Unexplained.starting";
  const key = mayBeStorage(scene, pod, detail, faults) ? unexplained : writes ? "NotStorage.running" : "NotStorage";
  return [cause(key, object, { detail }, ...steps)];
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
