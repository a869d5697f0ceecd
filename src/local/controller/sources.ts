/** The claims and snapshots that new volumes are copied from, and the finalizers that keep them until then. */

import { Status } from "../../csi/status.ts";
import { unlessAbsent } from "../../kube/client.ts";
import { patchFinalizer } from "../../kube/finalizers.ts";
import { hasFinalizer, type Named } from "../../kube/model/object.ts";
import type { ObjectReference } from "../../kube/model/types.generated.ts";
import { clusterScoped, kinds, namespaced, resourceOf, type Stored } from "../../kube/resources.ts";
import { InTurn } from "../../runtime/in-turn.ts";
import { StorageError } from "../errors.ts";
import type { Context } from "./context.ts";
import { ANNOTATION, FINALIZER } from "./keys.ts";
import { volumeOf } from "./lookup.ts";
import {
  type Claim,
  isBoundTo,
  isDeleting,
  keyOf,
  modeOf,
  provisionerOf,
  sourceKindOf,
  sourceRefOf,
  wantsVolume,
} from "./objects.ts";
import type { ClaimRequest } from "./request.ts";
import type { StoredVolume } from "./volumes.ts";

type Snapshot = Named & { status?: { readyToUse?: boolean; boundVolumeSnapshotContentName?: string } };
type Content = Named & {
  spec: { driver: string; volumeSnapshotRef: ObjectReference; sourceVolumeMode?: string };
  status?: { snapshotHandle?: string };
};

const SNAPSHOTS = namespaced<Snapshot>("snapshot.storage.k8s.io/v1", "VolumeSnapshot");
const CONTENTS = clusterScoped<Content>(SNAPSHOTS.apiVersion, "VolumeSnapshotContent");

/** `clone/NAMESPACE/NAME` or `restore/NAMESPACE/NAME`. */
export function sourceKeyOf(claim: Claim): string | undefined {
  const ref = sourceRefOf(claim);
  const kind = sourceKindOf(ref);
  return kind && `${kind}/${claim.metadata.namespace}/${ref?.name}`;
}

function unfit(message: string): never {
  throw new StorageError(Status.failedPrecondition, message);
}

export class Sources {
  readonly #context: Context;
  /**
   * Work on one source is serialised, so that a finalizer that is being removed is not taken for one that protects the
   * source.
   */
  readonly #turns = new InTurn();

  constructor(context: Context) {
    this.#context = context;
  }

