/** From Kubernetes objects to the judge's facts. */
import { createHash } from "node:crypto";
import { posix } from "node:path";
import { conditionOf } from "../../kube/model/conditions.ts";
import { isRecord, type Named } from "../../kube/model/object.ts";
import type { Node, PersistentVolume, Pod, Volume as PodVolume } from "../../kube/model/types.generated.ts";
import { resourceOfHandle } from "../../linstor/model/handle.ts";
import { CSI_DRIVER } from "../../render/names.ts";
import { claimOf } from "../pods.ts";
import type { NodeFacts, PodFacts, Volume } from "./facts.ts";
import { parseRecord, RECORD_ANNOTATION } from "./marks.ts";

export const IGNORE_ANNOTATION = "drbd.linbit.com/ignore-fail-over";
const NFS_ATTRIBUTE = `${CSI_DRIVER}/nfs-export`;
const IN_USE_PREFIX = `kubernetes.io/csi/${CSI_DRIVER}^`;
/** These hold nothing that a second copy of the pod could write to as well. */
const PRIVATE_SOURCES = new Set(["configMap", "secret", "projected", "downwardAPI", "emptyDir", "gitRepo", "image"]);

/** Plain directories. A disk is written to by the node that mounts it, however a container sees it. */
const DIRECTORY_SOURCES = new Set(["hostPath", "nfs", "cephfs", "glusterfs", "azureFile"]);

/** What is behind a claim. `volume` is undefined for another driver's. */
export type Binding = { volume: Volume | undefined; readOnly: boolean };

export function refTo({ apiVersion, kind, metadata: { name, namespace, uid, resourceVersion } }: Named): Named {
  return { apiVersion, kind, metadata: { name, namespace, uid, resourceVersion } };
}

/** The DRBD resource behind an entry of a Node's `volumesInUse`, if it is LINSTOR's. */
export function resourceInUse(entry: string): string | undefined {
  return entry.startsWith(IN_USE_PREFIX) ? resourceOfHandle(entry.slice(IN_USE_PREFIX.length)) : undefined;
}

export const inUseName = ({ handle }: Pick<Volume, "handle">): string => IN_USE_PREFIX + handle;

/** Kubernetes derives the name of a VolumeAttachment in this way, so none has to be searched for. */
export function attachmentName({ handle }: Pick<Volume, "handle">, node: string): string {
  return `csi-${createHash("sha256").update(`${handle}${CSI_DRIVER}${node}`).digest("hex")}`;
}

export function bindingOf(persistent: Named & PersistentVolume): Binding {
  const { csi, claimRef, volumeMode, mountOptions = [] } = persistent.spec ?? {};
  const readOnly = csi?.readOnly === true || (volumeMode !== "Block" && mountOptions.includes("ro"));
  if (csi?.driver !== CSI_DRIVER) return { volume: undefined, readOnly };
  const { name, namespace, uid } = claimRef ?? {};
  const volume = {
    ref: refTo(persistent),
    claim: name ? { apiVersion: "v1", kind: "PersistentVolumeClaim", metadata: { name, namespace, uid } } : undefined,
    handle: csi.volumeHandle,
    resource: resourceOfHandle(csi.volumeHandle),
    block: volumeMode === "Block",
    nfs: csi.volumeAttributes?.[NFS_ATTRIBUTE] !== undefined,
  };
  return { volume, readOnly };
}

/** `bindings` goes by claim, and lacks those that are not bound. */
export function podFacts(pod: Named & Pod, bindings: ReadonlyMap<string, Binding>): PodFacts {
  const {
    ownerReferences,
    annotations,
    labels,
    creationTimestamp,
    deletionTimestamp,
    deletionGracePeriodSeconds,
    finalizers,
  } = pod.metadata;
  const { phase, initContainerStatuses = [], containerStatuses = [] } = pod.status ?? {};
  const started =
    phase === "Running" ||
    [...initContainerStatuses, ...containerStatuses].some(
      ({ state, restartCount }) => state?.running || state?.terminated || restartCount > 0,
    );
  const uses: PodFacts["uses"] = [];
  const unfenced: string[] = [];
  for (const entry of pod.spec?.volumes ?? []) {
    const { name, ...sources } = entry;
    const [type = "emptyDir", source] = Object.entries(sources)[0] ?? [];
    const claim = claimOf(pod, entry);
    const binding = claim === undefined ? undefined : bindings.get(claim);
    const isDirectory = (DIRECTORY_SOURCES.has(type) && !isDevice(entry)) || !!binding?.volume?.nfs;
    const readOnly =
      (isRecord(source) && "readOnly" in source && source.readOnly === true) ||
      !!binding?.readOnly ||
      (isDirectory && isOnlyRead(pod, name));
    if (binding?.volume) uses.push({ volume: binding.volume, readOnly });
    else if (readOnly || PRIVATE_SOURCES.has(type)) continue;
    else if (claim === undefined) unfenced.push(`${name} (${type})`);
    else if (binding || started) unfenced.push(`${name} (claim ${claim})`);
  }
  return {
    ref: refTo(pod),
    owned: (ownerReferences?.length ?? 0) > 0,
    annotated: annotations?.[IGNORE_ANNOTATION] !== undefined,
    labels,
    started,
    scheduledAt: Date.parse(conditionOf(pod, "PodScheduled")?.lastTransitionTime ?? creationTimestamp ?? "") || 0,
    deadline: deletionTimestamp ? Date.parse(deletionTimestamp) : undefined,
    heldBy: deletionTimestamp && deletionGracePeriodSeconds === 0 ? (finalizers ?? []) : [],
    uses,
    unfenced,
  };
}

/** A read-only mount does not stop writes to a device, or to those below the directory. */
function isDevice({ hostPath }: PodVolume): boolean {
  return !!hostPath && (/Device$/.test(hostPath.type ?? "") || /^\/(dev(\/|$)|$)/.test(posix.normalize(hostPath.path)));
}

function isOnlyRead({ spec }: Pod, volume: string): boolean {
  return [spec?.initContainers, spec?.containers, spec?.ephemeralContainers]
    .flatMap((containers = []) => containers.flatMap(({ volumeMounts = [] }) => volumeMounts))
    .every(({ name, readOnly }) => name !== volume || readOnly === true);
}

export function nodeFacts(node: Named & Node): NodeFacts {
  return {
    ref: refTo(node),
    ready: node.status?.conditions?.every(({ type, status }) => type !== "Ready" || status === "True") ?? true,
    taints: node.spec?.taints ?? [],
    record: parseRecord(node.metadata.annotations?.[RECORD_ANNOTATION]),
    volumesInUse: node.status?.volumesInUse ?? [],
  };
}
