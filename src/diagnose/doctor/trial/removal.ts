/** Removes what a trial or a whole run has created. The driver deletes each volume, so its data goes with it. */

import { SNAPSHOT_CONTENTS, SNAPSHOTS, type SnapshotContent, type VolumeSnapshot } from "../../../cluster/kinds.ts";
import { provisionedFor } from "../../../decide/volumes/local.ts";
import { type KubeClient, unlessAbsent } from "../../../kube/client.ts";
import type { Named } from "../../../kube/model/object.ts";
import { kinds, type Resource, resourceOf } from "../../../kube/resources.ts";
import { messageOf } from "../../../runtime/errors.ts";
import type { Claim, PersistentVolume, Pod } from "../../why/facts.ts";
import { belongsTo, type Owner, RESTORED, SELECTOR, takenFor } from "./objects.ts";
import { poll, withTimeout } from "./wait.ts";

/** How long a volume that is being made may take to appear, so that it is removed too. */
const PATIENCE_MS = 20_000;

export type TrialObjects = {
  pods: Pod[];
  claims: Claim[];
  snapshots: VolumeSnapshot[];
  volumes: PersistentVolume[];
  contents: SnapshotContent[];
};
/** Without `patch`, a deletion. */
export type CleanupRequest = { object: Named; patch?: { metadata?: object; spec?: object } };

export const everything = (found: TrialObjects): Named[] => Object.values(found).flat();

export function ownedBy(owner: Owner, { pods, claims, snapshots, volumes, contents }: TrialObjects): TrialObjects {
  const isOwn = ({ metadata }: Named): boolean => belongsTo(owner, metadata);
  return {
    pods: pods.filter(isOwn),
    claims: claims.filter(isOwn),
    snapshots: snapshots.filter(isOwn),
    volumes: volumes.filter((one) => belongsTo(owner, provisionedFor(one))),
    contents: contents.filter((one) => belongsTo(owner, takenFor(one))),
  };
}

/** A claim that was bound to a volume not made for it stays, since deleting it could destroy that volume. */
export function isBoundElsewhere({ metadata, spec }: Claim): boolean {
  return Boolean(spec?.volumeName && !spec.volumeName.endsWith(metadata.uid ?? "?"));
}

/** Sets the reclaim policy Delete, so that the volume is deleted with its claim. */
export function setDeletePolicy(volume: PersistentVolume): CleanupRequest[] {
  const goes = volume.spec?.persistentVolumeReclaimPolicy === "Delete";
  return goes ? [] : [{ object: volume, patch: { spec: { persistentVolumeReclaimPolicy: "Delete" } } }];
}

/** The next requests. Dependents are deleted first: pods, restored volumes, snapshots, then the other volumes. */
export function nextRequests(owner: Owner, found: TrialObjects, patient: boolean): CleanupRequest[] {
  const { pods, claims, snapshots, volumes, contents } = ownedBy(owner, found);
  const remove = (objects: Named[]): CleanupRequest[] =>
    objects.filter(({ metadata }) => !metadata.deletionTimestamp).map((object) => ({ object }));
  const retained = contents.filter(({ spec }) => spec.deletionPolicy !== "Delete");
  const policies = [
    ...volumes.flatMap(setDeletePolicy),
    ...retained.map((object) => ({ object, patch: { spec: { deletionPolicy: "Delete" } } })),
  ];
  if (policies.length > 0) return policies;
  if (pods.length > 0) return remove(pods);

  const isBeingMade = ({ metadata, spec }: Claim): boolean =>
    !spec?.volumeName && Boolean(metadata.annotations?.["volume.kubernetes.io/storage-provisioner"]);
  if (patient && claims.some(isBeingMade)) return [];
  const free = claims.filter((claim) => !isBoundElsewhere(claim));
  const isCopy = (name = ""): boolean => name.endsWith(`-${RESTORED}`);
  const copies = free.filter(({ metadata }) => isCopy(metadata.name));
  if (copies.length > 0 || volumes.some(({ spec }) => isCopy(spec?.claimRef?.name))) return remove(copies);
  if (snapshots.length > 0) return remove(snapshots);
  if (contents.length === 0) return remove(free);

  // These outlived their VolumeSnapshot. The snapshotter lets one go only with the annotation.
  const consent = "snapshot.storage.kubernetes.io/volumesnapshot-being-deleted";
  return contents.flatMap((object) =>
    object.metadata.annotations?.[consent]
      ? remove([object])
      : [{ object, patch: { metadata: { annotations: { [consent]: "yes" } } } }],
  );
}

