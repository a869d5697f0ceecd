import { hasFinished } from "../../decide/pods.ts";
import { issue, kubectl, type MigrationIssue } from "./issue.ts";
import type { Snapshot, Workload } from "./snapshot.ts";

/** A DaemonSet cannot be scaled to 0. A nodeSelector that matches no node stops it, and is as easy to undo. */
const MATCH_NO_NODE = JSON.stringify({
  spec: { template: { spec: { nodeSelector: { "zea.piraeus.io/stopped": "true" } } } },
});

export function isStopped({ spec }: Workload): boolean {
  return spec?.replicas === 0 || spec?.template?.spec?.nodeSelector?.["zea.piraeus.io/stopped"] !== undefined;
}

export function stopCommand(workload: Workload): string {
  if (workload.kind === "Deployment") return kubectl("scale", workload, "--replicas=0");
  return kubectl("patch", workload, "--type=merge", "-p", MATCH_NO_NODE);
}

/** One finding for each of a program's workloads that is not stopped, or else for each pod that is still there. */
export function stillRunning(
  id: string,
  workloads: Workload[],
  pods: Snapshot["pods"],
  message: string,
): MigrationIssue[] {
  const active = workloads.filter((one) => !isStopped(one));
  if (active.length > 0) return active.map((one) => issue("error", id, one, message, stopCommand(one)));
  return pods.filter((pod) => !hasFinished(pod)).map((pod) => issue("error", id, pod, message, kubectl("delete", pod)));
}
