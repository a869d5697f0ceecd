/** What a volume carries beside its data, so that its claim can be given back when only the disks are left. */
import * as z from "zod";
import { isDnsSubdomain } from "../kube/model/labels.ts";
import type { ObjectMeta, PersistentVolume, PersistentVolumeClaim } from "../kube/model/types.generated.ts";
import { propertiesSchema, selectFilterSchema } from "../linstor/model/objects.ts";
import { bytesOf } from "./logical-volume.ts";
import { REPLICAS } from "./repair.ts";
import { TEMPORARY_LABEL } from "./schedule.ts";

export const PROVISIONED_BY = "pv.kubernetes.io/provisioned-by";

/** Helm adopts no claim without the first two. Others are left out, since an annotation may hold anything. */
const CLAIM_ANNOTATIONS = ["meta.helm.sh/release-name", "meta.helm.sh/release-namespace", REPLICAS];
/** LVM has little room for metadata. */
const MAX_LABELS_LENGTH = 2_000;

const name = z.string().refine(isDnsSubdomain);
const texts = z.record(z.string(), z.string());

const linstorName = z.string().regex(/^\w[\w-]*$/);
const requirement = z.object({ key: z.string(), operator: z.string(), values: z.array(z.string()).optional() });

/** What LINSTOR's database says of a volume, and its disks do not. */
const layoutSchema = z.object({
  resource: linstorName,
  layers: z.array(z.string()),
  /** How many the resource has. The other fields are about the first. */
  volumes: z.int(),
  sizeKib: z.int().positive(),
  properties: propertiesSchema,
  volumeProperties: propertiesSchema,
  group: z.object({ name: linstorName, properties: propertiesSchema, filter: selectFilterSchema }),
  /** Those with a disk. */
  replicas: z.array(z.object({ node: z.string(), nodeId: z.int().optional() })),
});
export type Layout = z.output<typeof layoutSchema>;

export const volumeRecordSchema = z.object({
  /** The PersistentVolume. */
  name,
  handle: z.string(),
  claim: z.object({ namespace: name, name, labels: texts.optional(), annotations: texts.optional() }),
  /** Its claim was deleted, goes with a pod, or has a newer copy on another node. */
  unclaimed: z.enum(["Released", "Ephemeral", "Moved"]).optional(),
  storageClass: z.string(),
  sizeBytes: z.int().positive(),
  accessModes: z.array(z.string()),
  volumeMode: z.enum(["Filesystem", "Block"]),
  fsType: z.string().optional(),
  mountOptions: z.array(z.string()).optional(),
  reclaimPolicy: z.enum(["Delete", "Retain"]),
  /** Only such a volume is ever deleted by its driver. */
  provisioned: z.boolean(),
  // The rest is only for replicated volumes.
  attributes: texts.optional(),
  nodeAffinity: z.array(z.object({ matchExpressions: z.array(requirement).optional() })).optional(),
  layout: layoutSchema.optional(),
  /** When this copy was put on its LV, and how large that was. */
  written: z.object({ at: z.string(), deviceBytes: z.int() }).optional(),
});
export type VolumeRecord = z.output<typeof volumeRecordSchema>;

/** What a cache of claims has to keep for `recordFor`. */
export function recordedMetadata({ labels, annotations = {}, ownerReferences }: ObjectMeta): ObjectMeta {
  const kept = Object.entries(annotations).filter(([key]) => CLAIM_ANNOTATIONS.includes(key));
  const pods = ownerReferences?.filter(({ kind, controller }) => kind === "Pod" && controller) ?? [];
  return {
    ...(labels && JSON.stringify(labels).length <= MAX_LABELS_LENGTH && { labels }),
    ...(kept.length > 0 && { annotations: Object.fromEntries(kept) }),
    ...(pods.length > 0 && { ownerReferences: pods }),
  };
}

/** Undefined while the volume is being bound or deleted. The record that it has then stays. */
export function recordFor(pv: PersistentVolume, claim: PersistentVolumeClaim | undefined): VolumeRecord | undefined {
  const { claimRef, csi, ...spec } = pv.spec ?? {};
  const reclaimPolicy = spec.persistentVolumeReclaimPolicy === "Delete" ? "Delete" : "Retain";
  const isBound = pv.status?.phase === "Bound" && claim?.metadata?.uid === claimRef?.uid;
  const isKept = pv.status?.phase === "Released" && reclaimPolicy === "Retain";
  if (!csi || !claimRef?.uid || !(isBound || isKept)) return undefined;
  const { labels, annotations, ownerReferences } = recordedMetadata((isBound && claim?.metadata) || {});
  // A mover's claim holds a clone, or half a restore.
  const isOfPod = ownerReferences || labels?.[TEMPORARY_LABEL];
  return {
    name: pv.metadata?.name ?? "",
    handle: csi.volumeHandle,
    claim: { namespace: claimRef.namespace ?? "", name: claimRef.name ?? "", labels, annotations },
    unclaimed: isKept ? "Released" : isOfPod ? "Ephemeral" : undefined,
    storageClass: spec.storageClassName ?? "",
    sizeBytes: bytesOf(spec.capacity?.storage),
    accessModes: spec.accessModes ?? [],
    volumeMode: spec.volumeMode === "Block" ? "Block" : "Filesystem",
    fsType: csi.fsType || undefined,
    mountOptions: spec.mountOptions,
    reclaimPolicy,
    provisioned: pv.metadata?.annotations?.[PROVISIONED_BY] === csi.driver,
  };
}
