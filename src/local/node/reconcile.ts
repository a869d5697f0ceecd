/** Brings one volume on this node in line with its LogicalVolume. */

import { isVolumeId, type LocalNames } from "../../api/local-names.ts";
import { bytesOf, isReclaimed, type LogicalVolume, VOLUME_ANNOTATION, volumeIdOf } from "../../api/logical-volume.ts";
import { deviceClassOf } from "../../api/storage-report.ts";
import { Status } from "../../csi/status.ts";
import type { KubeClient } from "../../kube/client.ts";
import type { Informer } from "../../kube/informer.ts";
import type { Next } from "../../kube/queue.ts";
import { kinds, type Stored } from "../../kube/resources.ts";
import { type Action, failurePrefix, hasFailedTo } from "../../reasons/logical-volume.ts";
import { messageOf } from "../../runtime/errors.ts";
import type { Logger } from "../../runtime/log.ts";
import { ERASE_PAUSE_MS, StillErasing } from "../devices/erase.ts";
import type { NewVolume, Volume, VolumeManager } from "../devices/manager.ts";
import { volumeIn } from "../devices/store.ts";
import { codeOf, StorageError } from "../errors.ts";
import { dropFinalizer, isMadeByZea, quantityOf } from "../protocol.ts";
import { whyMayHaveData, whyMayStillExist } from "./inventory.ts";

type Subject = Stored<LogicalVolume>;
type VolumeStatus = NonNullable<LogicalVolume["status"]>;
type Context = {
  client: KubeClient;
  names: LocalNames;
  manager: VolumeManager;
  objects: Informer<LogicalVolume>;
  log: Logger;
  signal: AbortSignal;
};

export async function reconcileVolume(object: Subject, context: Context): Promise<Next> {
  const { client, names, log } = context;
  const { name, annotations, deletionTimestamp } = object.metadata;
  if (isReclaimed(object)) return remove(object, context);
  if (annotations?.[names.pendingDeletion] !== undefined) {
    // It would pass for the answer to the next consent.
    if (hasFailedTo("remove", object)) await writeStatus(object, { ...object.status, code: 0, message: "" }, context);
    return "onChange";
  }
  if (deletionTimestamp) {
    await dropFinalizer(client, object, names.volumeFinalizer);
    log.warn({ name, volume: volumeIdOf(object) }, "a LogicalVolume was deleted without a reclaim; its data stays");
    return "onChange";
  }
  const id = volumeIdOf(object) ?? (await idInPersistentVolume(object, context));
  return id ? syncExisting(object, id, context) : create(object, context);
}

/** An object from a backup has lost its status and its UID, but its PersistentVolume knows the volume. */
async function idInPersistentVolume(object: Subject, context: Context): Promise<string | undefined> {
  const { client, names, manager, objects, signal } = context;
  // Skip the request for a new volume of Zea's, unless the node may hold data that has no LogicalVolume.
  if (isMadeByZea(object) && !whyMayHaveData(manager.status(), object, objects.indexed(object.spec.nodeName))) {
    return undefined;
  }
  const found = await client.get(kinds.PersistentVolume, { name: object.metadata.name }, { signal });
  const { driver, volumeHandle = "" } = found?.spec?.csi ?? {};
  return driver === names.driver && isVolumeId(volumeHandle) ? volumeHandle : undefined;
}

async function create(object: Subject, context: Context): Promise<Next> {
  const { metadata, spec } = object;
  let made: Volume;
  try {
    if (!(await needsVolume(object, context))) return "onChange";
    made = await context.manager.create({
      id: metadata.uid,
      ...placeOf(object, context),
      optionClass: spec.lvcreateOptionClass || undefined,
      sizeBytes: bytesOf(spec.size),
      isFilesystem: metadata.annotations?.[VOLUME_ANNOTATION.mode] === "Filesystem",
    });
  } catch (error) {
    return fail("create", object, {}, error, context);
  }
  await writeStatus(object, statusOf(made, context), context);
  return "onChange";
}

/**
 * Whether to create a volume. Throws if the object may come from a backup: an empty volume in place of the real one is
 * worse than none.
 */
async function needsVolume(object: Subject, { manager, objects }: Context): Promise<boolean> {
  // `find` rescans the disks before it gives up, so a disk that has just come back is seen.
  if (isMadeByZea(object) || (await manager.find(object.metadata.uid))) return true;
  const own = objects.indexed(object.spec.nodeName);
  // The object may have been given a volume id during the rescan.
  if (own.some((now) => now.metadata.name === object.metadata.name && volumeIdOf(now))) return false;
  const doubt = whyMayHaveData(manager.status(), object, own);
  if (doubt) throw new StorageError(Status.failedPrecondition, doubt);
  return true;
}

/** A copy goes into its source's class, whatever the default has become since. */
function placeOf({ spec }: Subject, { objects }: Context): Pick<NewVolume, "deviceClass" | "source"> {
  if (!spec.source) return { deviceClass: spec.deviceClass ?? "" };
  const source = objects.get(spec.source);
  const id = source && !isReclaimed(source) && source.spec.nodeName === spec.nodeName && volumeIdOf(source);
  if (!id) throw new StorageError(Status.notFound, `its source ${spec.source} is not on this node`);
  return { deviceClass: spec.deviceClass || deviceClassOf(source), source: { id, readOnly: spec.accessType === "ro" } };
}

