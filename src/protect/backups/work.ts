/**
 * One piece of work for a mover. It is recorded in a ConfigMap in Zea's namespace before anything else is made for it,
 * and that goes last. So a new leader finds all that an earlier one began, and users' objects need no finalizers.
 */
import * as z from "zod";
import type { Named } from "../../kube/model/object.ts";
import type { ConfigMap, Volume } from "../../kube/model/types.generated.ts";
import { LABEL, MOVER } from "../../render/names.ts";
import { readJson } from "../../runtime/model/json.ts";
import type { Repository, Task } from "../mover/job.ts";

export const MOVER_SELECTOR = `${LABEL.component}=${MOVER}`;
/** On all that is made for a piece of work: its name. */
export const WORK_LABEL = "zea.piraeus.io/work";
const KEY = "work.json";

export type Owner = { kind: string; namespace: string; name: string; uid: string };

/** A volume in Zea's namespace. */
export type Scratch = { className: string; driver: string; bytes: number; block: boolean; accessModes: string[] };

export type Access = Repository & {
  targetUid: string;
  secretName: string;
  /** Whether a BackupStore offers it to the owner's namespace. */
  isOffered: boolean;
  /** A BackupStore's volume, of which only the folder of the owner's namespace is shown. */
  mount?: Omit<Volume, "name"> | undefined;
};

export type Work = {
  owner: Owner;
  task: Task;
  access?: Access | undefined;
  /** A clone of a snapshot, to read. */
  source?: (Scratch & { snapshotHandle: string }) | undefined;
  /** A new volume, to write. */
  destination?: Scratch | undefined;
  node?: string | undefined;
  /** What its owner's controller needs to know at the end. */
  notes?: Record<string, string | undefined>;
};

/** Once `ended`, it only waits to be cleaned up. */
export type WorkRecord = Work & { name: string; beganAt: string; ended: boolean };

export function ownerOf({ kind, metadata: { name, namespace = "", uid = "" } }: Named): Owner {
  return { kind, namespace, name, uid };
}

export const ownerKey = ({ kind, namespace, name }: Omit<Owner, "uid">): string => `${kind}/${namespace}/${name}`;

/** An object has at most one piece of work at a time. */
export const workName = ({ uid }: Owner): string => `${MOVER}-${uid}`;

export function metadataOf(work: string, namespace: string | undefined, role?: string): Named["metadata"] {
  const labels = { [LABEL.name]: "zea", [LABEL.component]: MOVER, [WORK_LABEL]: work };
  return { name: role ? `${work}-${role}` : work, namespace, labels };
}

export function configMapOf(record: WorkRecord, namespace: string): Named & ConfigMap {
  const data = { [KEY]: JSON.stringify({ ...record, version: 1 }) };
  return { apiVersion: "v1", kind: "ConfigMap", metadata: metadataOf(record.name, namespace), data };
}

export function recordIn({ data }: ConfigMap): WorkRecord | undefined {
  return readJson(z.looseObject({ version: z.literal(1) }), data?.[KEY]) as WorkRecord | undefined;
}
