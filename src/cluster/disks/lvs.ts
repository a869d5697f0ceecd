/** The LVs of a satellite, with the records in their tags. */
import type { MetadataArea } from "../../lvm/record-tags.ts";
import { IN_BYTES, report } from "./backends.ts";
import type { Run } from "./devices.ts";

export type TaggedLv = {
  group: string;
  name: string;
  sizeBytes: number;
  attr: string;
  /** As a storage pool names it: the group, or `GROUP/THIN_POOL`. */
  backend: string;
  metadata: MetadataArea;
  tags: string[];
};

/** The tags are last, since commas separate them too. */
export const LIST_TAGGED = [
  ...["lvs", ...IN_BYTES],
  ...["--options", "vg_name,lv_name,lv_size,lv_attr,pool_lv,vg_mda_size,vg_mda_free,lv_tags"],
];

export async function listTagged(run: Run): Promise<TaggedLv[]> {
  return (await report(run, LIST_TAGGED)).map((row) => {
    const [group = "", name = "", size, attr = "", pool, area, free, ...tags] = row;
    const [sizeBytes, metadata] = [Number(size), { sizeBytes: Number(area), freeBytes: Number(free) }];
    if (!Number.isFinite(sizeBytes + metadata.sizeBytes + metadata.freeBytes))
      throw new Error(`lvs printed something that Zea cannot read: ${row.join().slice(0, 200)}`);
    const backend = attr.startsWith("V") ? `${group}/${pool}` : group;
    return { group, name, sizeBytes, attr, backend, metadata, tags: tags.filter(Boolean) };
  });
}
