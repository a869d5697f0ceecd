// From the objects as they were saved to the objects that a restore creates.
import { SUMMARY_ANNOTATION } from "../api/claim-summary.ts";
import { clusterKind } from "../api/cluster.ts";
import { configurationKind } from "../api/configuration.ts";
import { connectionKind } from "../api/connection.ts";
import { type LogicalVolume, VOLUME_ANNOTATION, volumeIdOf } from "../api/logical-volume.ts";
import { satelliteKind } from "../api/satellite.ts";
import { RUN_REQUEST } from "../api/schedule.ts";
import { targetKind } from "../api/volume-backups.ts";
import { CONFIRMATION_PREFIX } from "../decide/removal/intent.ts";
import type { KubeObject } from "../kube/model/object.ts";
import type { PersistentVolume, PersistentVolumeClaim } from "../kube/model/types.generated.ts";
import { some } from "../runtime/model/words.ts";
import { RESTORED_FROM, VERSION, withNewSecrets } from "./database.ts";
import type { Backup } from "./format.ts";
import { type Content, type Definition, isRow, isTable, labelOf, ofKind, PROTECTION, placeOf } from "./kinds.ts";

/** On a restored volume or snapshot content until it is bound: the policy that it is to have again. */
export const POLICY = "zea.piraeus.io/policy-once-bound";

export type ObjectsToRestore = {
  /** What has to be there before anything reads the database. */
  first: KubeObject[];
  tables: Definition[];
  rows: KubeObject[];
  /** In the order of creation. The LinstorCluster is last, since it starts the controller. */
  rest: KubeObject[];
  notes: string[];
};

/** With `bind-completed`, a claim whose volume does not name its UID yet would be declared lost. */
const STALE_ANNOTATIONS = [
  "pv.kubernetes.io/bind-completed",
  "pv.kubernetes.io/bound-by-controller",
  "snapshot.storage.kubernetes.io/volumesnapshot-being-",
  // Consent to lose data applied to the cluster as it was then, so it is not restored.
  `${CONFIRMATION_PREFIX}/`,
  VOLUME_ANNOTATION.reclaim,
  VOLUME_ANNOTATION.reclaimOnce,
  VOLUME_ANNOTATION.provisionalFor,
  SUMMARY_ANNOTATION,
  POLICY,
];

/**
 * No owner is kept: its UID is gone, so the garbage collector would delete the object at once. No finalizer is kept:
 * each controller adds its own again, and one that no longer runs would never remove it.
 */
function withoutServerState<T extends KubeObject>(saved: T, added: Record<string, string> = {}): T {
  const { metadata, status: _, ...content } = saved;
  const { name, namespace, labels } = metadata;
  // Without the status that has answered it, a request for a run would count again.
  const kept = Object.entries(metadata.annotations ?? {}).filter(
    ([key]) => key !== RUN_REQUEST && !STALE_ANNOTATIONS.some((stale) => key.startsWith(stale)),
  );
  return {
    ...content,
    metadata: { name, namespace, labels, annotations: { ...Object.fromEntries(kept), ...added } },
  } as T;
}

export function objectsToRestore({ header, objects }: Backup): ObjectsToRestore {
  const notes: string[] = [];
  const note = (concerned: KubeObject[], text: string): void =>
    void (concerned.length > 0 && notes.push(`${text}: ${some(concerned.map(labelOf), ", ", 10)}`));
  const plain = (...kinds: string[]): KubeObject[] =>
    kinds.flatMap((kind) => ofKind(objects, kind)).map((object) => withoutServerState(object));

  const local = ofKind<LogicalVolume>(objects, "LogicalVolume");
  const [volumes, snapshots] = [volumesToRestore(objects), snapshotsToRestore(objects)];
  note(
    [...local.filter((volume) => !volumeIdOf(volume)), ...snapshots.unfinished],
    "not restored, because they were still being made",
  );
  note(
    [...volumes.ownerless, ...snapshots.ownerless],
    "restored as Retain and left unbound, because nothing claims them",
  );
  note(
    objects.filter(({ metadata }) => metadata.deletionTimestamp),
    "these were being deleted, and their data may be gone; delete them again if you still mean to",
  );
  note(ofKind(objects, targetKind.kind), "these need their Secrets again, which are in no backup");
  return {
    first: plain("Namespace", "Secret", "ConfigMap"),
    tables: objects.filter(isTable).map((table) => withoutServerState(table)),
    rows: objects
      .filter(isRow)
      .map((row) =>
        withNewSecrets(withoutServerState(row, row.kind === VERSION ? { [RESTORED_FROM]: header.id } : {})),
      ),
    rest: [
      ...plain("StorageClass", "VolumeSnapshotClass"),
      // The annotation is there from the first moment, so the node looks for the old volume and never makes a new one.
      ...local.flatMap((volume) => {
        const id = volumeIdOf(volume);
        return id ? withoutServerState(volume, { [VOLUME_ANNOTATION.id]: id }) : [];
      }),
      ...volumes.objects,
      ...snapshots.objects,
      ...plain(...PROTECTION.map(({ kind }) => kind)),
      ...plain(connectionKind.kind, configurationKind.kind),
      // The operator writes its own satellites again.
      ...ofKind(objects, satelliteKind.kind).flatMap((one) =>
        one.metadata.ownerReferences?.length ? [] : withoutServerState(one),
      ),
      ...plain(clusterKind.kind),
    ],
    notes,
  };
}

