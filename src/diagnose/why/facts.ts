/** What is known around one pod, claim or node. Throughout, `null` is "does not exist" and `undefined` is "not seen". */

import type { LinstorCluster } from "../../api/cluster.ts";
import { bytesOf, type LogicalVolume } from "../../api/logical-volume.ts";
import type { LinstorSatellite } from "../../api/satellite.ts";
import type { LinstorVolumes } from "../../cluster/linstor/volumes.ts";
import type { Unseen } from "../../cluster/unseen.ts";
import { claimsOf, hasFinished } from "../../decide/pods.ts";
import type { Named } from "../../kube/model/object.ts";
import type * as k8s from "../../kube/model/types.generated.ts";
import { LABEL } from "../../render/names.ts";

export type Pod = Named & k8s.Pod;
export type Claim = Named & k8s.PersistentVolumeClaim;
export type Persistent = Named & k8s.PersistentVolume;
export type Node = Named & k8s.Node;
export type Class = Named & k8s.StorageClass;
export type Attachment = Named & k8s.VolumeAttachment;
export type Source = Named & { status?: { readyToUse?: boolean; phase?: string; error?: { message?: string } } };

export type Subject = { kind: "Pod" | "PersistentVolumeClaim" | "Node"; name: string; namespace?: string | undefined };
export type Found<T> = Map<string, T | null>;

export type Facts = {
  subject: Subject;
  /** Where Zea runs. */
  namespace: string;
  now: number;
  /** The subject, or for a claim the pod that waits for it or uses it. */
  pod?: Pod | undefined;
  /** The pods of the subject's namespace that share one of its claims. */
  users?: Pod[] | undefined;
  claims: Found<Claim>;
  /** What a claim is copied from, by the claim's name. */
  sources: Found<Source>;
  persistents: Found<Persistent>;
  classes?: Class[] | undefined;
  attachments: Attachment[];
  nodes: Found<Node>;
  /** Whether `nodes` holds them all. */
  everyNode: boolean;
  /** By node, the CSI drivers that its kubelet has registered. */
  drivers: Map<string, string[]>;
  cluster?: LinstorCluster | null | undefined;
  satellites: Found<Named & LinstorSatellite>;
  /** Zea's controllers, and its pods on the node in question. */
  components?: Pod[] | undefined;
  /** The Leases of the local controller and of TopoLVM's. */
  leases?: k8s.Lease[] | undefined;
  logicalVolumes: LogicalVolume[];
  /** Events, by their object's UID, the latest first. */
  warnings: Map<string, k8s.Event[]>;
  linstor?: LinstorVolumes | undefined;
  unseen: Unseen[];
};

export const NOUN = { Pod: "pod", PersistentVolumeClaim: "claim", Node: "node" } as const;

export function emptyFacts(subject: Subject, namespace: string, now: number): Facts {
  return {
    subject,
    namespace,
    now,
    claims: new Map(),
    sources: new Map(),
    persistents: new Map(),
    attachments: [],
    nodes: new Map(),
    everyNode: false,
    drivers: new Map(),
    satellites: new Map(),
    logicalVolumes: [],
    warnings: new Map(),
    unseen: [],
  };
}

export const LOCAL_CONTROLLER = "zea-local-controller";
export const LOCAL_NODE = "zea-local-node";
export const SELECTED_NODE = "volume.kubernetes.io/selected-node";

export const present = <T>(found: Found<T>): T[] => [...found.values()].filter((one) => one !== null);

export function classNameOf({ metadata, spec }: Claim): string | undefined {
  return metadata.annotations?.["volume.beta.kubernetes.io/storage-class"] ?? spec?.storageClassName;
}

export function classOf(facts: Facts, claim: Claim): Class | undefined {
  return facts.classes?.find(({ metadata }) => metadata.name === classNameOf(claim));
}

export function persistentOf(facts: Facts, claim: Claim): Persistent | undefined {
  return facts.persistents.get(claim.spec?.volumeName ?? "") ?? undefined;
}

export function driverOf(facts: Facts, claim: Claim): string | undefined {
  return claim.spec?.volumeName ? persistentOf(facts, claim)?.spec?.csi?.driver : classOf(facts, claim)?.provisioner;
}

export function usersOf(facts: Facts, claim: Claim): Pod[] {
  return facts.users?.filter((pod) => !hasFinished(pod) && claimsOf(pod).includes(claim.metadata.name)) ?? [];
}

export function componentPods(facts: Facts, component: string, node?: string): Pod[] | undefined {
  return facts.components?.filter(
    ({ metadata, spec }) => metadata.labels?.[LABEL.component] === component && (!node || spec?.nodeName === node),
  );
}

export function warningOn(facts: Facts, { metadata }: Named, reason: RegExp, naming = ""): string | undefined {
  const all = facts.warnings.get(metadata.uid ?? "");
  return all?.find((one) => reason.test(one.reason ?? "") && one.message?.includes(naming))?.message;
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

/** One of linstor-csi's parameters, which ignore case and may lack their prefix. */
export function parameterOf(parameters: Record<string, string> | undefined, ...names: string[]): string | undefined {
  const bare = (key: string): string => key.toLowerCase().replace(/^linstor\.csi\.linbit\.com\//, "");
  return Object.entries(parameters ?? {}).find(([key]) => names.some((name) => bare(name) === bare(key)))?.[1];
}

/** Whether the claim is Pending only because no pod has been given a node with it. */
export function awaitsConsumer(facts: Facts, claim: Claim): boolean {
  const chosen = claim.spec?.volumeName || claim.metadata.annotations?.[SELECTED_NODE];
  return !chosen && classOf(facts, claim)?.volumeBindingMode === "WaitForFirstConsumer";
}

export function isGrowing({ spec, status }: Claim): boolean {
  return (
    status?.capacity !== undefined && bytesOf(spec?.resources?.requests?.storage) > bytesOf(status.capacity.storage)
  );
}