/** Uses a precondition, so an object that has changed since it was read gives a conflict. */
export async function send(client: KubeClient, { object, patch }: CleanupRequest, signal: AbortSignal): Promise<void> {
  const { name, namespace, uid, resourceVersion } = object.metadata;
  const [resource, target] = [resourceOf(object), { name, namespace }];
  if (!patch) return void (await client.delete(resource, target, { uid, resourceVersion, signal }));
  const body = { ...patch, metadata: { ...patch.metadata, resourceVersion } };
  await unlessAbsent(client.patch(resource, target, "merge", body, { signal }));
}

/** The labelled objects of one namespace, or of all. */
export async function listLabelled(
  client: KubeClient,
  namespace: string | undefined,
  withSnapshots: boolean,
  signal: AbortSignal,
): Promise<TrialObjects> {
  const list = <T>(resource: Resource<T>) => client.list(resource, { namespace, labelSelector: SELECTOR }, { signal });
  const [pods, claims, snapshots] = await Promise.all([
    list(kinds.Pod),
    list(kinds.PersistentVolumeClaim),
    withSnapshots ? list(SNAPSHOTS) : [],
  ]);
  return { pods, claims, snapshots, volumes: [], contents: [] };
}

export type Removal = { client: KubeClient; withSnapshots: boolean; timeoutMs: number; signal?: AbortSignal };
export type Leftovers = { left: Named[]; error?: string | undefined };

/** Undefined once everything is gone. `known` lists objects from earlier reads, whose volumes may outlive their claims. */
export async function removeAll(owner: Owner, known: Named[], removal: Removal): Promise<Leftovers | undefined> {
  const { client, withSnapshots, timeoutMs } = removal;
  const signal = withTimeout(timeoutMs, removal.signal);
  const patientUntil = performance.now() + Math.min(PATIENCE_MS, timeoutMs / 2);
  // By name, because a cluster can have too many volumes to list them all at each look.
  const [volumeNames, contentNames] = [new Set<string>(), new Set<string>()];
  function follow(object: Named): void {
    const { name, uid } = object.metadata;
    if (object.kind === "PersistentVolumeClaim") volumeNames.add((object as Claim).spec?.volumeName || `pvc-${uid}`);
    if (object.kind === "PersistentVolume") volumeNames.add(name);
    if (object.kind === SNAPSHOTS.kind) contentNames.add(`snapcontent-${uid}`);
    if (object.kind === SNAPSHOT_CONTENTS.kind) contentNames.add(name);
  }
  const getAll = async <T>(resource: Resource<T>, names: Set<string>) =>
    (await Promise.all([...names].map((name) => client.get(resource, { name }, { signal })))).flatMap((one) =>
      one ? [one] : [],
    );

  const remains: Leftovers = { left: known };
  async function round(): Promise<boolean> {
    const labelled = ownedBy(owner, await listLabelled(client, owner.namespace, withSnapshots, signal));
    for (const object of [...known, ...everything(labelled)]) follow(object);
    const [volumes, contents] = await Promise.all([
      getAll(kinds.PersistentVolume, volumeNames),
      getAll(SNAPSHOT_CONTENTS, contentNames),
    ]);
    const found = ownedBy(owner, { ...labelled, volumes, contents });
    remains.left = everything(found);
    for (const request of nextRequests(owner, found, performance.now() < patientUntil))
      await send(client, request, signal);
    return remains.left.length === found.claims.filter(isBoundElsewhere).length;
  }
  try {
    await poll(round, signal, (error) => Object.assign(remains, { error }));
    if (remains.left.length === 0) return undefined;
    return { ...remains, error: "it is bound to a volume that was not made for it, which deleting it could destroy" };
  } catch (error) {
    return signal.aborted ? remains : { ...remains, error: messageOf(error) };
  }
}
