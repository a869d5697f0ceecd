/** One volume group, read with one command. */
import { type Lvm, LvmError } from "./command.ts";
import type { MetadataArea } from "./record-tags.ts";

export type Lv = {
  name: string;
  sizeBytes: number;
  /** `lv_attr`, which attributes.ts reads. */
  attr: string;
  path: string;
  major: number;
  minor: number;
  tags: string[];
  pool: string;
  dataPercent: number;
  metadataPercent: number;
  createdAt: string | undefined;
};

/** Of a thin pool, or of a thin volume that is active. */
export function mappedBytesOf({ sizeBytes, dataPercent }: Pick<Lv, "sizeBytes" | "dataPercent">): number {
  return Math.round((sizeBytes * dataPercent) / 100);
}

export type Group = {
  sizeBytes: number;
  freeBytes: number;
  extentBytes: number;
  missingDisks: number;
  metadata?: MetadataArea | undefined;
  /** The free bytes of each physical volume that LVM may allocate from. */
  disks: number[];
  /** Hidden parts included, whose names are in brackets. */
  lvs: Map<string, Lv>;
};

const COLUMNS = {
  vg: "vg_size,vg_free,vg_extent_size,vg_missing_pv_count,vg_mda_size,vg_mda_free",
  pv: "pv_free,pv_attr",
  lv: "lv_name,lv_size,lv_attr,lv_path,lv_kernel_major,lv_kernel_minor,lv_tags,pool_lv,data_percent,metadata_percent,lv_time",
  // These two cannot be left out.
  pvseg: "pvseg_start",
  seg: "seg_start",
};
const REPORT = [
  ...["-a", "--reportformat", "json", "--units", "b", "--nosuffix"],
  ...Object.entries(COLUMNS).flatMap(([report, columns]) => ["--configreport", report, "-o", columns]),
];

export async function readGroup(lvm: Lvm, name: string, signal: AbortSignal): Promise<Group> {
  return parseGroup(await lvm("fullreport", [...REPORT, name], signal));
}

type Row = Partial<Record<string, string>>;

/** Throws on anything but one whole report, because a volume that is overlooked would count as deleted. */
export function parseGroup(text: string): Group {
  try {
    const { report } = JSON.parse(text) as { report: { vg: Row[]; pv: Row[]; lv: Row[] }[] };
    const [only, second] = report;
    const group = only?.vg[0];
    if (!only || !group || second) throw new Error("expected one volume group");
    return {
      sizeBytes: whole(group.vg_size),
      freeBytes: whole(group.vg_free),
      extentBytes: whole(group.vg_extent_size),
      missingDisks: whole(group.vg_missing_pv_count),
      ...(group.vg_mda_size && {
        metadata: { sizeBytes: Number(group.vg_mda_size), freeBytes: Number(group.vg_mda_free) },
      }),
      disks: only.pv.filter((pv) => /^a.-/.test(pv.pv_attr ?? "")).map((pv) => whole(pv.pv_free)),
      lvs: new Map(only.lv.map(lvOf).map((lv) => [lv.name, lv])),
    };
  } catch {
    const start = JSON.stringify(text.trim().slice(0, 80));
    throw new LvmError(
      "cannotRun",
      `LVM's report cannot be read (it starts with ${start}); use lvm2 2.02.163 or later`,
    );
  }
}

function whole(text: string | undefined): number {
  if (!/^\d{1,20}$/.test(text ?? "")) throw new Error("expected a number");
  return Number(text);
}

function lvOf(row: Row): Lv {
  if (!row.lv_name || !row.lv_attr) throw new Error("expected a name and attributes");
  const created = new Date(row.lv_time ?? "");
  return {
    name: row.lv_name,
    sizeBytes: whole(row.lv_size),
    attr: row.lv_attr,
    path: row.lv_path ?? "",
    major: Math.max(Number(row.lv_kernel_major) || 0, 0),
    minor: Math.max(Number(row.lv_kernel_minor) || 0, 0),
    tags: row.lv_tags ? row.lv_tags.split(",") : [],
    pool: row.pool_lv ?? "",
    dataPercent: Number(row.data_percent) || 0,
    metadataPercent: Number(row.metadata_percent) || 0,
    createdAt: Number.isNaN(created.getTime()) ? undefined : created.toISOString(),
  };
}
