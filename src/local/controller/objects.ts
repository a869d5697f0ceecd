/** Helpers for claims and PersistentVolumes, and the trimming that keeps their caches small. */
import { SUMMARY_ANNOTATION } from "../../api/claim-summary.ts";
import { MOVE_FROM, MOVE_TO, MOVING } from "../../api/local-move.ts";
import { bytesOf } from "../../api/logical-volume.ts";
import { recordedMetadata } from "../../api/volume-record.ts";
import { isTrue } from "../../kube/model/conditions.ts";
import { hasFinalizer, type Named } from "../../kube/model/object.ts";
import type {
  PersistentVolume,
  PersistentVolumeClaim,
  TypedObjectReference,
} from "../../kube/model/types.generated.ts";
import type { Stored } from "../../kube/resources.ts";
import { ANNOTATION, FINALIZER, OBSOLETE_FINALIZERS } from "./keys.ts";

export type Claim = Stored<PersistentVolumeClaim>;
export type Pv = Stored<PersistentVolume>;

export const requestOf = (claim: Claim): number => bytesOf(claim.spec?.resources?.requests?.storage);
export const keyOf = ({ metadata }: Named): string => `${metadata.namespace}/${metadata.name}`;
export const isDeleting = ({ metadata }: Named): boolean => metadata.deletionTimestamp !== undefined;
export const modeOf = (object: Claim | Pv): string => object.spec?.volumeMode ?? "Filesystem";
export const volumeNameFor = (claimUid: string): string => `pvc-${claimUid}`;
export const selectedNodeOf = (claim: Claim): string | undefined =>
  claim.metadata.annotations?.[ANNOTATION.selectedNode] || undefined;

export function classNameOf({ metadata, spec }: Claim): string {
  return metadata.annotations?.[ANNOTATION.betaClass] ?? spec?.storageClassName ?? "";
}

/** Kubernetes names the provisioner once it has found no existing volume for the claim. */
export function provisionerOf({ metadata: { annotations } }: Claim): string | undefined {
  return annotations?.[ANNOTATION.provisioner] ?? annotations?.[ANNOTATION.betaProvisioner];
}

export function wantsVolume(claim: Claim): boolean {
  return claim.spec !== undefined && !claim.spec.volumeName && !isDeleting(claim);
}

export function wantsGrowth(claim: Claim): boolean {
  return claim.status?.phase === "Bound" && requestOf(claim) > bytesOf(claim.status.capacity?.storage);
}

export function isBoundTo(pv: Pv, claim: Claim): boolean {
  return pv.spec?.claimRef?.uid === claim.metadata.uid && claim.spec?.volumeName === pv.metadata.name;
}

/** What a claim is to be filled from. */
export function sourceRefOf({ spec }: Claim): TypedObjectReference | undefined {
  return spec?.dataSourceRef ?? spec?.dataSource;
}

/** Undefined for any other kind, which a volume populator handles. */
export function sourceKindOf(ref: TypedObjectReference | undefined): "clone" | "restore" | undefined {
  if (ref?.kind === "PersistentVolumeClaim" && !ref.apiGroup) return "clone";
  return ref?.kind === "VolumeSnapshot" && ref.apiGroup === "snapshot.storage.k8s.io" ? "restore" : undefined;
}

function stub<T>({ apiVersion, kind, metadata }: Stored<T>): Stored<T> {
  const { name, namespace, uid, resourceVersion, deletionTimestamp } = metadata;
  return { apiVersion, kind, metadata: { name, namespace, uid, resourceVersion, deletionTimestamp } } as Stored<T>;
}

function slimMetadata(object: Stored<Named>, keys: string[]): Stored<Named>["metadata"] {
  const { annotations = {}, finalizers } = object.metadata;
  const kept = Object.fromEntries(Object.entries(annotations).filter(([key]) => keys.includes(key)));
  return { ...stub(object).metadata, annotations: kept, finalizers };
}

const KNOWN_ANNOTATIONS = [...Object.values(ANNOTATION), MOVE_FROM, MOVE_TO];
const CLAIM_FINALIZERS = [FINALIZER.cloneSource, ...OBSOLETE_FINALIZERS];

/** Nearly all claims are bound and at their size. Whatever their driver, only their names, summaries and what a record needs are kept. */
export function trimClaim(claim: Claim): Claim {
  const moves = claim.metadata.annotations?.[MOVE_FROM] !== undefined || isTrue(claim, MOVING);
  const busy =
    moves || wantsVolume(claim) || wantsGrowth(claim) || CLAIM_FINALIZERS.some((name) => hasFinalizer(claim, name));
  const slim = busy ? { ...claim, metadata: slimMetadata(claim, KNOWN_ANNOTATIONS) } : stub(claim);
  const recorded = recordedMetadata(claim.metadata);
  const summary = claim.metadata.annotations?.[SUMMARY_ANNOTATION];
  const kept = summary ? { ...recorded.annotations, [SUMMARY_ANNOTATION]: summary } : recorded.annotations;
  const annotations = kept && { ...slim.metadata.annotations, ...kept };
  return { ...slim, metadata: { ...recorded, ...slim.metadata, ...(annotations && { annotations }) } };
}

/** Other drivers' volumes lose their `spec`, which is how the rest of the controller tells them apart. */
export function trimPv(pv: Pv, driver: string): Pv {
  if (pv.spec?.csi?.driver !== driver) return stub(pv);
  const { capacity, claimRef, csi, nodeAffinity, persistentVolumeReclaimPolicy, volumeMode } = pv.spec;
  const { accessModes, mountOptions, storageClassName } = pv.spec;
  return {
    ...stub(pv),
    metadata: slimMetadata(pv, [
      ANNOTATION.provisionedBy,
      ANNOTATION.preResizeCapacity,
      ANNOTATION.deviceClass,
      ANNOTATION.binding,
    ]),
    spec: {
      ...{ accessModes, mountOptions, storageClassName },
      capacity,
      claimRef: claimRef && { namespace: claimRef.namespace, name: claimRef.name, uid: claimRef.uid },
      csi: { driver, volumeHandle: csi.volumeHandle, fsType: csi.fsType },
      nodeAffinity,
      persistentVolumeReclaimPolicy,
      volumeMode,
    },
    status: { phase: pv.status?.phase },
  };
}
