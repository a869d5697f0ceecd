/** A pod's causes: those of its claims and its node. If there are none, says whether storage can be ruled out. */
import { lookUp } from "../../cluster/state.ts";
import { claimsOf, describeUnready, hasFinished, isReady } from "../../decide/pods.ts";
import { some } from "../../runtime/model/words.ts";
import { type Cause, cause, hasReason, kubectl, kubectlOn, leadingTo } from "./cause.ts";
import { claimCauses } from "./claim.ts";
import { type Facts, hasMounted, type Pod, warningOn } from "./facts.ts";
import { nodeFault } from "./hosts.ts";
import { schedulingCauses } from "./scheduling.ts";

const ABOUT_VOLUMES = /volume node affinity|PersistentVolume|free storage|persistent volumes|max volume count/i;
const ABOUT_WRITES = /No space left on device|Read-only file system|Input\/output error/i;
const MAY_FAIL_WRITES = [
  "PoolFull",
  "PoolFailed",
  "DiskFailed",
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

function kubeletWarning(facts: Facts, pod: Pod): string | undefined {
  if (hasMounted(pod)) return undefined;
  const others = pod.spec?.volumes?.filter((one) => !one.persistentVolumeClaim && !one.ephemeral) ?? [];
  const [mount] = others.flatMap(({ name }) => warningOn(facts, pod, /^FailedMount$/, `for volume "${name}"`) ?? []);
  return warningOn(facts, pod, /^FailedCreatePodSandBox$/) ?? mount;
}

/** What is wrong with the pod, in Kubernetes' own words. Undefined for a healthy pod. */
function podProblem(facts: Facts, pod: Pod): string | undefined {
  const { name, deletionTimestamp, finalizers = [] } = pod.metadata;
  const { phase, reason, message } = pod.status ?? {};
  if (phase === "Succeeded" || isReady(pod)) return undefined;
  if (phase === "Failed" && reason) return `pod ${name} has failed (${reason}): ${message ?? ""}`;
  if (deletionTimestamp && finalizers.length > 0) return `pod ${name} is deleted, and kept by ${some(finalizers)}`;
  if (!pod.spec?.nodeName && !pod.status?.conditions?.length) return `no scheduler has looked at pod ${name} yet`;
  return kubeletWarning(facts, pod) ?? describeUnready(pod);
}

/** Whether the pod's trouble may come from a volume, although no rule has found how. */
function mayBeStorage(facts: Facts, pod: Pod, message: string, faults: Cause[]): boolean {
  if (claimsOf(pod).length === 0) return false;
  if (facts.unseen.length > 0) return true;
  if (!pod.spec?.nodeName) return ABOUT_VOLUMES.test(message);
  if (!hasMounted(pod)) return !kubeletWarning(facts, pod);
  // A volume that cannot be unmounted keeps a pod terminating, and says nothing.
  if (pod.metadata.deletionTimestamp) return !pod.metadata.finalizers?.length;
  return ABOUT_WRITES.test(message) || faults.some((one) => hasReason(one, ...MAY_FAIL_WRITES));
}

function otherCause(facts: Facts, pod: Pod, faults: Cause[]): Cause[] {
  const detail = podProblem(facts, pod);
  if (!detail) return [];
  const object = `pod/${pod.metadata.name}`;
  const logs = kubectl("logs", "-n", pod.metadata.namespace ?? "", pod.metadata.name, "--all-containers");
  const steps = [kubectlOn("describe", "pod", pod), ...(hasMounted(pod) ? [logs] : [])];
  const writes = hasMounted(pod) && claimsOf(pod).length > 0;
  const unexplained = writes ? "Unexplained.running" : "Unexplained.starting";
  const key = mayBeStorage(facts, pod, detail, faults) ? unexplained : writes ? "NotStorage.running" : "NotStorage";
  return [cause(key, object, { detail }, ...steps)];
}

export function podCauses(facts: Facts, pod: Pod): Cause[] {
  if (hasFinished(pod)) return otherCause(facts, pod, []);
  const node = pod.spec?.nodeName;
  const down = node ? nodeFault(facts, node) : undefined;
  const reported = warningOn(facts, pod, /^FailOver(Skipped|Blocked)$/);
  const causes = down
    ? [leadingTo(reported ? `the pod stays there: ${reported}` : "the pod is on that node", down)]
    : [];
  for (const name of claimsOf(pod)) {
    const claim = lookUp(facts, "claims", name);
    if (claim !== undefined) causes.push(...(claim ? claimCauses(facts, claim) : [missingClaim(pod, name)]));
  }
  const isExplained = (): boolean => causes.some(({ blocking }) => blocking);
  if (!node && !isExplained()) causes.push(...schedulingCauses(facts, pod));
  return isExplained() ? causes : [...causes, ...otherCause(facts, pod, causes)];
}
