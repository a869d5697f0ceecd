/**
 * The move of a local volume. Its record is an annotation of the new volume's LogicalVolume, and only the controller
 * writes it. Each of the two nodes reports in an annotation of its own LogicalVolume.
 */
import { isRecord, type Named } from "../kube/model/object.ts";
import type { PersistentVolume } from "../kube/model/types.generated.ts";
import { type LogicalVolume, volumeIdOf } from "./logical-volume.ts";

/** On a claim: the node that its volume, or a replica of it, is to leave, and the one that it is to go to. */
export const MOVE_FROM = "zea.piraeus.io/move-from";
export const MOVE_TO = "zea.piraeus.io/move-to";
/** The type of the claim's condition that says where a move stands, or how it ended. */
export const MOVING = "Moving";

/** On both LogicalVolumes of a move, so that each node sees the other's. */
export const MOVE_LABEL = "zea.piraeus.io/moving";
export const MOVE_RECORD = "zea.piraeus.io/move";
export const MOVE_REPORT = "zea.piraeus.io/move-report";
/** On the old LogicalVolume, once the copy is open: the node that has the claim's data now. */
export const MOVED_TO = "zea.piraeus.io/moved-to";

export const PHASES = [
  "Copying",
  "Stopping",
  "Switching",
  "Scheduling",
  "Returning",
  "Proving",
  "Removing",
  "Cancelled",
] as const;
export type MovePhase = (typeof PHASES)[number];

export type MoveRecord = {
  version: 1;
  phase: MovePhase;
  /** Rises each time that a stop is given up. A report counts only for its own round. */
  round: number;
  claim: { namespace: string; name: string; uid: string };
  from: string;
  sourceId: string;
  sourceClass: string;
  sizeBytes: number;
  /**
   * The UIDs of the pods that could have the volume once it was fenced. Later ones cannot, and are not evicted. It is
   * emptied if they are gone and the volume is still in use.
   */
  pods?: string[] | undefined;
  /** The claim had pods that a controller makes again, so the copy stays fenced until those are on the new node. */
  awaitsPods?: boolean | undefined;
  /** Why the claim went back to the old volume after the switch. Its pods are not stopped again. */
  returned?: string | undefined;
  /** The PersistentVolume as it was, while it is being replaced. */
  saved?: (PersistentVolume & Named) | undefined;
};

export type MoveReport = {
  /** The SHA-256 fingerprint of the certificate that this end shows. */
  certificate?: string | undefined;
  problem?: string | undefined;
  /** Of the new node: where it listens. */
  host?: string | undefined;
  port?: number | undefined;
  /** Of the new node: the digest of the finished copy, which is on disk and takes no more writes. */
  sealed?: string | undefined;
  /** Of the old node: how far the present pass over the volume is. */
  pass?: number | undefined;
  doneBytes?: number | undefined;
  totalBytes?: number | undefined;
  /** Another pass would not make the stop shorter. */
  caughtUp?: boolean | undefined;
  /** The volume is given to no further pod. */
  fenced?: boolean | undefined;
  /** It has been mounted or open for some time since. */
  inUse?: boolean | undefined;
  /** The digest of the whole old volume, read again after the switch. */
  proof?: string | undefined;
  /** The move was called off, and the old volume is there and can be mounted. */
  released?: boolean | undefined;
};

/** One name for each old volume, so that it never has two moves at once. */
export const copyNameFor = (sourceId: string): string => `${sourceId}-moved`;

/** Whether the old volume may be mounted in this phase. */
export const isSourceOpen = (phase: MovePhase): boolean => phase === "Copying" || phase === "Cancelled";

/** Whether the new volume may be mounted in this phase. From then on there is no way back. */
export const isCopyOpen = (phase: MovePhase): boolean => phase === "Proving" || phase === "Removing";

const MOST_STOPS = 3;

/** Whether the claim has its old volume for good, and the move only waits to be called off. */
export const isGivenUp = ({ phase, returned, round }: MoveRecord): boolean =>
  phase === "Copying" && (returned !== undefined || round > MOST_STOPS);

/** Undefined on a restored object: its record may be older than the switch. */
export function moveRecordOf(copy: LogicalVolume | undefined): MoveRecord | undefined {
  if (!copy || (volumeIdOf(copy) ?? copy.metadata.uid) !== copy.metadata.uid) return undefined;
  const record = parsed(copy, MOVE_RECORD);
  const isWhole =
    record &&
    PHASES.some((phase) => phase === record.phase) &&
    typeof record.sourceId === "string" &&
    copy.metadata.name === copyNameFor(record.sourceId) &&
    [record.round, record.sizeBytes].every(Number.isSafeInteger) &&
    typeof record.from === "string" &&
    isRecord(record.claim);
  return isWhole ? (record as MoveRecord) : undefined;
}

const REPORT_TYPES: Record<keyof MoveReport, string> = {
  certificate: "string",
  problem: "string",
  host: "string",
  port: "number",
  sealed: "string",
  pass: "number",
  doneBytes: "number",
  totalBytes: "number",
  caughtUp: "boolean",
  fenced: "boolean",
  inUse: "boolean",
  proof: "string",
  released: "boolean",
};

const stampOf = (copy: LogicalVolume): string => `${copy.metadata.uid}/${moveRecordOf(copy)?.round}`;

/** What the node of `end` says about the present round of the move into `copy`. Damaged fields are left out. */
export function moveReportOf(end: LogicalVolume | undefined, copy: LogicalVolume): MoveReport {
  const report = end && parsed(end, MOVE_REPORT);
  if (!report || report.for !== stampOf(copy)) return {};
  const sound = Object.entries(REPORT_TYPES).filter(([key, type]) => typeof report[key] === type);
  return Object.fromEntries(sound.map(([key]) => [key, report[key]]));
}

export function moveReportText(report: MoveReport, copy: LogicalVolume): string {
  const fields = Object.keys(REPORT_TYPES).map((key) => [key, report[key as keyof MoveReport]]);
  return JSON.stringify({ version: 1, for: stampOf(copy), ...Object.fromEntries(fields) });
}

function parsed({ metadata }: LogicalVolume, annotation: string): Record<string, unknown> | undefined {
  try {
    const value: unknown = JSON.parse(metadata.annotations?.[annotation] ?? "");
    return isRecord(value) && value.version === 1 ? value : undefined;
  } catch {
    return undefined;
  }
}
