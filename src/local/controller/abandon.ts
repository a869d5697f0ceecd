import { homeOf } from "../../api/local-names.ts";
import { unlessAbsent } from "../../kube/client.ts";
import { patchFinalizer } from "../../kube/finalizers.ts";
import { kinds } from "../../kube/resources.ts";
import type { Context } from "./context.ts";
import { ANNOTATION, FINALIZER } from "./keys.ts";
import type { Pv } from "./objects.ts";
import { pvActionOf } from "./pv-action.ts";

/** The first step of node clean-up: deletes the claims on a deleted node, without causing their data to be removed. */
export async function abandonClaims(context: Context, node: string, signal: AbortSignal): Promise<void> {
  const { client, pvs, names, log } = context;
  for (const pv of pvs.list().filter((one) => homeOf(one) === node)) {
    const { namespace, name, uid } = pv.spec?.claimRef ?? {};
    if (!namespace || !name || !uid) continue;
    if (wouldBeReclaimed(pv, names.driver)) await deleteKeepingData(context, pv, signal);
    if (await client.delete(kinds.PersistentVolumeClaim, { namespace, name }, { uid, signal })) {
      log.info({ node, namespace, claim: name }, "deleted a claim of a deleted node, because node clean-up is on");
    }
  }
}

/** False for a PersistentVolume that is already being reclaimed: its owner asked for that. */
function wouldBeReclaimed(pv: Pv, driver: string): boolean {
  const isOurs = pv.metadata.annotations?.[ANNOTATION.provisionedBy] === driver;
  return isOurs && pv.spec?.persistentVolumeReclaimPolicy === "Delete" && pvActionOf(pv, driver) !== "reclaim";
}

/**
 * Deletes the PersistentVolume and removes its finalizer, so that it disappears with its claim and is never reclaimed.
 * Otherwise a Node that registered again before the claim was gone would be told to remove the data.
 */
async function deleteKeepingData({ client }: Context, pv: Pv, signal: AbortSignal): Promise<void> {
  const { name, uid } = pv.metadata;
  if (!(await client.delete(kinds.PersistentVolume, { name }, { uid, signal }))) return;
  await unlessAbsent(
    patchFinalizer(client, kinds.PersistentVolume, pv, FINALIZER.volume, false, { unchanged: "uid", signal }),
  );
}
