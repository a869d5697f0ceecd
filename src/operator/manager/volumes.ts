import { INTEGRITY_RECORD, INTEGRITY_REQUEST } from "../../api/integrity.ts";
import { REMOTE_ACCESS } from "../../decide/repair/facts.ts";
import { Informer } from "../../kube/informer.ts";
import type { PersistentVolume } from "../../kube/model/types.generated.ts";
import { kinds, type Stored } from "../../kube/resources.ts";
import { type Context, perTerm } from "./context.ts";

export const only = (all: Record<string, string> = {}, keys: string[]): Record<string, string> =>
  Object.fromEntries(Object.entries(all).filter(([key]) => keys.includes(key)));

function trim({ apiVersion, kind, metadata, spec = {}, status }: Stored<PersistentVolume>): Stored<PersistentVolume> {
  const { name, uid, resourceVersion, creationTimestamp } = metadata;
  const annotations = only(metadata.annotations, [INTEGRITY_REQUEST, INTEGRITY_RECORD]);
  const { claimRef, csi, storageClassName, persistentVolumeReclaimPolicy } = spec;
  const { driver = "", volumeHandle = "", volumeAttributes } = csi ?? {};
  const source = { driver, volumeHandle, volumeAttributes: only(volumeAttributes, [REMOTE_ACCESS]) };
  return {
    apiVersion,
    kind,
    metadata: { name, uid, resourceVersion, creationTimestamp, annotations },
    spec: { claimRef, storageClassName, persistentVolumeReclaimPolicy, csi: source },
    status: { phase: status?.phase },
  };
}

/** Cut down to what controllers read. It is not among the `Caches`, so the other controllers do not wait for it. */
export const persistentVolumes = perTerm(({ client, log, signal }: Context) => {
  const informer = new Informer(client, kinds.PersistentVolume, { log, trim });
  void informer.run(signal);
  return informer;
});
