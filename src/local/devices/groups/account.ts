/** Pure: what the classes of one volume group hold and offer. */

import { isVolumeId } from "../../../api/local-names.ts";
import type { GroupClass } from "../../../api/lvmd/config.ts";
import { type ClassUsage, THIN_FULL_PERCENT } from "../../../api/storage-report.ts";
import {
  ailmentOf,
  isInactive,
  isReadOnly,
  isThick,
  isThin,
  isThinPool,
  zeroesNewChunks,
} from "../../../lvm/attributes.ts";
import { largestVolume, layoutOf } from "../../../lvm/layout.ts";
import { recordInTags } from "../../../lvm/record-tags.ts";
import { type Group, type Lv, mappedBytesOf } from "../../../lvm/report.ts";
import type { ClassStatus, Volume } from "../manager.ts";
import { roundDown, unreadable } from "../store.ts";

/** On an LV from its creation until it is wiped, sized and protected. Such an LV was never handed out. */
export const UNFINISHED = "zea.unfinished";
/** With a name after it, on LVs of classes that share their space with another. */
export const CLASS_TAG = "zea.class=";
/** With a number after it, on an LV that is being erased: its bytes up to that offset are zeros. */
export const ERASED_TAG = "zea.erased-v1=";
/** With a volume's id after it, the name of an LV that holds extents for that volume while they are erased. */
export const RESERVE_PREFIX = "zea-grow-";

export function identityOf(entry: GroupClass): Pick<ClassStatus, "name" | "type" | "isDefault" | "location"> {
  return { name: entry.name, type: entry.type, isDefault: entry.isDefault, location: entry.group };
}

/** Undefined for an LV that is not Zea's to touch. */
export function classOf(lv: Lv, classes: readonly GroupClass[]): GroupClass | undefined {
  if (!isVolumeId(lv.name)) return undefined;
  const fitting = classes.filter(({ pool }) => (pool ? isThin(lv.attr) && lv.pool === pool.name : isThick(lv.attr)));
  return fitting.find(({ name }) => lv.tags.includes(CLASS_TAG + name)) ?? fitting[0];
}

function poolOf(group: Group, { pool }: GroupClass): Lv | undefined {
  const found = pool && group.lvs.get(pool.name);
  return found && isThinPool(found.attr) ? found : undefined;
}

export function erasedBytesOf(lv: Lv): number | undefined {
  const digits = lv.tags.find((tag) => tag.startsWith(ERASED_TAG))?.slice(ERASED_TAG.length) ?? "";
  return /^\d{1,16}$/.test(digits) ? Number(digits) : undefined;
}

export function lacksZeroing(group: Group, entry: GroupClass): boolean {
  const pool = poolOf(group, entry);
  return Boolean(pool && entry.pool?.needsZeroing && !zeroesNewChunks(pool.attr));
}

export const NO_ZEROING =
  "it does not zero new chunks, so volumes would show deleted data; run lvchange --zero y on the pool";

export function fullnessOf(pool: { dataPercent: number; metadataPercent: number }): string | undefined {
  if (pool.dataPercent >= THIN_FULL_PERCENT)
    return `it is ${THIN_FULL_PERCENT}% full or more; extend it, or delete volumes`;
  if (pool.metadataPercent < THIN_FULL_PERCENT) return undefined;
  return `its metadata is ${THIN_FULL_PERCENT}% full or more; extend that with lvextend --poolmetadatasize`;
}

/** Why the class takes nothing new. */
export function problemOf(group: Group, entry: GroupClass): string | undefined {
  const pool = poolOf(group, entry);
  const path = `${entry.group}/${entry.pool?.name}`;
  if (entry.pool && !pool) return `thin pool ${path} does not exist; create it with lvcreate --type thin-pool`;
  if (group.missingDisks > 0) {
    const remedy = "bring it back, or give it up with vgreduce --removemissing";
    return `volume group ${entry.group} has lost a disk, and LVM allows no change; ${remedy}`;
  }
  const trouble =
    pool && (ailmentOf(pool.attr) ?? fullnessOf(pool) ?? (lacksZeroing(group, entry) ? NO_ZEROING : undefined));
  return trouble && `thin pool ${path}: ${trouble}`;
}

