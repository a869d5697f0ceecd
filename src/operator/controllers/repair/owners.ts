/** Follows PersistentVolumes, claims and StorageClasses, cut down to what the planner reads. */
import { parameterEntry } from "../../../api/rules/storage-class.ts";
import { resourceBehind } from "../../../decide/removal/workloads.ts";
import { type Owner, ownersOf } from "../../../decide/repair/facts.ts";
import type { PersistentVolumeClaim } from "../../../kube/model/types.generated.ts";
import type { Context } from "../../manager/context.ts";
import {
  only,
  persistentVolumes,
  REPAIR_REQUESTS,
  storageClasses,
  volumeClaims,
  volumesSynced,
} from "../../manager/volumes.ts";
import { differs } from "../../manager/watch.ts";

/** `onRequest` gets the LINSTOR resource of a claim whose annotations have changed, or of a new one with a `nodeList`. The result is undefined until all is known. */
export function followOwners(
  context: Context,
  onRequest: (resource?: string) => void,
): () => Map<string, Owner> | undefined {
  const pvs = persistentVolumes(context);
  const claims = volumeClaims(context);
  const classes = storageClasses(context);
  const all = [pvs, claims, classes];
  let owners: Map<string, Owner> | undefined;
  for (const informer of all) informer.onChange(() => (owners = undefined));
  void volumesSynced(context).then(() => onRequest());
  // Until its nodes are on record, such a volume is judged by a count that its group has only by default.
  pvs.onChange((current, previous) => {
    const storageClass = current && !previous ? classes.get(current.spec?.storageClassName ?? "") : undefined;
    if (current && storageClass && parameterEntry(storageClass, "nodeList"))
      onRequest(resourceBehind(current)?.toLowerCase());
  });
  claims.onChange((current, previous) => {
    const asked = (claim: PersistentVolumeClaim | undefined): string =>
      JSON.stringify(only(claim?.metadata?.annotations, REPAIR_REQUESTS));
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
