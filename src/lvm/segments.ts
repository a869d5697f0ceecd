/** Where on the disks volumes are, and what their growth takes there. */
import type { Lvm } from "./command.ts";
import { imagesOf } from "./layout.ts";
import type { Group, Lv } from "./report.ts";

/** `areas` lie side by side, as stripes. `disk` is escaped, so that LVM takes it as an argument. */
export type Segment = { lv: string; areas: { disk: string; extents: string }[] };

export async function readSegments(lvm: Lvm, group: string): Promise<Segment[]> {
  const options = ["-a", "--segments", "--noheadings", "-O", "lv_name,seg_start", "-o", "lv_name,seg_pe_ranges"];
  return parseSegments(await lvm("lvs", [...options, group]));
}

/** Leaves out segments that lie on other LVs, as those of a RAID volume lie on its images. */
export function parseSegments(text: string): Segment[] {
  return text.split("\n").flatMap((line) => {
    const [lv = "", ...ranges] = line.trim().split(/\s+/);
    const areas = ranges.flatMap((range) => {
      const [, disk, extents] = /^(\/.+):(\d+-\d+)$/.exec(range) ?? [];
      return disk && extents ? { disk: disk.replace(/[:@]/g, "\\$&"), extents } : [];
    });
    return areas.length > 0 ? { lv, areas } : [];
  });
}

/** What lvextend takes to bring a volume to a size: `bytes` in all, in equal parts on `legs` different disks. */
export function extensionOf(
  group: Group,
  segments: readonly Segment[],
  lv: Lv,
  sizeBytes: number,
): { legs: number; bytes: number; currentDisks: string[] } {
  const own = segments.filter((segment) => segment.lv === lv.name || segment.lv.startsWith(`[${lv.name}_`));
  const images = imagesOf(group, lv.name);
  const legs = images.length || (own.at(-1)?.areas.length ?? 1);
  const stripes = images[0] ? Math.round(lv.sizeBytes / images[0].sizeBytes) : legs;
  const extentsPerLeg = Math.ceil((sizeBytes - lv.sizeBytes) / group.extentBytes / stripes);
  const currentDisks = [...new Set(own.flatMap(({ areas }) => areas.map(({ disk }) => disk)))];
  return { legs, bytes: extentsPerLeg * legs * group.extentBytes, currentDisks };
}