/** A backup that was taken during a restore has the real policy in the annotation. */
function savedPolicy(saved: KubeObject, policy: string | undefined): Record<string, string> {
  const real = saved.metadata.annotations?.[POLICY] ?? policy ?? "Retain";
  return real === "Retain" ? {} : { [POLICY]: real };
}

function volumesToRestore(objects: readonly KubeObject[]): { objects: KubeObject[]; ownerless: KubeObject[] } {
  // A pod's ephemeral claim would keep the next pod of that name from starting.
  const lasting = ofKind<PersistentVolumeClaim>(objects, "PersistentVolumeClaim").filter(
    ({ metadata }) => !metadata.ownerReferences?.some(({ kind, controller }) => kind === "Pod" && controller),
  );
  const byUid = new Map(lasting.map((claim) => [claim.metadata.uid, claim]));
  const [volumes, claims, ownerless]: [KubeObject[], KubeObject[], KubeObject[]] = [[], [], []];
  for (const volume of ofKind<PersistentVolume>(objects, "PersistentVolume")) {
    const { spec = {} } = volume;
    const retained = { ...spec, persistentVolumeReclaimPolicy: "Retain" };
    const policy = savedPolicy(volume, spec.persistentVolumeReclaimPolicy);
    const claim = spec.claimRef?.uid ? byUid.get(spec.claimRef.uid) : undefined;
    if (claim) {
      const { name, namespace } = claim.metadata;
      const claimRef = { apiVersion: "v1", kind: claim.kind, name, namespace };
      volumes.push({ ...withoutServerState(volume, policy), spec: { ...retained, claimRef } });
      // No provisioner acts on a claim that names its volume.
      const named = { storageClassName: spec.storageClassName ?? "", ...claim.spec, volumeName: volume.metadata.name };
      claims.push({ ...withoutServerState(claim), spec: named });
    } else {
      // A stale UID stays, so that no new claim of the old name is handed this data.
      volumes.push({ ...withoutServerState(volume), spec: retained });
      ownerless.push(volume);
    }
  }
  return { objects: [...volumes, ...claims], ownerless };
}

/** As pre-provisioned snapshots, or each would be taken anew from its volume. */
function snapshotsToRestore(
  objects: readonly KubeObject[],
): Record<"objects" | "ownerless" | "unfinished", KubeObject[]> {
  const saved = ofKind<{ spec: object }>(objects, "VolumeSnapshot");
  const byPlace = new Map(saved.map((snapshot) => [placeOf(snapshot.metadata), snapshot]));
  const result: ReturnType<typeof snapshotsToRestore> = { objects: [], ownerless: [], unfinished: [] };
  for (const content of ofKind<Content>(objects, "VolumeSnapshotContent")) {
    const snapshotHandle = content.status?.snapshotHandle ?? content.spec.source.snapshotHandle;
    const { name, namespace, uid } = content.spec.volumeSnapshotRef;
    const found = byPlace.get(placeOf({ name, namespace }));
    const snapshot = found?.metadata.uid === uid ? found : undefined;
    const spec = { ...content.spec, deletionPolicy: "Retain", source: { snapshotHandle } };
    if (!snapshotHandle) result.unfinished.push(content);
    else if (snapshot) {
      const source = { volumeSnapshotContentName: content.metadata.name };
      result.objects.push(
        {
          ...withoutServerState(content, savedPolicy(content, content.spec.deletionPolicy)),
          spec: { ...spec, volumeSnapshotRef: { name, namespace } },
        },
        { ...withoutServerState(snapshot), spec: { ...snapshot.spec, source } },
      );
    } else {
      result.objects.push({ ...withoutServerState(content), spec });
      result.ownerless.push(content);
    }
  }
  return result;
}