async function syncExisting(object: Subject, id: string, context: Context): Promise<Next> {
  const { client, manager, objects, signal } = context;
  const { name, uid, annotations } = object.metadata;
  const wanted = bytesOf(object.spec.size);
  const found = volumeIn(manager.status(), id);
  if (!found) {
    // A problem of the whole node is in the storage report, and is not repeated on each volume.
    if (manager.status().problem && object.status?.volumeID) return "onChange";
    const doubt = whyMayStillExist(manager.status(), object) ?? `${id} is in none of the device classes`;
    const action = object.status?.currentSize && wanted > bytesOf(object.status.currentSize) ? "grow" : "find";
    // Do not copy an id from the annotation into the status. The status takes precedence, so a typo could then not be
    // corrected.
    const volumeID = volumeIdOf(object) ? object.status?.volumeID : id;
    await fail(
      action,
      object,
      { ...object.status, ...(volumeID && { volumeID }) },
      new StorageError(Status.notFound, doubt),
      context,
    );
    return "onChange";
  }

  let grown = found;
  // A restored object has no `currentSize`, so the whole volume may hold data and none of it is erased.
  const keptBytes = (found.unfinished && bytesOf(object.status?.currentSize)) || found.sizeBytes;
  try {
    if (found.sizeBytes < wanted || found.unfinished) {
      grown = await manager.grow(id, wanted, { keptBytes, isFilesystem: await isFilesystem(object, id, context) });
    }
  } catch (error) {
    return fail("grow", object, statusOf({ ...found, sizeBytes: keptBytes }, context), error, context);
  }
  await writeStatus(object, statusOf(grown, context), context);
  // The controller does this for the volumes that it makes.
  if (!isMadeByZea(object) && annotations?.[VOLUME_ANNOTATION.id] !== id) {
    const metadata = { uid, annotations: { [VOLUME_ANNOTATION.id]: id } };
    objects.note(await client.patch(objects.resource, { name }, "merge", { metadata }, { signal }));
  }
  return "onChange";
}

/** The PersistentVolume decides how pods get the volume, and TopoLVM's volumes have no annotation. */
async function isFilesystem({ metadata }: Subject, id: string, { client, signal }: Context): Promise<boolean> {
  const pv = await client.get(kinds.PersistentVolume, { name: metadata.name }, { signal });
  const mode = pv?.spec?.csi?.volumeHandle === id ? pv.spec.volumeMode : metadata.annotations?.[VOLUME_ANNOTATION.mode];
  return mode === "Filesystem";
}

async function remove(object: Subject, context: Context): Promise<Next> {
  const { client, names, manager, objects, signal } = context;
  const { name, uid } = object.metadata;
  const id = volumeIdOf(object) ?? uid;
  // Read the live object. After a partition, the cache may still show a removal that has since been cancelled.
  const live = await client.get(objects.resource, { name }, { signal });
  if (live?.metadata.uid !== uid || !isReclaimed(live)) return "onChange";
  if (live.metadata.annotations?.[VOLUME_ANNOTATION.reclaimOnce] === uid && hasFailedTo("remove", live))
    return "onChange";
  try {
    const twin = objects.indexed(object.spec.nodeName).find((other) => volumeIdOf(other) === id && !isReclaimed(other));
    if (twin) {
      const remedy = `LogicalVolume ${twin.metadata.name} stands for it too; delete that object if it is a stray copy`;
      throw new StorageError(Status.failedPrecondition, remedy);
    }
    const wasRefused = !volumeIdOf(object) && hasFailedTo("create", object);
    const doubt = !(await manager.remove(id)) && !wasRefused && whyMayStillExist(manager.status(), object);
    if (doubt) throw new StorageError(Status.failedPrecondition, doubt);
  } catch (error) {
    return fail("remove", object, object.status ?? {}, error, context);
  }
  await dropFinalizer(client, object, names.volumeFinalizer);
  await client.delete(objects.resource, { name }, { uid, signal });
  return "onChange";
}

function statusOf({ id, sizeBytes, deviceClass }: Volume, { manager }: Context): VolumeStatus {
  const location = manager.status().classes.find(({ name }) => name === deviceClass)?.location;
  return { volumeID: id, currentSize: quantityOf(sizeBytes), deviceClass, location };
}

async function fail(
  action: Action,
  object: Subject,
  status: VolumeStatus,
  error: unknown,
  context: Context,
): Promise<Next> {
  if (context.signal.aborted) return "onChange";
  if (error instanceof StillErasing) {
    await writeStatus(object, { ...status, message: `node ${object.spec.nodeName} is ${error.message}` }, context);
    return { afterMs: ERASE_PAUSE_MS };
  }
  const message = failurePrefix(action, object) + messageOf(error);
  if (message !== object.status?.message) context.log.warn({ name: object.metadata.name }, message);
  await writeStatus(object, { ...status, code: codeOf(error), message }, context);
  return "retry";
}

async function writeStatus(object: Subject, status: VolumeStatus, { client, objects, signal }: Context): Promise<void> {
  const fields = ["volumeID", "currentSize", "code", "message", "deviceClass", "location"] as const;
  if (fields.every((field) => (status[field] || undefined) === (object.status?.[field] || undefined))) return;
  const patch = [
    { op: "test", path: "/metadata/uid", value: object.metadata.uid },
    { op: "add", path: "/status", value: status },
  ];
  const target = { name: object.metadata.name, subresource: "status" };
  objects.note(await client.patch(objects.resource, target, "json", patch, { signal }));
}
