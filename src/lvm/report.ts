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
const FORMAT = ["--reportformat", "json", "--units", "b", "--nosuffix"];
const REPORT = [
  ...["-a", ...FORMAT],
  ...Object.entries(COLUMNS).flatMap(([report, columns]) => ["--configreport", report, "-o", columns]),
];

/** What LVM knows of an LV without asking the kernel. */
const LISTING = ["-a", ...FORMAT, "-o", "lv_name,lv_size,pool_lv"];

/** Whether an LV is a volume or pool of Zea's. Of any other, only the space that it takes matters. */
type IsOwn = (name: string) => boolean;

export async function readGroup(lvm: Lvm, name: string, isOwn: IsOwn, signal: AbortSignal): Promise<Group> {
  try {
    return parseGroup(await lvm("fullreport", [...REPORT, name], signal), isOwn);
  } catch (error) {
    if (!(error instanceof LvmError) || error.kind !== "other") throw error;
    // LVM fails if it cannot get the state of one LV, and reports the rest. That will do if none of Zea's is left out.
    try {
      const group = parseGroup(error.printed, isOwn);
      const listed = reportIn(await lvm("lvs", [...LISTING, name], signal))[0]?.lv;
      const missed = listed?.filter((row) => !group.lvs.has(row.lv_name ?? "")).map((row) => lvOf(row, isOwn));
      for (const lv of missed ?? []) group.lvs.set(lv.name, lv);
      if (missed) return group;
    } catch {
      // The first failure says more.
    }
    throw error;
  }
}

type Row = Partial<Record<string, string>>;
type Report = { vg: Row[]; pv: Row[]; lv: Row[] }[];

const STRUCTURE = /^\s*([{}[\],]|"\w+": \[)\s*$/;
const ROW = /^\s*\{"(vg|pv|lv|pvseg|seg)_?\w*":.*\},?\s*$/;

/**
 * LVM, its helpers and wrappers such as sudo print lines of their own before, after and inside the JSON. A wrapper's
 * lvm.conf may also put a prefix on each line.
 */
function reportIn(text: string): Report {
  try {
    return (JSON.parse(text) as { report: Report }).report;
  } catch {
    const all = text.split("\n");
    const start = all.findIndex((line) => /"report": \[\s*$/.test(line));
    const prefix = all[start]?.split('"report"')[0]?.trimEnd() ?? "";
    const lines = all.slice(start).map((line) => (line.startsWith(prefix) ? line.slice(prefix.length) : line));
    const kept = lines.filter((line) => STRUCTURE.test(line) || ROW.test(line));
    if (lines.some((line) => /"(vg|pv|lv)_\w+":/.test(line) && !ROW.test(line))) throw new Error("a row is damaged");
    // What follows the object's end may look like structure too.
    let depth = 1;
    const end = kept.findIndex((line) => {
      depth += Number(/[{[]\s*$/.test(line)) - Number(/^\s*[}\]]/.test(line));
      return depth === 0;
    });
    return (JSON.parse(`{${kept.slice(0, end + 1).join("")}`) as { report: Report }).report;
  }
}

/** Throws on anything but one whole report, because a volume that is overlooked would count as deleted. */
export function parseGroup(text: string, isOwn: IsOwn = () => true): Group {
  try {
    const report = reportIn(text);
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
      lvs: new Map(only.lv.map((row) => lvOf(row, isOwn)).map((lv) => [lv.name, lv])),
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

/** The decimal sign is the locale's, if a wrapper has set one. */
const percentOf = (text: unknown): number => Number(String(text).replace(",", ".")) || 0;

function lvOf(row: Row, isOwn: IsOwn): Lv {
  if (!row.lv_name || (isOwn(row.lv_name) && !row.lv_attr)) throw new Error("expected a name and attributes");
  const created = new Date(row.lv_time ?? "");
  return {
    name: row.lv_name,
    sizeBytes: isOwn(row.lv_name) ? whole(row.lv_size) : Math.max(Number(row.lv_size) || 0, 0),
    attr: row.lv_attr ?? "",
    path: row.lv_path ?? "",
    major: Math.max(Number(row.lv_kernel_major) || 0, 0),
    minor: Math.max(Number(row.lv_kernel_minor) || 0, 0),
    tags: row.lv_tags ? row.lv_tags.split(/[,; ]/) : [],
    pool: row.pool_lv ?? "",
    dataPercent: percentOf(row.data_percent),
    metadataPercent: percentOf(row.metadata_percent),
    createdAt: Number.isNaN(created.getTime()) ? undefined : created.toISOString(),
  };
}
