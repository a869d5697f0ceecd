/** Stands in for Kubernetes' snapshot controller and csi-snapshotter. The driver behind the socket is real. */
import { SNAPSHOT_CLASSES, SNAPSHOT_CONTENTS, SNAPSHOTS, type VolumeSnapshot } from "../../cluster/kinds.ts";
import { dial } from "../../csi/client.ts";
import { Controller } from "../../csi/csi.generated.ts";
import { patchFinalizer } from "../../kube/finalizers.ts";
import { hasFinalizer, timestamp } from "../../kube/model/object.ts";
import { kinds, type Stored } from "../../kube/resources.ts";
import { messageOf } from "../../runtime/errors.ts";
import { type Context, follow, keyOf, lookUp, startQueue } from "../context.ts";

const FINALIZER = "snapshot.storage.kubernetes.io/volumesnapshot-bound-protection";

export async function runSnapshotter(context: Context, driver: string, socket: string): Promise<void> {
  const { client, signal } = context;
  const service = dial(socket, Controller);
  signal.addEventListener("abort", () => service.close());
  const snapshots = await follow(context, SNAPSHOTS);
  const contentOf = ({ metadata }: VolumeSnapshot): string => `snapcontent-${metadata.uid}`;

  async function setStatus({ metadata: { name, namespace } }: VolumeSnapshot, status: object): Promise<void> {
    snapshots.note(await client.patch(SNAPSHOTS, { name, namespace, subresource: "status" }, "merge", { status }));
  }

  async function take(snapshot: Stored<VolumeSnapshot>): Promise<void> {
    const { name, namespace, uid } = snapshot.metadata;
    const { source, volumeSnapshotClassName = "-" } = snapshot.spec ?? {};
    const claim = await client.get(kinds.PersistentVolumeClaim, {
      name: source?.persistentVolumeClaimName ?? "",
      namespace,
    });
    const pv = await client.get(kinds.PersistentVolume, { name: claim?.spec?.volumeName ?? "-" });
    const csi = pv?.spec?.csi;
    if (csi?.driver !== driver) throw new Error("the sandbox can snapshot only bound local volumes");
    const snapshotClass = await client.get(SNAPSHOT_CLASSES, { name: volumeSnapshotClassName });
    if (snapshotClass?.driver !== driver) throw new Error(`name a VolumeSnapshotClass for ${driver}`);
    if (!hasFinalizer(snapshot, FINALIZER))
      await patchFinalizer(client, SNAPSHOTS, snapshot, FINALIZER, true, { signal });

    const { snapshot: cut } = await service.createSnapshot({
      name: `snapshot-${uid}`,
      sourceVolumeId: csi.volumeHandle,
    });
    const restoreSize = Number(cut?.sizeBytes);
    const content = {
      apiVersion: SNAPSHOT_CONTENTS.apiVersion,
      kind: SNAPSHOT_CONTENTS.kind,
      metadata: { name: contentOf(snapshot) },
      spec: {
        driver,
        deletionPolicy: snapshotClass.deletionPolicy,
        source: { volumeHandle: csi.volumeHandle },
        sourceVolumeMode: pv?.spec?.volumeMode,
        volumeSnapshotRef: { name, namespace, uid },
      },
      status: { readyToUse: true, snapshotHandle: cut?.snapshotId, restoreSize },
    };
    await client.apply(content, { manager: "zea-sandbox" });
    await client.apply(content, { manager: "zea-sandbox", subresource: "status" });
    const bound = { boundVolumeSnapshotContentName: contentOf(snapshot), creationTime: timestamp(new Date()) };
    await setStatus(snapshot, { ...bound, readyToUse: true, restoreSize, error: null });
  }

  /** One that names its content. The driver is not asked whether it has that snapshot. */
  async function bind(snapshot: Stored<VolumeSnapshot>, name: string): Promise<void> {
    const { volumeSnapshotRef: ref, source } = (await client.get(SNAPSHOT_CONTENTS, { name }))?.spec ?? {};
    const { uid, namespace } = snapshot.metadata;
    if (ref?.name !== snapshot.metadata.name || ref.namespace !== namespace) throw new Error(`${name} is not for it`);
    await client.patch(SNAPSHOT_CONTENTS, { name }, "merge", { spec: { volumeSnapshotRef: { uid } } });
    const status = { readyToUse: true, snapshotHandle: source?.snapshotHandle };
    await client.patch(SNAPSHOT_CONTENTS, { name, subresource: "status" }, "merge", { status });
    await setStatus(snapshot, { boundVolumeSnapshotContentName: name, readyToUse: true, error: null });
  }

  async function release(snapshot: Stored<VolumeSnapshot>): Promise<void> {
    const name = contentOf(snapshot);
    const content = await client.get(SNAPSHOT_CONTENTS, { name });
    if (content?.spec.deletionPolicy === "Delete") {
      await service.deleteSnapshot({ snapshotId: content.status?.snapshotHandle ?? "" });
      await client.delete(SNAPSHOT_CONTENTS, { name });
    }
    await patchFinalizer(client, SNAPSHOTS, snapshot, FINALIZER, false, { signal });
  }

  const queue = startQueue(context, "the snapshot stand-in", async (key) => {
    const snapshot = lookUp(snapshots, key);
    if (!snapshot) return "onChange";
    if (snapshot.metadata.deletionTimestamp) {
      // Another finalizer is that of a restore.
      if (snapshot.metadata.finalizers?.join() === FINALIZER) await release(snapshot);
    } else if (!snapshot.status?.readyToUse) {
      try {
        const content = snapshot.spec?.source?.volumeSnapshotContentName;
        await (content ? bind(snapshot, content) : take(snapshot));
      } catch (error) {
        await setStatus(snapshot, { readyToUse: false, error: { message: messageOf(error) } });
        return "retry";
      }
    }
    return "onChange";
  });
  snapshots.onChange((current) => current && queue.add(keyOf(current)));
  for (const snapshot of snapshots.list()) queue.add(keyOf(snapshot));
}
