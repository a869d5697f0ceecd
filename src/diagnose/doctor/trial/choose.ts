/** What is tried where, and what a class cannot do. Nothing here reads the cluster. */

import { homeOf, isLocalDriver, localNames } from "../../../api/local-names.ts";
import { bytesOf } from "../../../api/logical-volume.ts";
import { chooseFrom } from "../../../api/problem.ts";
import { parameterEntry, provisioner } from "../../../api/rules/storage-class.ts";
import { classIn, reportOf } from "../../../api/storage-report.ts";
import type { SnapshotClass } from "../../../cluster/kinds.ts";
import { fittingClass } from "../../../cluster/snapshots.ts";
import { isNodeReady } from "../../../decide/nodes/availability.ts";
import { byName, type Named } from "../../../kube/model/object.ts";
import type { CSINode } from "../../../kube/model/types.generated.ts";
import { sameName } from "../../../linstor/model/address.ts";
import type { LinstorResource, ResourceDefinition, ResourceGroup } from "../../../linstor/model/objects.ts";
import { COMPONENT } from "../../../render/names.ts";
import { componentOf } from "../../controllers.ts";
import { LOCAL_NODE, type Node, type PersistentVolume, type Pod, type StorageClass } from "../../why/facts.ts";
import { reaching } from "../../why/scheduling.ts";
import { isOurs } from "../pods.ts";
import type { Image } from "./objects.ts";

/** Why a step is not tried. */
export type Skip = { skip: string };

/** All of Zea's if `names` is empty. */
export function classesToTry(all: readonly StorageClass[], names: readonly string[]): StorageClass[] {
  const ours = all.filter((one) => one.provisioner === provisioner || isLocalDriver(one.provisioner)).sort(byName);
  const known = ours.map(({ metadata }) => metadata.name);
  for (const name of names.filter((one) => !known.includes(one))) {
    const other = all.find(({ metadata }) => metadata.name === name);
    const fault = other ? `StorageClass ${name} is for ${other.provisioner}` : `there is no StorageClass ${name}`;
    throw new Error(`--try-volumes: ${fault}; ${known[0] ? chooseFrom(name, known) : "Zea has no class here"}`);
  }
  return ours.filter(({ metadata }) => names.length === 0 || names.includes(metadata.name));
}

/** Taints of a node that is unhealthy or being removed. Other taints only reserve a node, for example for storage. */
const UNHEALTHY_TAINT =
  /^(node\.(cloudprovider\.)?kubernetes\.io|drbd\.linbit\.com)\/|^ToBeDeletedByClusterAutoscaler$/;

export function usableNodes(driver: string, nodes: readonly Node[], csiNodes: readonly (Named & CSINode)[]): Node[] {
  const serving = csiNodes.filter(({ spec }) => spec.drivers?.some(({ name }) => name === driver));
  const names = new Set(serving.map(({ metadata }) => metadata.name));
  return nodes.filter(
    (node) =>
      names.has(node.metadata.name) &&
      isNodeReady(node) &&
      !node.spec?.unschedulable &&
      !node.spec?.taints?.some(({ key, effect }) => effect !== "PreferNoSchedule" && UNHEALTHY_TAINT.test(key)),
  );
}

/** The image of a pod that runs on each of the driver's nodes, so that none has to pull it. */
export function imageFor(driver: string, ownPods: readonly Pod[], namespace: string): Image | undefined {
  const [component, container] = isLocalDriver(driver)
    ? [LOCAL_NODE, "node"]
    : [COMPONENT.satellite, COMPONENT.satellite];
  const ours = ownPods.filter(isOurs);
  // The fail-over agent has Zea's image unless another was chosen, which may lack a shell.
  const agents = ours.filter((pod) => componentOf(pod) === COMPONENT.haController);
  const peers = ours.filter((pod) => componentOf(pod) === component);
  const offers = [...(isLocalDriver(driver) ? [] : agents), ...peers].flatMap((pod) => {
    const found = pod.spec?.containers.find(({ name, command }) => name === container || command?.[0] === "zea");
    return found?.image ? [{ pod, name: found.image }] : [];
  });
  const offer = offers.find(({ pod }) => pod.status?.phase === "Running") ?? offers[0];
  const pullSecrets = offer?.pod.metadata.namespace === namespace ? offer.pod.spec?.imagePullSecrets : undefined;
  return offer && { name: offer.name, pullSecrets };
}

