import { isReclaimed } from "../../api/logical-volume.ts";
import { deviceClassOf } from "../../api/storage-report.ts";
import { Status } from "../../csi/status.ts";
import { unlessAbsent } from "../../kube/client.ts";
import { patchFinalizer } from "../../kube/finalizers.ts";
import { hasFinalizer } from "../../kube/model/object.ts";
import { kinds } from "../../kube/resources.ts";
import { messageOf } from "../../runtime/errors.ts";
import { StorageError } from "../errors.ts";
import type { Context } from "./context.ts";
import { ANNOTATION, FINALIZER } from "./keys.ts";
import { cachedVolumeOf, handleOf, volumeOf } from "./lookup.ts";
import { isDeleting, keyOf, type Pv, trimPv } from "./objects.ts";
import { bindingOf, isBindingRecorded, pvActionOf } from "./pv-action.ts";
import { newRecord } from "./records.ts";
import { provisionalClaimOf, type StoredVolume } from "./volumes.ts";

/** Carries out a PersistentVolume's reclaim policy, and keeps its finalizer in step with that. */
export class Reclaimer {
  readonly #context: Context;
  /** Reclaimed volumes whose objects the cache has not seen go yet, by UID. */
  readonly #finished = new Set<string>();

  constructor(context: Context) {
    this.#context = context;
    context.pvs.onChange((now, before) => {
      if (before && now?.metadata.uid !== before.metadata.uid) this.#finished.delete(before.metadata.uid);
    });
  }

