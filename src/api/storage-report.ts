/** What a node says about its local storage, in one annotation of its Node. */
import { isRecord } from "../kube/model/object.ts";
import type { ObjectMeta } from "../kube/model/types.generated.ts";
import type { LocalNames } from "./local-names.ts";
import { bytesOf, currentBytesOf, type LogicalVolume, volumeIdOf } from "./logical-volume.ts";

export type ClassReport = {
  name: string;
  type: "thick" | "thin" | "file";
  default?: boolean;
  /**
   * The free bytes plus those of the class's LogicalVolumes. Making or removing a volume does not change it, so a
   * reader subtracts the LogicalVolumes that it sees, and never counts one twice or not at all.
   */
  allocatableBytes: number;
  /** A thin pool's real use, in whole percent. */
  dataPercent?: number;
  metadataPercent?: number;
  /** For a thin or file class. The figures move in steps. */
  usage?: ClassUsage | undefined;
  /** Why the class takes no new volume, with the remedy. */
  problem?: string;
};

export type ClassUsage = {
  /** A thin pool's size, and its name where that is known. */
  sizeBytes?: number | undefined;
  pool?: string | undefined;
  usedBytes: number;
  /** What only snapshots hold. */
  snapshotBytes?: number | undefined;
  /** Each volume's use is on its LogicalVolume. An lvmd does not tell it. */
  perVolume?: boolean | undefined;
};

/** A volume on disk that no LogicalVolume stands for. A PersistentVolume may still use it. */
export type Orphan = { id: string; deviceClass: string; sizeBytes: number; createdAt?: string };

export type RecordedOrphan = Orphan & { record: string };

/** From here on a thin pool takes no new volume. The space that is left is for the volumes that it has. */
export const THIN_FULL_PERCENT = 95;

export const MAX_LISTED_SNAPSHOTS = 1_000;

export type StorageReport = {
  classes: ClassReport[];
  /** Why the node cannot manage volumes at all, with the remedy. */
  problem?: string;
  /** The largest ones, if there are more than an annotation should hold. */
  orphans?: Orphan[];
  orphanCount?: number;
  /** The sizes of the orphans that are snapshots, by id. Nothing else knows which node a snapshot is on. */
  orphanedSnapshots?: Record<string, number>;
  /** The orphans that have a record, as many as fit, for `zea recover`. */
  recorded?: RecordedOrphan[];
  recordedCount?: number;
  /** The pod of the process that wrote this. The report holds only while that pod is ready. */
  podUid?: string;
};

/** Undefined if the node has not reported, or the annotation has been damaged. */
export function reportOf(node: { metadata?: ObjectMeta }, names: LocalNames): StorageReport | undefined {
  try {
    const report: unknown = JSON.parse(node.metadata?.annotations?.[names.report] ?? "");
    return isReport(report) ? report : undefined;
  } catch {
    return undefined;
  }
}

/** Any node can write its report, and a damaged one must not stop the controller from serving the others. */
function isReport(report: unknown): report is StorageReport {
  const has = (value: unknown, required: Types, optional: Types): value is Record<string, unknown> =>
    isRecord(value) &&
    Object.entries(required).every(([key, type]) => typeof value[key] === type) &&
    Object.entries(optional).every(
      ([key, type]) => value[key] === undefined || value[key] === null || typeof value[key] === type,
    );
  const isClass = (entry: unknown): boolean =>
    has(entry, { name: "string", allocatableBytes: "number" }, CLASS_DETAILS) &&
    Number(entry.allocatableBytes) >= 0 &&
    (entry.usage === undefined || has(entry.usage, { usedBytes: "number" }, USAGE_DETAILS));
  const isOrphan = (entry: unknown): boolean =>
    has(entry, { id: "string" }, { deviceClass: "string", sizeBytes: "number", createdAt: "string" });
  if (!has(report, {}, { problem: "string", orphanCount: "number", recordedCount: "number", podUid: "string" }))
    return false;
  const { classes, orphans = [], orphanedSnapshots: snapshots = {}, recorded = [] } = report;
  const isRecorded = (entry: unknown): boolean =>
    has(entry, { id: "string", deviceClass: "string", sizeBytes: "number", record: "string" }, {});
  if (!Array.isArray(recorded) || !recorded.every(isRecorded)) return false;
  if (!isRecord(snapshots) || !Object.values(snapshots).every(Number.isSafeInteger)) return false;
  return Array.isArray(classes) && classes.every(isClass) && Array.isArray(orphans) && orphans.every(isOrphan);
}

type Types = Record<string, string>;
const CLASS_DETAILS = {
  type: "string",
  default: "boolean",
  dataPercent: "number",
  metadataPercent: "number",
  problem: "string",
};

const USAGE_DETAILS = { sizeBytes: "number", pool: "string", snapshotBytes: "number", perVolume: "boolean" };

/** `report`, but with the usage that is `shown` for each class whose figures have not moved by a step. */
export function withSteadyUsage(report: StorageReport, shown: StorageReport | undefined): StorageReport {
  const classes = report.classes.map((entry) => {
    const [now, old] = [entry.usage, classIn(shown, entry.name)?.usage];
    if (!now || !old || now.sizeBytes !== old.sizeBytes || now.pool !== old.pool || now.perVolume !== old.perVolume)
      return entry;
    // Every watcher of Nodes gets each write, so a small figure in a large pool gets no finer steps.
    const stepBytes = (now.sizeBytes ?? entry.allocatableBytes) / 200;
    const isNear = (a: number | undefined, b: number | undefined): boolean =>
      a === b || Math.abs(Number(a) - Number(b)) < stepBytes;
    return isNear(now.usedBytes, old.usedBytes) && isNear(now.snapshotBytes, old.snapshotBytes)
      ? { ...entry, usage: old }
      : entry;
  });
  return { ...report, classes };
}

/** The empty name stands for the default class. */
export function classIn(report: StorageReport | undefined, name: string | undefined): ClassReport | undefined {
  return report?.classes.find((entry) => (name ? entry.name === name : entry.default));
}

/** The class that a volume is in, which for an empty `spec.deviceClass` is the default at the time it was made. */
export function deviceClassOf({ spec, status }: LogicalVolume): string {
  return status?.deviceClass || spec.deviceClass || "";
}

/** What a volume takes or is about to take. A request that the node has refused takes nothing. */
export function claimedBytesOf(volume: LogicalVolume): number {
  const held = volumeIdOf(volume) ? currentBytesOf(volume) : 0;
  return volume.status?.code ? held : Math.max(held, bytesOf(volume.spec.size));
}

/** The largest new volume that a class takes, given all LogicalVolumes of its node. */
export function freeBytesIn(
  report: StorageReport | undefined,
  name: string,
  volumes: readonly LogicalVolume[],
): number {
  const wanted = classIn(report, name);
  if (!wanted || wanted.problem || report?.problem) return 0;
  const claimed = volumes
    .filter((volume) => classIn(report, deviceClassOf(volume)) === wanted)
    .reduce((sum, volume) => sum + claimedBytesOf(volume), 0);
  return Math.max(wanted.allocatableBytes - claimed, 0);
}
