import { SUMMARY_ANNOTATION } from "../../api/claim-summary.ts";
import { INTEGRITY_RECORD, INTEGRITY_REQUEST } from "../../api/integrity.ts";
import { MOVE_FROM, MOVE_TO } from "../../api/local-move.ts";
import { REPLICAS } from "../../api/repair.ts";
import { PROVISIONED_BY, recordedMetadata } from "../../api/volume-record.ts";
import { stateWith } from "../../cluster/partial-state.ts";
import type { ClusterState } from "../../cluster/state.ts";
import { Informer, type InformerOptions } from "../../kube/informer.ts";
import type { PersistentVolume, PersistentVolumeClaim } from "../../kube/model/types.generated.ts";
import { kinds, type Resource, type Stored } from "../../kube/resources.ts";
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
      ...{ capacity, claimRef, storageClassName, persistentVolumeReclaimPolicy, csi: { driver, volumeHandle } },
      ...(driver === CSI_DRIVER && {
        ...{ accessModes, mountOptions, nodeAffinity, volumeMode },
        csi: { driver, volumeHandle, volumeAttributes, fsType },
      }),
    },
    status: { phase: status?.phase },
  };
}

export const REPAIR_REQUESTS = [REPLICAS, MOVE_FROM, MOVE_TO];

function trimClaim({ apiVersion, kind, metadata, spec }: Stored<PersistentVolumeClaim>): Stored<PersistentVolumeClaim> {
  const { name, namespace, uid, resourceVersion } = metadata;
  const recorded = recordedMetadata(metadata);
  const annotations = {
    ...recorded.annotations,
    ...only(metadata.annotations, [...REPAIR_REQUESTS, SUMMARY_ANNOTATION]),
  };
  return {
    ...{ apiVersion, kind, metadata: { ...recorded, name, namespace, uid, resourceVersion, annotations } },
    spec: { volumeName: spec?.volumeName },
  };
}

/** Cut down to what controllers read. These are not among the `Caches`, so the other controllers do not wait for them. */
const followed = <T>(resource: Resource<T>, options: Pick<InformerOptions<T>, "trim"> = {}) =>
  perTerm(({ client, log, signal }: Context) => {
    const informer = new Informer(client, resource, { log, ...options });
    void informer.run(signal);
    return informer;
  });

export const persistentVolumes = followed(kinds.PersistentVolume, { trim });
export const volumeClaims = followed(kinds.PersistentVolumeClaim, { trim: trimClaim });
export const storageClasses = followed(kinds.StorageClass);

const allOf = (context: Context) =>
  [persistentVolumes(context), volumeClaims(context), storageClasses(context)] as const;

export const volumesSynced = (context: Context): Promise<unknown> =>
  Promise.all(allOf(context).map(({ synced }) => synced));

/** Kubernetes's side of the volumes, as the commands would read it. Undefined while a cache does not follow the server. */
export function volumeState(context: Context): ClusterState | undefined {
  const { caches, options } = context;
  const [pvs, claims, classes] = allOf(context);
  if (pvs.problem || claims.problem || classes.problem) return undefined;
  const cluster = caches.cluster();
  return stateWith(options.namespace, {
    clusters: cluster ? [cluster] : [],
    satellites: caches.satellites.list(),
    nodes: caches.nodes.list(),
    pvs: pvs.list(),
    claims: claims.list(),
    storageClasses: classes.list(),
  });
}
