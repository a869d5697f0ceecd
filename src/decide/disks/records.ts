/** What is stored about replacing disks: a person's request, and the operator's record on the pool in LINSTOR. */
import * as z from "zod";
import type { Named } from "../../kube/model/object.ts";
import type { Properties } from "../../linstor/model/objects.ts";
import { digestOf } from "../../render/names.ts";
import { readJson } from "../../runtime/model/json.ts";
import { keyFor } from "../removal/intent.ts";

/** On the LinstorCluster, where it outlives the node's other objects. */
export const REPLACE_PREFIX = "replace-disk.zea.piraeus.io";
const RECORD = "Aux/piraeus.io/disks";

export const DEVICE_PATH = /^\/dev(\/[\w:@+-][\w.:@+-]*)+$/;

const request = z.strictObject({
  version: z.literal(1),
  pool: z.string(),
  /** Without it, the blank disks that the pool's source names or selects. */
  devices: z.array(z.string().regex(DEVICE_PATH)).optional(),
  /** The volumes and snapshots that may lose their only copy. */
  acceptLoss: z.array(z.string()).optional(),
  /** Any text. A request is carried out once, so the next one has to differ. */
  id: z.string(),
});
export type ReplaceRequest = z.output<typeof request>;

const record = z.object({
  version: z.literal(1),
  /** The Node's machine ID when the pool was last whole. Another one means that the node was reinstalled. */
  machine: z.string().optional(),
  /** While it is `broken`, no replica that is set aside is let back in, whatever capacity LINSTOR remembers. */
  stage: z.enum(["broken", "refilling"]).optional(),
  /** The good disks of a pool that is being made anew. */
  survivors: z.array(z.string()).optional(),
  /** Digests of the latest requests that were carried out. */
  done: z.array(z.string()).optional(),
});
export type PoolRecord = z.output<typeof record>;

export const digestOfRequest = (one: ReplaceRequest): string => digestOf(JSON.stringify([one.pool, one.id]));

export function replaceRequestFor(cluster: Named | undefined, node: string): ReplaceRequest | "invalid" | undefined {
  const text = cluster?.metadata.annotations?.[keyFor(REPLACE_PREFIX, node)];
  return text === undefined ? undefined : (readJson(request, text) ?? "invalid");
}

/** Undefined if a later release wrote it. The pool is then left alone. */
export const readPoolRecord = (props: Properties): PoolRecord | undefined =>
  readJson(record, props[RECORD] ?? '{"version":1}');
export const writePoolRecord = (value: PoolRecord): Properties => ({ [RECORD]: JSON.stringify(value) });
