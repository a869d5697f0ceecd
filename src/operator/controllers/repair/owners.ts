/** Follows PersistentVolumes, claims and StorageClasses, cut down to what the planner reads. */
import { MOVE_FROM, MOVE_TO, REPLICAS } from "../../../api/repair.ts";
import { parameterEntry } from "../../../api/rules/storage-class.ts";
import { resourceBehind } from "../../../decide/removal/workloads.ts";
import { type Owner, ownersOf, REMOTE_ACCESS } from "../../../decide/repair/facts.ts";
import { Informer } from "../../../kube/informer.ts";
import type { PersistentVolume, PersistentVolumeClaim } from "../../../kube/model/types.generated.ts";
import { kinds, type Stored } from "../../../kube/resources.ts";
import type { Context } from "../../manager/context.ts";
import { differs } from "../../manager/watch.ts";

const only = (all: Record<string, string> = {}, keys: string[]): Record<string, string> =>
  Object.fromEntries(Object.entries(all).filter(([key]) => keys.includes(key)));

function trimVolume({
  apiVersion,
  kind,
  metadata,
  spec = {},
  status,
}: Stored<PersistentVolume>): Stored<PersistentVolume> {
  const { name, uid, resourceVersion } = metadata;
  const { claimRef, csi, storageClassName, persistentVolumeReclaimPolicy } = spec;
  const { driver = "", volumeHandle = "", volumeAttributes } = csi ?? {};
  const source = { driver, volumeHandle, volumeAttributes: only(volumeAttributes, [REMOTE_ACCESS]) };
  return {
    ...{ apiVersion, kind, metadata: { name, uid, resourceVersion }, status: { phase: status?.phase } },
    spec: { claimRef, storageClassName, persistentVolumeReclaimPolicy, csi: source },
  };
}

function trimClaim({ apiVersion, kind, metadata, spec }: Stored<PersistentVolumeClaim>): Stored<PersistentVolumeClaim> {
  const { name, namespace, uid, resourceVersion } = metadata;
  const annotations = only(metadata.annotations, [REPLICAS, MOVE_FROM, MOVE_TO]);
  return {
    ...{ apiVersion, kind, metadata: { name, namespace, uid, resourceVersion, annotations } },
    spec: { volumeName: spec?.volumeName },
  };
}

/** `onRequest` gets the LINSTOR resource of a claim whose annotations have changed, or of a new one with a `nodeList`. The result is undefined until all is known. */
export function followOwners(
  { client, log, signal }: Context,
  onRequest: (resource?: string) => void,
): () => Map<string, Owner> | undefined {
  const pvs = new Informer(client, kinds.PersistentVolume, { log, trim: trimVolume });
  const claims = new Informer(client, kinds.PersistentVolumeClaim, { log, trim: trimClaim });
  const classes = new Informer(client, kinds.StorageClass, { log });
  const all = [pvs, claims, classes];
  let owners: Map<string, Owner> | undefined;
  for (const informer of all) {
    informer.onChange(() => (owners = undefined));
    void informer.run(signal);
  }
  void Promise.all(all.map(({ synced }) => synced)).then(() => onRequest());
  // Until its nodes are on record, such a volume is judged by a count that its group has only by default.
  pvs.onChange((current, previous) => {
    const storageClass = current && !previous ? classes.get(current.spec?.storageClassName ?? "") : undefined;
    if (current && storageClass && parameterEntry(storageClass, "nodeList"))
      onRequest(resourceBehind(current)?.toLowerCase());
  });
  claims.onChange((current, previous) => {
    const asked = (claim: PersistentVolumeClaim | undefined): string =>
      JSON.stringify(claim?.metadata?.annotations ?? {});
    const isNews =
      asked(current) !== asked(previous) || (asked(current) !== "{}" && differs(current, previous, ({ spec }) => spec));
    const pv = pvs.get(current?.spec?.volumeName ?? "");
    if (pv && isNews) onRequest(resourceBehind(pv)?.toLowerCase());
  });
  return () => {
    // With a claim missing from the cache, its volume would seem to ask for nothing.
    if (all.some(({ problem }) => problem)) return undefined;
    owners ??= ownersOf(pvs.list(), claims.list(), classes.list());
    return owners;
  };
}
