/** What the controller writes on the two LogicalVolumes of a move. */
import {
  copyNameFor,
  isCopyOpen,
  MOVE_LABEL,
  MOVE_RECORD,
  MOVE_REPORT,
  MOVED_TO,
  type MoveRecord,
} from "../../../api/local-move.ts";
import { VOLUME_ANNOTATION } from "../../../api/logical-volume.ts";
import { decodeRecord, encodeRecord } from "../../../cluster/records.ts";
import { unlessAbsent } from "../../../kube/client.ts";
import { quantityOf } from "../../../kube/model/quantity.ts";
import type { Next } from "../../../kube/queue.ts";
import type { Context } from "../../controller/context.ts";
import { handleOf } from "../../controller/lookup.ts";
import { modeOf, type Pv } from "../../controller/objects.ts";
import { newRecord } from "../../controller/records.ts";
import type { StoredVolume } from "../../controller/volumes.ts";
import { VOLUME_LABELS } from "../../protocol.ts";
import type { Destination } from "./destination.ts";

export type Move = { copy: StoredVolume; record: MoveRecord; source: StoredVolume | undefined };

/** For what no watch reports, such as a disruption budget that gives way. */
export const LATER: Next = { afterMs: 5_000 };
export const AT_ONCE: Next = { afterMs: 0 };

export async function createCopy(
  { client, volumes, names }: Context,
  { pv, source, record }: { pv: Pv; source: StoredVolume; record: MoveRecord },
  { node, deviceClass }: Destination,
  signal: AbortSignal,
): Promise<void> {
  const copy = {
    apiVersion: source.apiVersion,
    kind: source.kind,
    metadata: {
      name: copyNameFor(record.sourceId),
      labels: { ...VOLUME_LABELS, [MOVE_LABEL]: "to" },
      annotations: { [VOLUME_ANNOTATION.mode]: modeOf(pv), [MOVE_RECORD]: JSON.stringify(record) },
      finalizers: [names.volumeFinalizer],
    },
    spec: {
      name: pv.metadata.name,
      nodeName: node,
      size: quantityOf(record.sizeBytes),
      deviceClass: deviceClass || undefined,
      lvcreateOptionClass: source.spec.lvcreateOptionClass,
    },
  };
  volumes.objects.note(await client.create(copy, { signal }));
}

/** The old volume's object, labelled for both nodes to see. One that was deleted meanwhile is made again. */
export async function sourceOf(
  context: Context,
  { copy, record }: Omit<Move, "source">,
  signal: AbortSignal,
): Promise<StoredVolume | undefined> {
  const { client, volumes } = context;
  const { sourceId: id, from: node, sourceClass: deviceClass, sizeBytes, phase } = record;
  const call = { client, signal };
  if (phase === "Removing" || !volumes.nodes.get(node)) return volumes.find(id, call);
  const source = await volumes.recover({ id, name: copy.spec.name, node, deviceClass, sizeBytes }, call);
  if (source.metadata.labels?.[MOVE_LABEL]) return source;
  return patchMetadata(context, source, { labels: { [MOVE_LABEL]: "from" } }, signal);
}

/** Fails if the object has changed since the decision was made, as by a new report. */
export async function updateRecord(
  context: Context,
  { copy, record }: Move,
  changes: Partial<MoveRecord>,
  signal: AbortSignal,
): Promise<Next> {
  const ofMove = { [MOVE_RECORD]: JSON.stringify({ ...record, ...changes }) };
  const annotations = {
    ...ofMove,
    ...(changes.phase && isCopyOpen(changes.phase) && recordOnOpening(context, copy, ofMove)),
  };
  await patchMetadata(context, copy, { resourceVersion: copy.metadata.resourceVersion, annotations }, signal);
  const [volume, to, { phase }] = [copy.spec.name, copy.spec.nodeName, changes];
  if (phase) context.log.info({ volume, from: record.from, to, phase }, "a move enters its next phase");
  return AT_ONCE;
}

/** It goes in the write that opens the copy. Without it, `zea recover` would take the old volume for the only one. */
function recordOnOpening(
  context: Context,
  copy: StoredVolume,
  ofMove: Record<string, string>,
): Record<string, string> | undefined {
  const pv = context.pvs.get(copy.spec.name);
  const opened = { ...copy, metadata: { ...copy.metadata, annotations: { ...copy.metadata.annotations, ...ofMove } } };
  return pv && handleOf(pv) === copy.metadata.uid ? newRecord(context, pv, opened) : undefined;
}

/** The old volume is out of date once the copy is open, and its record on the disk has to say so. */
export async function markMoved(context: Context, { copy, source }: Move, signal: AbortSignal): Promise<void> {
  if (!source || source.metadata.annotations?.[MOVED_TO]) return;
  const record = decodeRecord(source.metadata.annotations?.[VOLUME_ANNOTATION.record]);
  const outdated = typeof record === "string" ? undefined : encodeRecord({ ...record, unclaimed: "Moved" });
  const annotations = { [MOVED_TO]: copy.spec.nodeName, [VOLUME_ANNOTATION.record]: outdated };
  await patchMetadata(context, source, { annotations }, signal);
}

export async function unlabel(context: Context, volume: StoredVolume | undefined, signal: AbortSignal): Promise<void> {
  const metadata = { labels: { [MOVE_LABEL]: null }, annotations: { [MOVE_RECORD]: null, [MOVE_REPORT]: null } };
  if (volume) await unlessAbsent(patchMetadata(context, volume, metadata, signal));
}

async function patchMetadata(
  { client, volumes: { objects } }: Context,
  { metadata: { name, uid } }: StoredVolume,
  changes: object,
  signal: AbortSignal,
): Promise<StoredVolume> {
  const now = await client.patch(objects.resource, { name }, "merge", { metadata: { uid, ...changes } }, { signal });
  objects.note(now);
  return now;
}