  /** Checks a claim's source, protects it, and gives its volume. Undefined if the claim has none. */
  async hold(claimRequest: ClaimRequest, signal: AbortSignal): Promise<StoredVolume | undefined> {
    const ref = sourceRefOf(claimRequest.claim);
    const key = sourceKeyOf(claimRequest.claim);
    if (!ref || !key) return undefined;
    return this.#turns.run([key], () =>
      sourceKindOf(ref) === "clone"
        ? this.#holdClaim(claimRequest, ref.name, signal)
        : this.#holdSnapshot(claimRequest, ref.name, signal),
    );
  }

  /** Takes the finalizer off one of this driver's sources, unless a claim still waits for its copy. */
  release(key: string, signal: AbortSignal): Promise<void> {
    const { client, claims, pvs, names, events } = this.#context;
    const [kind, namespace, name = ""] = key.split("/");
    return this.#turns.run([key], async () => {
      const waiting = claims
        .list()
        .find((claim) => wantsVolume(claim) && provisionerOf(claim) === names.driver && sourceKeyOf(claim) === key);
      if (kind === "clone") {
        const claim = claims.get(name, namespace);
        if (!claim || !hasFinalizer(claim, FINALIZER.cloneSource)) return;
        if (!pvs.get(claim.spec?.volumeName ?? "")?.spec && provisionerOf(claim) !== names.driver) return;
        if (!waiting) await this.#setFinalizer(claim, FINALIZER.cloneSource, false, signal);
        else if (isDeleting(claim)) {
          const message = `this claim stays until its clone ${waiting.metadata.name} has been made or deleted`;
          events.record(claim, { type: "Normal", reason: "WaitingForClone", message });
        }
      } else if (!waiting) {
        const snapshot = await client.get(SNAPSHOTS, { namespace, name }, { signal });
        if (!snapshot || !hasFinalizer(snapshot, FINALIZER.restoreSource)) return;
        if ((await this.#contentOf(snapshot, signal))?.spec.driver !== names.driver) return;
        await this.#setFinalizer(snapshot, FINALIZER.restoreSource, false, signal);
      }
    });
  }

  /** The snapshots that an earlier leader may have left protected. A cluster need not have the kind. */
  async heldSnapshots(signal: AbortSignal): Promise<string[]> {
    const keys: string[] = [];
    const collect = async (): Promise<void> => {
      for await (const { items } of this.#context.client.pages(SNAPSHOTS, {}, { signal })) {
        const held = items.filter((snapshot) => hasFinalizer(snapshot, FINALIZER.restoreSource));
        keys.push(...held.map((snapshot) => `restore/${keyOf(snapshot)}`));
      }
    };
    await unlessAbsent(collect());
    return keys;
  }

  async #holdClaim({ claim, fsType }: ClaimRequest, name: string, signal: AbortSignal): Promise<StoredVolume> {
    const { client, claims, pvs, names } = this.#context;
    const what = `the source claim ${name}`;
    const source = await client.get(
      kinds.PersistentVolumeClaim,
      { namespace: claim.metadata.namespace, name },
      { signal },
    );
    if (!source) unfit(`${what} does not exist`);
    if (isDeleting(source) && !hasFinalizer(source, FINALIZER.cloneSource)) unfit(`${what} is being deleted`);
    const pv = pvs.get(source.spec?.volumeName ?? "");
    if (pv && !pv.spec) unfit(`${what} is not a volume of ${names.driver}, so it cannot be cloned to one`);
    if (!pv || source.status?.phase !== "Bound" || !isBoundTo(pv, source)) unfit(`${what} is not bound yet`);
    if (modeOf(pv) !== modeOf(claim)) unfit(`${what} has the volumeMode ${modeOf(pv)}; give the clone the same`);
    const [has, wanted] = [pv.spec?.csi?.fsType, fsType];
    if (has && wanted && has !== wanted) unfit(`${what} holds ${has}, not ${wanted}; use the source's StorageClass`);
    claims.note(await this.#setFinalizer(source, FINALIZER.cloneSource, true, signal));
    return volumeOf(this.#context, pv, signal);
  }

  async #holdSnapshot({ claim }: ClaimRequest, name: string, signal: AbortSignal): Promise<StoredVolume> {
    const { client, volumes, names } = this.#context;
    const what = `the VolumeSnapshot ${name}`;
    const snapshot = await client.get(SNAPSHOTS, { namespace: claim.metadata.namespace, name }, { signal });
    if (!snapshot) unfit(`${what} does not exist`);
    if (isDeleting(snapshot) && !hasFinalizer(snapshot, FINALIZER.restoreSource)) unfit(`${what} is being deleted`);
    const content = snapshot.status?.readyToUse ? await this.#contentOf(snapshot, signal) : undefined;
    const handle = content?.status?.snapshotHandle;
    if (!content || !handle) unfit(`${what} is not ready yet`);

    const { driver, volumeSnapshotRef: owner, sourceVolumeMode = modeOf(claim) } = content.spec;
    const contentName = `VolumeSnapshotContent ${content.metadata.name}`;
    if (owner.uid !== snapshot.metadata.uid || `${owner.namespace}/${owner.name}` !== keyOf(snapshot)) {
      unfit(`${what} names ${contentName}, which belongs to another snapshot`);
    }
    if (driver !== names.driver) unfit(`${what} is of the driver ${driver}; use one of that driver's StorageClasses`);
    const mayChangeMode = /^(1|t|true)$/i.test(content.metadata.annotations?.[ANNOTATION.allowModeChange] ?? "");
    if (sourceVolumeMode !== modeOf(claim) && !mayChangeMode) {
      unfit(
        `${what} is of a ${sourceVolumeMode} volume; give the claim that volumeMode, ` +
          `or annotate ${contentName} with ${ANNOTATION.allowModeChange}=true`,
      );
    }
    await this.#setFinalizer(snapshot, FINALIZER.restoreSource, true, signal);
    const found = await volumes.findSnapshot(handle, { client, signal });
    return found ?? unfit(`${what} has the handle ${handle}, and no node has such a snapshot`);
  }

  async #contentOf({ status }: Snapshot, signal: AbortSignal): Promise<Content | undefined> {
    const name = status?.boundVolumeSnapshotContentName;
    return name ? this.#context.client.get(CONTENTS, { name }, { signal }) : undefined;
  }

  async #setFinalizer<T>(object: Stored<T>, finalizer: string, on: boolean, signal: AbortSignal): Promise<Stored<T>> {
    if (hasFinalizer(object, finalizer) === on) return object;
    return (await patchFinalizer(this.#context.client, resourceOf(object), object, finalizer, on, {
      signal,
    })) as Stored<T>;
  }
}
