/** Which of a series of copies to keep. */
import { calendarOf } from "../api/cron.ts";
import type { Keep } from "../api/schedule.ts";

const DAY_MS = 86_400_000;
/** 1970 began on a Thursday. */
const DAYS_SINCE_MONDAY = 3;

function periodsOf(ms: number, timeZone: string): Record<Exclude<keyof Keep, "last">, string | number> {
  const parts = calendarOf(timeZone).formatToParts(ms);
  const { year, month, day, hour, timeZoneName } = Object.fromEntries(parts.map(({ type, value }) => [type, value]));
  const daily = Date.UTC(Number(year), Number(month) - 1, Number(day)) / DAY_MS;
  return {
    // The offset tells apart the hour that comes twice when the clocks go back.
    hourly: `${daily} ${hour} ${timeZoneName}`,
    daily,
    weekly: Math.floor((daily + DAYS_SINCE_MONDAY) / 7),
    monthly: `${year} ${month}`,
  };
}

/**
 * Both lists are newest first. Each rule keeps the newest item of so many periods, and counts only periods that have
 * one: so nothing expires just because time passes. The newest item is always kept. Pass only good items, of one source.
 */
export function retain<T>(
  items: readonly T[],
  timeOf: (item: T) => number,
  keep: Keep,
  timeZone?: string,
): { kept: T[]; expired: T[] } {
  const sorted = [...items].sort((a, b) => timeOf(b) - timeOf(a));
  const wanted = new Set(sorted.slice(0, Math.max(keep.last ?? 0, 1)));
  const rules = (["hourly", "daily", "weekly", "monthly"] as const)
    .filter((name) => keep[name])
    .map((name) => ({ name, seen: new Set<string | number>() }));
  for (const item of rules.length > 0 ? sorted : []) {
    const periods = periodsOf(timeOf(item), timeZone || "UTC");
    for (const { name, seen } of rules) {
      if (seen.has(periods[name]) || seen.size >= (keep[name] ?? 0)) continue;
      seen.add(periods[name]);
      wanted.add(item);
    }
  }
  return { kept: sorted.filter((item) => wanted.has(item)), expired: sorted.filter((item) => !wanted.has(item)) };
}
