import { matchesRequirements } from "../../kube/model/labels.ts";
import { listed, type Notice, type PodFacts, type Policy, type Volume } from "./facts.ts";
import { IGNORE_ANNOTATION } from "./objects.ts";

/** Why a pod stays where it is. The code labels a metric. */
export type Exemption = { code: string; why: string };

export const namesOf = (volumes: Volume[]): string => listed(volumes.map(({ ref }) => ref.metadata.name));

/** What rules a pod out whatever state its volumes are in. `lost` are those that call for a move. */
export function exemptionOf(
  pod: PodFacts,
  lost: Volume[],
  policy: Pick<Policy, "podSelector" | "unsafePods">,
): Exemption | undefined {
  if (pod.annotated) return { code: "Annotated", why: `it has the annotation ${IGNORE_ANNOTATION}` };
  if (!pod.owned) return { code: "Ownerless", why: "it has no owner that would create it again" };
  if (lost.length > 0 && !matchesRequirements(policy.podSelector, pod.labels)) {
    return { code: "NotSelected", why: "it does not match --pod-selector" };
  }
  if (lost.length > 0 && lost.every(({ nfs }) => nfs)) {
    return { code: "NfsExport", why: `${namesOf(lost)} is an NFS export, which has a fail-over of its own` };
  }
  const exports = pod.uses.filter(({ volume, readOnly }) => volume.nfs && !readOnly);
  const unfenced = [...pod.unfenced, ...exports.map(({ volume }) => `${volume.ref.metadata.name} (NFS export)`)];
  if (unfenced.length === 0 || policy.unsafePods) return undefined;
  return {
    code: "UnfencedStorage",
    why: `DRBD's quorum does not stop its writes to ${listed(unfenced)}; --fail-over-unsafe-pods overrides this`,
  };
}

export const notStarted: Exemption = { code: "NotStarted", why: "it has not started, and its node is alive" };

export function withoutQuorum(volumes: Volume[]): Exemption {
  return {
    code: "QuorumNotConfigured",
    why: `${namesOf(volumes)} has no quorum setting that would stop a second writer; set DrbdOptions/Resource/quorum to majority`,
  };
}

export function stillLive(volumes: Volume[]): Exemption {
  return { code: "VolumeStillLive", why: `it may still be writing to ${namesOf(volumes)}` };
}

export function leftAlone(pod: PodFacts, node: string, { code, why }: Exemption): Notice {
  const message = `Storage is lost on node ${node}, but this pod is not moved: ${why}.`;
  return { about: pod.ref, type: "Warning", reason: "FailOverSkipped", action: code, message, once: "skipped" };
}

export function blocked(pod: Pick<PodFacts, "ref">, code: string, message: string): Notice {
  return { about: pod.ref, type: "Warning", reason: "FailOverBlocked", action: code, message, once: code };
}
