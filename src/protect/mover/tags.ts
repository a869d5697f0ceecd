/** How a backup is described in its restic snapshot. A snapshot without these tags is somebody else's, and left alone. */
import * as z from "zod";
import { timestamp } from "../../kube/model/object.ts";
import { type Entry, entrySchema, type Identity } from "./job.ts";

const FORMAT = "zea=1";
/** restic also saves a snapshot of which it could not read every file. So this is added afterwards. */
export const COMPLETE = "complete";
/** The one file in the backup of a block volume. */
export const IMAGE = "volume.img";

export const snapshotsSchema = z.array(
  z.object({
    id: z.string(),
    time: z.string(),
    hostname: z.string().default(""),
    paths: z.array(z.string()).nullish(),
    tags: z.array(z.string()).nullish(),
    summary: z.object({ total_bytes_processed: z.number(), data_added_packed: z.number() }).partial().nullish(),
  }),
);
export type Snapshot = z.infer<typeof snapshotsSchema>[number];

export const hostOf = ({ namespace, claim }: Identity): string => `${namespace}/${claim}`;

/** A tag can hold no comma. */
export function tagsOf({ id, name, claim, record }: Identity): string[] {
  return [FORMAT, `id=${id}`, `name=${name}`, `claim=${claim}`, `record=${Buffer.from(record).toString("base64url")}`];
}

export function tagValue({ tags }: Snapshot, key: string): string | undefined {
  return tags?.includes(FORMAT) ? tags.find((tag) => tag.startsWith(`${key}=`))?.slice(key.length + 1) : undefined;
}

/** Undefined unless the snapshot is a complete backup by Zea. */
export function entryOf(snapshot: Snapshot): Entry | undefined {
  const time = Date.parse(snapshot.time);
  if (!snapshot.tags?.includes(COMPLETE) || Number.isNaN(time)) return undefined;
  return entrySchema.safeParse({
    id: tagValue(snapshot, "id"),
    name: tagValue(snapshot, "name"),
    claim: tagValue(snapshot, "claim"),
    record: Buffer.from(tagValue(snapshot, "record") ?? "", "base64url").toString(),
    time: timestamp(time),
    snapshot: snapshot.id,
    block: snapshot.paths?.[0] === `/${IMAGE}`,
    bytes: snapshot.summary?.total_bytes_processed,
    addedBytes: snapshot.summary?.data_added_packed,
  }).data;
}
