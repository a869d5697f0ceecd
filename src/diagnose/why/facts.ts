/** What is known around one pod, claim or node. Throughout, `null` is "does not exist" and `undefined` is "not seen". */

import type { LinstorCluster } from "../../api/cluster.ts";
import { bytesOf } from "../../api/logical-volume.ts";
import { oldestCluster } from "../../cluster/active-cluster.ts";
import { type JoinedNode, nodeIndex } from "../../cluster/nodes.ts";
import { type ClusterState, lookUp } from "../../cluster/state.ts";
import { type Backing, volumeIndex } from "../../cluster/volumes.ts";
import { claimsOf, hasFinished } from "../../decide/pods.ts";
import { shownLayoutOf } from "../../decide/volumes/observed.ts";
import type { Layout } from "../../decide/volumes/replicas.ts";
import type { Named } from "../../kube/model/object.ts";
import { compareText } from "../../kube/model/object.ts";
import type * as k8s from "../../kube/model/types.generated.ts";
import { componentOf } from "../controllers.ts";
import type { ClaimCopies } from "../team/copies.ts";
import type { Published } from "../team/published.ts";

export type Pod = Named & k8s.Pod;
export type Claim = Named & k8s.PersistentVolumeClaim;
export type PersistentVolume = Named & k8s.PersistentVolume;
export type Node = Named & k8s.Node;
export type StorageClass = Named & k8s.StorageClass;
export type Attachment = Named & k8s.VolumeAttachment;

export type Subject = { kind: "Pod" | "PersistentVolumeClaim" | "Node"; name: string; namespace?: string | undefined };

/** The part of the cluster that surrounds the subject. Its pods, claims and snapshots are of the subject's namespace. */
export type SubjectState = ClusterState & {
  subject: Subject;
  /** By UID, the summaries of the claims, for a user who may not see PersistentVolumes. */
  published?: Map<string, Published>;
  /** For the same user, by `NAMESPACE/NAME` of the claim. */
  copiesOf?: (claim: string) => ClaimCopies;
};

/** That state, with its joins. */
export type Facts = SubjectState & {
  /** The subject, or for a claim the pod that waits for it or uses it. */
  pod: Pod | undefined;
  cluster: LinstorCluster | null | undefined;
  /** Undefined unless every Node was read. */
  allNodes: Node[] | undefined;
  layout: Layout;
  storageNode(name: string): JoinedNode;
  backing(pv: PersistentVolume): Backing;
};

export const NOUN = { Pod: "pod", PersistentVolumeClaim: "claim", Node: "node" } as const;

export function factsOf(state: SubjectState): Facts {
  return {
    ...state,
    pod: podOf(state),
    cluster: state.clusters && (oldestCluster(state.clusters) ?? null),
    allNodes: state.narrowed?.nodes ? undefined : state.nodes,
    layout: shownLayoutOf(state.resources ?? []),
    storageNode: nodeIndex(state).get,
    backing: volumeIndex(state),
  };
}

function podOf(state: SubjectState): Pod | undefined {
  const { kind, name } = state.subject;
  if (kind === "Pod") return lookUp(state, "pods", name) ?? undefined;
  const users = usersOf(state, name);
  return users.find((pod) => !hasMounted(pod)) ?? users[0];
}

/** The claims that the answer is about. */
export function claimNames({ subject, pod }: Facts): string[] {
  return subject.kind === "Pod" && pod ? [...new Set(claimsOf(pod))] : [subject.name];
}

export const LOCAL_CONTROLLER = "zea-local-controller";
export const LOCAL_NODE = "zea-local-node";
export const SELECTED_NODE = "volume.kubernetes.io/selected-node";

export function classNameOf({ metadata, spec }: Claim): string | undefined {
  return metadata.annotations?.["volume.beta.kubernetes.io/storage-class"] ?? spec?.storageClassName;
}

export function classOf(state: ClusterState, claim: Claim): StorageClass | undefined {
  return lookUp(state, "storageClasses", classNameOf(claim) ?? "") ?? undefined;
}

export function pvOf(state: ClusterState, claim: Claim): PersistentVolume | undefined {
  return lookUp(state, "pvs", claim.spec?.volumeName ?? "") ?? undefined;
}

export function usersOf({ pods = [] }: ClusterState, claim: string): Pod[] {
  return pods.filter((pod) => !hasFinished(pod) && claimsOf(pod).includes(claim));
}

export function componentPods(facts: Facts, component: string, node?: string): Pod[] | undefined {
  return facts.ownPods?.filter((pod) => componentOf(pod) === component && (!node || pod.spec?.nodeName === node));
}

/** The message of the object's latest event with such a reason. */
export function warningOn(
  { events = [] }: ClusterState,
  { metadata }: Named,
  reason: RegExp,
  naming = "",
): string | undefined {
  const timeOf = (one: k8s.Event): string => one.series?.lastObservedTime ?? one.lastTimestamp ?? one.eventTime ?? "";
  return events
    .filter(
      (one) =>
        one.involvedObject.uid === metadata.uid && reason.test(one.reason ?? "") && one.message?.includes(naming),
    )
    .sort((a, b) => compareText(timeOf(b), timeOf(a)))[0]?.message;
}

/** The kubelet mounts every volume before it pulls an image or starts a container. */
export function hasMounted({ status }: Pod): boolean {
  const containers = [...(status?.initContainerStatuses ?? []), ...(status?.containerStatuses ?? [])];
  return (
    (status?.phase ?? "Pending") !== "Pending" ||
    (status?.conditions ?? []).some((one) => one.type === "PodReadyToStartContainers" && one.status === "True") ||
    containers.some(({ state }) => !/^(ContainerCreating|PodInitializing)$/.test(state?.waiting?.reason ?? ""))
  );
}

/** Whether the claim is Pending only because no pod has been given a node with it. */
export function awaitsConsumer(facts: ClusterState, claim: Claim): boolean {
  const chosen = claim.spec?.volumeName || claim.metadata.annotations?.[SELECTED_NODE];
  return !chosen && classOf(facts, claim)?.volumeBindingMode === "WaitForFirstConsumer";
}

export function isGrowing({ spec, status }: Claim): boolean {
  return (
    status?.capacity !== undefined && bytesOf(spec?.resources?.requests?.storage) > bytesOf(status.capacity.storage)
  );
}