/** Kubernetes binds a claim to a free volume of its class before it has a new one made. */
export function bindable(
  storageClass: StorageClass,
  volumes: readonly PersistentVolume[],
  bytes: number,
): Skip | undefined {
  const free = volumes.find(
    ({ spec }) =>
      spec?.storageClassName === storageClass.metadata.name &&
      !spec.claimRef &&
      spec.volumeMode !== "Block" &&
      spec.accessModes?.includes("ReadWriteOnce") &&
      bytesOf(spec.capacity?.storage) >= bytes,
  );
  return free && { skip: `a new claim would get PersistentVolume ${free.metadata.name}, which may hold data` };
}

/** linstor-csi deletes a resource group with its last volume, whoever made it. It spares only the default one. */
export function groupAtRisk(storageClass: StorageClass): string | undefined {
  const name =
    storageClass.provisioner === provisioner ? parameterEntry(storageClass, "resourceGroup")?.[1] : undefined;
  return name && !sameName(name, "DfltRscGrp") ? name : undefined;
}

export function emptyGroup(
  name: string,
  groups: readonly ResourceGroup[],
  volumes: readonly ResourceDefinition[],
): Skip | undefined {
  if (!groups.some((group) => sameName(group.name, name))) return undefined;
  if (volumes.some(({ resource_group_name = "" }) => sameName(resource_group_name, name))) return undefined;
  return { skip: `resource group ${name} has no volume, so linstor-csi would delete it along with the trial's` };
}

const withDisk = (replicas: readonly LinstorResource[]): LinstorResource[] =>
  replicas.filter(({ flags }) => !flags.includes("DISKLESS"));

/** Prefers nodes with a replica, because a diskless node may read the data from the writer's disk. */
export function otherNodes(
  volume: PersistentVolume,
  writer: string,
  nodes: readonly Node[],
  replicas: readonly LinstorResource[],
): Node[] | Skip {
  if (isLocalDriver(volume.spec?.csi?.driver)) return { skip: "a local volume is on one node" };
  const others = nodes.filter(({ metadata }) => metadata.name !== writer);
  if (others.length === 0) return { skip: `${writer} is the only node to try it on` };
  const allowed = reaching([volume], others);
  if (allowed.length === 0) return { skip: `the class allows no access from a usable node other than ${writer}` };
  const holders = withDisk(replicas).map(({ node_name }) => node_name.toLowerCase());
  const best = allowed.filter(({ metadata }) => holders.includes(metadata.name));
  return best.length > 0 ? best : allowed;
}

/** `classes` is undefined without the CRDs. One that ships snapshots out of the cluster is never used. */
export function snapshotClassFor(driver: string, classes: readonly SnapshotClass[] | undefined): string | Skip {
  if (!classes) return { skip: "the cluster lacks the VolumeSnapshot CRDs" };
  const own = classes.filter((one) => one.driver === driver);
  const chosen = fittingClass(driver, own);
  if (chosen) return chosen.metadata.name;
  const skip = own[0] ? "each VolumeSnapshotClass ships its snapshots to a remote" : "there is no VolumeSnapshotClass";
  return { skip: `for ${driver}, ${skip}` };
}

/**
 * Goes by where a local volume has landed, since a class's disks can differ from node to node. LINSTOR is simply asked:
 * from 1.35 it can snapshot thick LVM.
 */
export function onThickLvm(
  storageClass: StorageClass,
  volume: PersistentVolume,
  nodes: readonly Node[],
): Skip | undefined {
  const driver = storageClass.provisioner;
  const home = nodes.find(({ metadata }) => metadata.name === homeOf(volume));
  if (!home || !isLocalDriver(driver)) return undefined;
  const names = localNames(driver);
  if (classIn(reportOf(home, names), storageClass.parameters?.[names.deviceClass])?.type !== "thick") return undefined;
  return { skip: `on ${home.metadata.name} the volume is on thick LVM, which has no snapshots` };
}
