/** What a thick volume really costs, from the arguments that lvcreate gets. */
import { parseArgs } from "node:util";
import type { Group, Lv } from "./report.ts";

export type Layout = {
  /** The data is divided among this many legs. */
  stripes: number;
  /** With copies and parity. Each leg is as large as the others, and on disks of its own. */
  legs: number;
  /** Extents that each leg takes for RAID's own records. */
  overhead: number;
  sharesDisks: boolean;
};

const OPTIONS = {
  type: { type: "string" },
  alloc: { type: "string" },
  stripes: { type: "string", short: "i" },
  mirrors: { type: "string", short: "m" },
} as const;

export function layoutOf(args: readonly string[]): Layout {
  // parseArgs takes quadratic time for a long word that starts with a dash, and no option that counts here is long.
  const { values } = parseArgs({ args: args.map((arg) => arg.slice(0, 64)), options: OPTIONS, strict: false });
  const count = (value: unknown): number | undefined => (/^\d{1,3}$/.test(String(value)) ? Number(value) : undefined);
  const [given, mirrors] = [count(values.stripes) || undefined, count(values.mirrors)];
  const type = String(values.type ?? (mirrors ? "raid1" : "linear"));
  const layout = (stripes: number, legs: number, overhead = 1): Layout => ({
    stripes,
    legs,
    overhead,
    sharesDisks: values.alloc === "anywhere",
  });
  if (/^(raid10?|mirror)$/.test(type)) {
    const stripes = given ?? (type === "raid10" ? 2 : 1);
    return layout(stripes, stripes * ((mirrors || 1) + 1));
  }
  if (/^raid[45]/.test(type)) return layout(given ?? 2, (given ?? 2) + 1);
  if (type.startsWith("raid6")) return layout(given ?? 3, (given ?? 3) + 2);
  if (type.startsWith("raid0")) return layout(given ?? 2, given ?? 2, type === "raid0" ? 0 : 1);
  return layout(given ?? 1, given ?? 1, 0);
}

/** The bytes that a volume takes from its group. */
export function costOf(sizeBytes: number, { stripes, legs, overhead }: Layout, extentBytes: number): number {
  return (Math.ceil(sizeBytes / extentBytes / stripes) + overhead) * legs * extentBytes;
}

/** The largest volume that fits on the group's disks and leaves `spareBytes` free. */
export function largestVolume(group: Group, layout: Layout, spareBytes: number): number {
  const { extentBytes, disks, freeBytes } = group;
  const { legs, stripes, overhead } = layout;
  const onDisks = layout.sharesDisks ? longestLeg(disks, 1) / legs : longestLeg(disks, legs);
  const extents = Math.floor(Math.min(onDisks, (freeBytes - spareBytes) / legs) / extentBytes);
  return Math.max(extents - overhead, 0) * stripes * extentBytes;
}

/** As LVM allocates: side by side on the emptiest disks until one of them is full, and so on. */
function longestLeg(disks: readonly number[], legs: number): number {
  const free = [...disks].sort((a, b) => b - a);
  const step = free[legs - 1];
  if (!step) return 0;
  const left = free.map((bytes, index) => (index < legs ? bytes - step : bytes));
  return step + longestLeg(left, legs);
}

/** The hidden LVs that are the legs of a RAID or mirrored volume. */
export function imagesOf({ lvs }: Group, name: string): Lv[] {
  return [...lvs.values()].filter((lv) => lv.name.startsWith(`[${name}_`) && /_[rm]image_\d+]$/.test(lv.name));
}

/** Bytes taken for each byte that an existing volume grows by. Its options are not recorded, but its legs show. */
export function growthFactor(group: Group, name: string): number {
  const total = imagesOf(group, name).reduce((sum, leg) => sum + leg.sizeBytes, 0);
  return Math.max(total / (group.lvs.get(name)?.sizeBytes || 1), 1);
}
