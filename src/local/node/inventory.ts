/** Pure: compares the volumes on a node's disks with its LogicalVolumes. */

import type { LocalNames } from "../../api/local-names.ts";
import {
  currentBytesOf,
  isReclaimed,
  type LogicalVolume,
  VOLUME_ANNOTATION,
  volumeIdOf,
} from "../../api/logical-volume.ts";
import {
  type ClassReport,
  deviceClassOf,
  MAX_LISTED_SNAPSHOTS,
  type Orphan,
  type StorageReport,
} from "../../api/storage-report.ts";
import { compareText } from "../../kube/model/object.ts";
import { mappedBytesOf } from "../../lvm/report.ts";
import { MAY_BE_RESTORED, mayBeRestored } from "../../reasons/logical-volume.ts";
import { some } from "../../runtime/model/words.ts";
import type { ClassStatus, StorageStatus, Volume } from "../devices/manager.ts";

export type Inventory = {
  report: StorageReport;
  /** TopoLVM's annotations of free bytes. */
  capacities: Record<string, string>;
  orphans: Orphan[];
};

const MAX_LISTED_ORPHANS = 200;
/** All the annotations of a Node share 256 KiB. */
const MAX_RECORDED_LENGTH = 96 * 1024;

/** A volume that is still being made is named after its object's UID. */
function ownedIds(objects: readonly LogicalVolume[]): Set<string | undefined> {
  return new Set(objects.map((object) => volumeIdOf(object) ?? object.metadata.uid));
}

function unownedVolumes({ classes }: StorageStatus, objects: readonly LogicalVolume[]): Volume[] {
  const owned = ownedIds(objects);
  return classes.flatMap(({ volumes }) => volumes).filter(({ id }) => !owned.has(id));
}

export function inventoryOf(status: StorageStatus, objects: readonly LogicalVolume[], names: LocalNames): Inventory {
  const owned = ownedIds(objects);
  const present = new Set(status.classes.flatMap(({ volumes }) => volumes.map(({ id }) => id)));
  // Readers of the report subtract every LogicalVolume from `allocatableBytes`, so missing volumes are added to it too.
  const missing = objects.filter((object) => {
    const id = volumeIdOf(object);
    return id && !present.has(id) && !isReclaimed(object);
  });

  function reportOn({
    name,
    type,
    isDefault,
    availableBytes,
    volumes,
    pool,
    usage,
    problem,
  }: ClassStatus): ClassReport {
    const sizes = [
      ...volumes.filter(({ id }) => owned.has(id)).map(({ sizeBytes }) => sizeBytes),
      ...missing.filter((object) => [name, isDefault && ""].includes(deviceClassOf(object))).map(currentBytesOf),
    ];
    return {
      name,
      type,
      default: isDefault || undefined,
      allocatableBytes: sizes.reduce((sum, size) => sum + size, availableBytes),
      dataPercent: pool && Math.floor(pool.dataPercent),
      metadataPercent: pool && Math.floor(pool.metadataPercent),
      usage: usage ?? (pool && { sizeBytes: pool.sizeBytes, usedBytes: mappedBytesOf(pool) }),
      problem,
    };
  }

  const unowned = unownedVolumes(status, objects).sort((a, b) => b.sizeBytes - a.sizeBytes || compareText(a.id, b.id));
  const orphans = unowned.map(({ id, deviceClass, sizeBytes, createdAt }) => ({
    id,
    deviceClass,
    sizeBytes,
    createdAt,
  }));
  const snapshots = unowned.filter(({ readOnly }) => readOnly).slice(0, MAX_LISTED_SNAPSHOTS);
  const recorded = unowned.flatMap(({ id, deviceClass, sizeBytes, record }) =>
    record === undefined ? [] : [{ id, deviceClass, sizeBytes, record }],
  );
  let room = MAX_RECORDED_LENGTH;
  const fits = (orphan: object): boolean => {
    const { length } = JSON.stringify(orphan);
    if (length > room) return false;
    room -= length;
    return true;
  };
  const capacities = [
    ["00default", status.classes.find(({ isDefault }) => isDefault)?.availableBytes ?? 0],
    ...status.classes.map(({ name, availableBytes }) => [name, availableBytes]),
  ].map(([name, bytes]) => [`${names.capacityPrefix}${name}`, String(bytes)]);
  return {
    report: {
      classes: status.classes.map(reportOn),
      problem: status.problem,
      ...(orphans.length > 0 && { orphans: orphans.slice(0, MAX_LISTED_ORPHANS), orphanCount: orphans.length }),
      ...(recorded.length > 0 && { recorded: recorded.filter(fits), recordedCount: recorded.length }),
      ...(snapshots.length > 0 && {
        orphanedSnapshots: Object.fromEntries(snapshots.map(({ id, sizeBytes }) => [id, sizeBytes])),
      }),
    },
    capacities: Object.fromEntries(capacities),
    orphans,
  };
}

/** Why a volume that is in no readable class may exist all the same. Undefined if it is surely gone. */
export function whyMayStillExist({ problem, classes }: StorageStatus, object: LogicalVolume): string | undefined {
  if (problem) return problem;
  const [name, location] = [deviceClassOf(object), object.status?.location];
  // With no class name and no location, it may be in any class: the default may have changed since it was created.
  const named = name ? classes.filter((entry) => entry.name === name) : classes;
  // A volume that was never reported as created holds no data. If it turns up later, it is listed as an orphan.
  const isUnmade = !volumeIdOf(object);
  if (isUnmade && (name ? named.length === 0 : classes.some((entry) => entry.isDefault && entry.readable))) return;
  // A class that was renamed keeps its location, and one that was pointed elsewhere does not.
  const isComparable = location && location !== name && !named.some((entry) => entry.location === entry.name);
  const homes = isComparable ? classes.filter((entry) => entry.location === location) : named;
  if (homes.length === 0) {
    const home = isComparable ? `${location} is in no device class` : `device class "${name}" is not configured`;
    return `${home} any more; put it back in lvmd.yaml`;
  }
  return unreadableAmong(homes);
}

/** Why an object without a volume id may have existing data. Undefined if it is certainly a new request. */
export function whyMayHaveData(
  status: StorageStatus,
  object: LogicalVolume,
  objects: readonly LogicalVolume[],
): string | undefined {
  // Sizes tell nothing: a backup may have been taken while the volume was still to grow.
  const ids = unownedVolumes(status, objects).map(({ id }) => id);
  // Keep refusing after the orphan is gone, because another object may have adopted it.
  if (ids.length > 0 || mayBeRestored(object)) {
    const where = ids.length > 0 ? `, with its data in an orphan (${some(ids, ", ", 3)})` : "";
    return (
      `${MAY_BE_RESTORED}${where}; restore its PersistentVolume, or set the annotation ${VOLUME_ANNOTATION.id}; ` +
      "for an empty volume, set the label app.kubernetes.io/managed-by=zea"
    );
  }
  if (status.problem) return status.problem;
  const name = deviceClassOf(object);
  if (name) return unreadableAmong(status.classes.filter((entry) => entry.name === name));
  const unreadable = unreadableAmong(status.classes);
  return unreadable && `it names no class, so its data may be in any, and ${unreadable}; or set spec.deviceClass`;
}

function unreadableAmong(classes: ClassStatus[]): string | undefined {
  const unreadable = classes.find(({ readable }) => !readable);
  return unreadable && `device class ${unreadable.name} cannot be read: ${unreadable.problem}`;
}