  async reconcile(seen: Pv, signal: AbortSignal): Promise<void> {
    const { client, volumes, names, events } = this.#context;
    // A write to a volume that Kubernetes is binding would make its own write fail.
    if (this.#finished.has(seen.metadata.uid) || seen.status?.phase === "Pending") return;
    const volume = cachedVolumeOf(this.#context, seen);
    const pv = await this.#recordBinding(seen, volume, signal);
    const action = pvActionOf(pv, names.driver);
    // Mark the volume as in use before the finalizer can be removed. After that, nothing else shows that it ever was.
    if (volume && provisionalClaimOf(volume))
      await volumes.settle(volume, { client, signal }, newRecord(this.#context, pv, volume));

    if (action === "reclaim") return this.#reclaim(pv, signal);
    const isWanted = pv.spec?.persistentVolumeReclaimPolicy !== "Delete" || pv.status?.phase !== "Released";
    if (volume && isReclaimed(volume) && isWanted) await this.#withdraw(pv, volume, signal);
    if (action === "protect" || action === "unprotect") await this.#setFinalizer(pv, action === "protect", signal);
    if (action === "static") {
      const message = `the data stays, because ${names.driver} did not provision this volume; to have it destroyed, annotate it with ${ANNOTATION.provisionedBy}=${names.driver}`;
      events.record(pv, { type: "Warning", reason: "VolumeFailedDelete", message });
    }
    if (action === "restored") {
      const message =
        "the data stays, because this object was never seen bound to the claim in spec.claimRef.uid, as when it is restored; " +
        "to use the data, remove that field; to destroy it, delete this object and run zea volumes reclaim";
      events.record(pv, { type: "Warning", reason: "VolumeFailedDelete", message });
    }
  }

  /**
   * Records on the PersistentVolume that it was really bound to its claim. Without that record it is never reclaimed.
   */
  async #recordBinding(pv: Pv, volume: StoredVolume | undefined, signal: AbortSignal): Promise<Pv> {
    const { client, claims, pvs, names } = this.#context;
    const { name = "", namespace, uid } = pv.spec?.claimRef ?? {};
    if (!uid || isBindingRecorded(pv)) return pv;
    const claim = async () =>
      claims.get(name, namespace)?.metadata.uid === uid
        ? claims.get(name, namespace)
        : client.get(kinds.PersistentVolumeClaim, { name, namespace }, { signal });
    const counts =
      // It has only just been made for that claim, or an earlier controller has already accepted its release.
      (volume && (provisionalClaimOf(volume)?.uid === uid || isReclaimed(volume))) ||
      // With another policy, the data is destroyed only if somebody edits the policy later.
      pv.spec?.persistentVolumeReclaimPolicy !== "Delete" ||
      // The phase lags behind a claimRef that has been overwritten.
      (pv.status?.phase === "Bound" && (await claim())?.metadata.uid === uid);
    if (!counts) return pv;
    const metadata = { uid: pv.metadata.uid, annotations: { [ANNOTATION.binding]: bindingOf(pv) } };
    const now = await client.patch(kinds.PersistentVolume, pv.metadata, "merge", { metadata }, { signal });
    pvs.note(now);
    return trimPv(now, names.driver);
  }

  async #reclaim(pv: Pv, signal: AbortSignal): Promise<void> {
    const { client, volumes, pvs, names, events, metrics, log } = this.#context;
    const { name, uid } = pv.metadata;
    const stillDue = (): boolean => {
      const now = pvs.get(name);
      return now?.metadata.uid === uid && pvActionOf(now, names.driver) === "reclaim";
    };
    try {
      if (pvs.problem) throw new StorageError(Status.unavailable, `cannot follow PersistentVolumes: ${pvs.problem}`);
      const user = await this.#userOf(pv, signal);
      if (user) {
        const marked = cachedVolumeOf(this.#context, pv);
        if (marked && isReclaimed(marked)) await this.#withdraw(pv, marked, signal);
        throw new StorageError(Status.failedPrecondition, `the data stays while ${user}`);
      }
      const volume = await volumeOf(this.#context, pv, signal);
      await this.#recordClass(pv, volume, signal);
      if (!stillDue()) return;
      await metrics.timed("delete", () => volumes.reclaim(volume, { client, signal }));
    } catch (error) {
      if (!stillDue()) return;
      events.record(pv, { type: "Warning", reason: "VolumeFailedDelete", message: messageOf(error) });
      throw error;
    }
    if (!isDeleting(pv)) await client.delete(kinds.PersistentVolume, { name }, { uid });
    if (hasFinalizer(pv, FINALIZER.volume)) await this.#setFinalizer(pv, false);
    if (pvs.get(name)?.metadata.uid === uid) this.#finished.add(uid);
    log.info({ volume: name }, "reclaimed");
  }

  /** What still needs the data of a released PersistentVolume, with the remedy. */
  async #userOf(pv: Pv, signal: AbortSignal): Promise<string | undefined> {
    const { client, claims, pvs, names } = this.#context;
    const twin = pvs.indexed(handleOf(pv)).find((other) => pvActionOf(other, names.driver) !== "reclaim");
    if (twin) {
      return `PersistentVolume ${twin.metadata.name} has the same volumeHandle; to keep it for good, set this one's reclaim policy to Retain`;
    }
    // The phase lags behind a new claimRef. And a restored claim has a new UID, so its restored volume looks released.
    const { name = "", namespace, uid } = pv.spec?.claimRef ?? {};
    const claim =
      claims.get(name, namespace) && (await client.get(kinds.PersistentVolumeClaim, { name, namespace }, { signal }));
    if (!claim) return undefined;
    const { volumeName } = claim.spec ?? {};
    const asks = volumeName ? volumeName === pv.metadata.name : claim.metadata.uid === uid;
    return asks
      ? `claim ${keyOf(claim)} asks for this volume; remove spec.claimRef.uid here to bind them, or delete the claim`
      : undefined;
  }

  /** For volumes that TopoLVM made, and those whose class was renamed. */
  async #recordClass({ metadata }: Pv, volume: StoredVolume, signal: AbortSignal): Promise<void> {
    const { client, pvs } = this.#context;
    const { name, uid, annotations } = metadata;
    const deviceClass = deviceClassOf(volume);
    if (!deviceClass || annotations?.[ANNOTATION.deviceClass] === deviceClass) return;
    const patch = { metadata: { uid, annotations: { [ANNOTATION.deviceClass]: deviceClass } } };
    pvs.note(await client.patch(kinds.PersistentVolume, { name }, "merge", patch, { signal }));
  }

  /** Cancels a pending removal, because the policy has changed or the volume has a new claim. */
  async #withdraw(pv: Pv, volume: StoredVolume, signal: AbortSignal): Promise<void> {
    const { client, volumes, events } = this.#context;
    await volumes.withdraw(volume, { client, signal });
    const message = `the removal is called off; the data stays unless node ${volume.spec.nodeName} had already begun`;
    events.record(pv, { type: "Warning", reason: "VolumeDeleteWithdrawn", message });
  }

  /** A strategic patch leaves the other finalizers alone, so it cannot conflict with Kubernetes removing its own. */
  async #setFinalizer(pv: Pv, on: boolean, signal?: AbortSignal): Promise<void> {
    const { client, pvs } = this.#context;
    const now = await unlessAbsent(
      patchFinalizer(client, kinds.PersistentVolume, pv, FINALIZER.volume, on, { unchanged: "uid", signal }),
    );
    // If the patch removed the last finalizer, the response is an object that no longer exists. Do not cache it.
    if (now && !isDeleting(now)) pvs.note(now);
  }
}