/** The bytes that the class may still take from its group or promise from its pool. */
export function roomOf(group: Group, entry: GroupClass): number {
  if (!entry.pool) return Math.max(group.freeBytes - entry.spareBytes, 0);
  let room = entry.pool.ratio * (poolOf(group, entry)?.sizeBytes ?? 0);
  for (const lv of group.lvs.values()) if (lv.pool === entry.pool.name) room -= lv.sizeBytes;
  return roundDown(room, group.extentBytes);
}

export function statusOf(group: Group, entry: GroupClass, classes: readonly GroupClass[]): ClassStatus {
  const [pool, problem] = [poolOf(group, entry), problemOf(group, entry)];
  if (entry.pool && !pool) return unreadable(identityOf(entry), problem ?? "");
  const room = roomOf(group, entry);
  const largest = pool ? room : largestVolume(group, layoutOf(entry.options), entry.spareBytes);
  // Only the pool shows that it is full or has failed. Its volumes look well.
  const ailment = pool && ailmentOf(pool.attr);
  const inherited = ailment && `thin pool ${entry.group}/${pool.name}: ${ailment}`;
  return {
    ...identityOf(entry),
    readable: true,
    problem,
    availableBytes: problem ? 0 : largest,
    groupSizeBytes: group.sizeBytes,
    groupFreeBytes: pool ? group.freeBytes : room,
    pool: pool && { sizeBytes: pool.sizeBytes, dataPercent: pool.dataPercent, metadataPercent: pool.metadataPercent },
    usage: pool && usageOf(group, pool, entry),
    volumes: [...group.lvs.values()]
      .filter((lv) => classOf(lv, classes) === entry)
      .map((lv) => ({ ...volumeOf(lv, entry.name, inherited), usedBytes: usedBytesOf(lv) })),
  };
}

const usedBytesOf = (lv: Lv): number | undefined =>
  isThin(lv.attr) && !isInactive(lv.attr) ? mappedBytesOf(lv) : undefined;

/** `lvs` counts a shared block for each LV that has it. So snapshots alone hold what no writable LV does. */
function usageOf(group: Group, pool: Lv, entry: GroupClass): ClassUsage | undefined {
  if (isInactive(pool.attr)) return undefined;
  const all = [...group.lvs.values()].filter((lv) => lv.pool === pool.name);
  const writable = all.filter(({ attr }) => !isReadOnly(attr));
  const usedBytes = mappedBytesOf(pool);
  const rest = writable.reduce((left, lv) => left - (usedBytesOf(lv) ?? Number.NaN), usedBytes);
  const snapshotBytes = writable.length === all.length ? 0 : Number.isNaN(rest) ? undefined : Math.max(rest, 0);
  return { sizeBytes: pool.sizeBytes, pool: `${entry.group}/${pool.name}`, usedBytes, snapshotBytes, perVolume: true };
}

export function volumeOf(
  lv: Pick<Lv, "name" | "sizeBytes" | "attr" | "path" | "major" | "minor"> & Partial<Lv>,
  deviceClass: string,
  poolProblem: string | undefined,
): Volume {
  const { name: id, sizeBytes, attr, path, major, minor, createdAt } = lv;
  const unfinished = lv.tags?.includes(UNFINISHED) ?? false;
  const record = recordInTags(lv.tags ?? []);
  return {
    id,
    deviceClass,
    sizeBytes,
    readOnly: isReadOnly(attr),
    problem: ailmentOf(attr) ?? poolProblem,
    createdAt,
    ...(unfinished && { unfinished }),
    ...(record && { record }),
    lv: { attr, path, major, minor, isActive: !isInactive(attr) },
  };
}
