import { INTEGRITY_RECORD, INTEGRITY_REQUEST } from "../../api/integrity.ts";
import { MOVE_FROM, MOVE_TO, REPLICAS } from "../../api/repair.ts";
import { PROVISIONED_BY, recordedMetadata } from "../../api/volume-record.ts";
import { Informer } from "../../kube/informer.ts";
import type { PersistentVolume, PersistentVolumeClaim } from "../../kube/model/types.generated.ts";
import { kinds, type Stored } from "../../kube/resources.ts";
import { CSI_DRIVER } from "../../render/names.ts";
import { type Context, perTerm } from "./context.ts";

export const only = (all: Record<string, string> = {}, keys: string[]): Record<string, string> =>
  Object.fromEntries(Object.entries(all).filter(([key]) => keys.includes(key)));

function trim({ apiVersion, kind, metadata, spec = {}, status }: Stored<PersistentVolume>): Stored<PersistentVolume> {
  const { name, uid, resourceVersion, creationTimestamp } = metadata;
  const annotations = only(metadata.annotations, [INTEGRITY_REQUEST, INTEGRITY_RECORD, PROVISIONED_BY]);
  const { claimRef, csi, storageClassName, persistentVolumeReclaimPolicy } = spec;
  const { accessModes, capacity, mountOptions, nodeAffinity, volumeMode } = spec;
  const { driver = "", volumeHandle = "", volumeAttributes, fsType } = csi ?? {};
  return {
    apiVersion,
    kind,
    metadata: { name, uid, resourceVersion, creationTimestamp, annotations },
    spec: {
      ...{ claimRef, storageClassName, persistentVolumeReclaimPolicy, csi: { driver, volumeHandle } },
      ...(driver === CSI_DRIVER && {
        ...{ accessModes, capacity, mountOptions, nodeAffinity, volumeMode },
        csi: { driver, volumeHandle, volumeAttributes, fsType },
      }),
    },
    status: { phase: status?.phase },
  };
}

/** Cut down to what controllers read. It is not among the `Caches`, so the other controllers do not wait for it. */
export const persistentVolumes = perTerm(({ client, log, signal }: Context) => {
  const informer = new Informer(client, kinds.PersistentVolume, { log, trim });
  void informer.run(signal);
  return informer;
});

export const REPAIR_REQUESTS = [REPLICAS, MOVE_FROM, MOVE_TO];

function trimClaim({ apiVersion, kind, metadata, spec }: Stored<PersistentVolumeClaim>): Stored<PersistentVolumeClaim> {
  const { name, namespace, uid, resourceVersion } = metadata;
  const recorded = recordedMetadata(metadata);
  const annotations = { ...recorded.annotations, ...only(metadata.annotations, REPAIR_REQUESTS) };
  return {
    ...{ apiVersion, kind, metadata: { ...recorded, name, namespace, uid, resourceVersion, annotations } },
    spec: { volumeName: spec?.volumeName },
  };
}

/** The same for claims. */
export const persistentVolumeClaims = perTerm(({ client, log, signal }: Context) => {
  const informer = new Informer(client, kinds.PersistentVolumeClaim, { log, trim: trimClaim });
  void informer.run(signal);
  return informer;
});
