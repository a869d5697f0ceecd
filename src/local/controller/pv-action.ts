import { hasFinalizer } from "../../kube/model/object.ts";
import { ANNOTATION, FINALIZER } from "./keys.ts";
import { isDeleting, type Pv } from "./objects.ts";

/**
 * What a PersistentVolume of this driver needs:
 * - `reclaim`: its data and then the object go.
 * - `protect`: the finalizer, so that deleting the object before its claim leaks nothing.
 * - `unprotect`: the finalizer off, since the data is to outlive the object.
 * - `static`: nothing, though its policy and phase look as if it should be reclaimed.
 * - `restored`: the same, because it was never seen with the claim that it names.
 */
export type PvAction = "reclaim" | "protect" | "unprotect" | "static" | "restored" | "none";

export const bindingOf = ({ metadata, spec }: Pv): string => `v1/${metadata.uid}/${spec?.claimRef?.uid}`;
export const isBindingRecorded = (pv: Pv): boolean => pv.metadata.annotations?.[ANNOTATION.binding] === bindingOf(pv);

export function pvActionOf(pv: Pv, driver: string): PvAction {
  const held = hasFinalizer(pv, FINALIZER.volume);
  const provisionedBy = pv.metadata.annotations?.[ANNOTATION.provisionedBy];
  const deletes = pv.spec?.persistentVolumeReclaimPolicy === "Delete";
  // The phase lags behind an edit that frees the volume or reserves it for another claim.
  const claimed = Boolean(pv.spec?.claimRef?.uid);
  const released = claimed && pv.status?.phase === "Released";

  if (provisionedBy !== undefined && provisionedBy !== driver) return "none";
  if (!deletes || provisionedBy === undefined) return held ? "unprotect" : deletes && released ? "static" : "none";
  // Somebody removed the finalizer from a PersistentVolume that is being deleted, which means: keep the data.
  if (isDeleting(pv) && !held) return "none";
  if (released) return isBindingRecorded(pv) ? "reclaim" : held ? "unprotect" : "restored";
  if (isDeleting(pv)) return claimed ? "none" : "unprotect";
  return !held && pv.status?.phase === "Bound" ? "protect" : "none";
}
