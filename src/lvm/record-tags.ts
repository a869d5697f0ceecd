/** A volume's record in the tags of its LV. They are in the group's metadata, which is on the same disks. */

const PREFIX = "zea.record.";
/** A tag has at most 1,024 characters. */
const PART_LENGTH = 1_000;

const isOurs = (tag: string): boolean => tag.startsWith(PREFIX);

export function recordInTags(tags: readonly string[]): string | undefined {
  const parts = tags.filter(isOurs).sort();
  return parts.length > 0 ? parts.map((tag) => tag.slice(tag.indexOf("=") + 1)).join("") : undefined;
}

/** The arguments by which one `lvchange` replaces the record among `tags`. None if it is there. */
export function retagging(tags: readonly string[], record: string): string[] {
  const wanted = Array.from({ length: Math.ceil(record.length / PART_LENGTH) }, (_, index) => {
    const part = record.slice(index * PART_LENGTH, (index + 1) * PART_LENGTH);
    return `${PREFIX}${String(index).padStart(2, "0")}=${part}`;
  });
  return [
    ...tags.filter((tag) => isOurs(tag) && !wanted.includes(tag)).flatMap((tag) => ["--deltag", tag]),
    ...wanted.filter((tag) => !tags.includes(tag)).flatMap((tag) => ["--addtag", tag]),
  ];
}

/** `vg_mda_size` and `vg_mda_free`. Metadata can fill half of the area. */
export type MetadataArea = { sizeBytes: number; freeBytes: number };

/** With its metadata full, a group can neither make nor grow a volume. So records leave the last quarter free. */
export function whyNoRoomForRecords(group: string, area: MetadataArea | undefined): string | undefined {
  if (!area || area.freeBytes >= area.sizeBytes / 8) return undefined;
  return `the metadata of volume group ${group} is three quarters full; delete snapshots, or move volumes off it`;
}
