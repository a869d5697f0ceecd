/** Which VolumeSnapshotClass to use, and which snapshots can be restored. */
import { typeOf } from "../api/rules/snapshot-class.ts";
import { byName } from "../kube/model/object.ts";
import type { SnapshotClass, VolumeSnapshot } from "./kinds.ts";

const IS_DEFAULT = "snapshot.storage.kubernetes.io/is-default-class";

/** The driver's default class, or else its first. One that ships snapshots out of the cluster is never chosen. */
export function fittingClass(driver: string, classes: readonly SnapshotClass[]): SnapshotClass | undefined {
  const staying = classes.filter((one) => one.driver === driver && typeOf(one) === "incluster").sort(byName);
  return staying.find(({ metadata }) => metadata.annotations?.[IS_DEFAULT] === "true") ?? staying[0];
}

export function isGood({ metadata, status }: VolumeSnapshot): boolean {
  return status?.readyToUse === true && !metadata.deletionTimestamp;
}
