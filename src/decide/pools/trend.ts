/** When a pool will be full, from a few samples of its use. */

/** Milliseconds since 1970, and the bytes that were taken then. A pool that does not change gets no further sample. */
export type Sample = [at: number, bytes: number];

export type PoolForecast =
  | { state: "Unknown"; why: string }
  | { state: "Steady"; bytesPerDay: number }
  | { state: "Filling"; bytesPerDay: number; fullAt: string }
  | { state: "Full" };

export const DAY_MS = 86_400_000;
export const SAMPLE_EVERY_MS = DAY_MS / 8;
/** A pool that is full within this many days is reported. The alerts have the same figure. */
export const WARNING_DAYS = 14;

const DAYS = { least: 2, judged: 7, kept: 30, horizon: 365 };

/** Judges whole days, so that what is written each night and deleted each morning counts as nothing. */
export function forecastPool(samples: readonly Sample[], present: Sample, sizeBytes: number): PoolForecast {
  const [now, bytes] = present;
  if (bytes >= sizeBytes) return { state: "Full" };
  const points = [...samples.filter(([at]) => at < now), present];
  const spanMs = now - (points[0]?.[0] ?? now);
  const days = Math.min(Math.floor(spanMs / DAY_MS), DAYS.judged);
  if (days < DAYS.least) {
    const hours = Math.floor(spanMs / 3_600_000);
    return { state: "Unknown", why: `it takes ${24 * DAYS.least} hours of history, and has ${hours}` };
  }
  const daysAgo = (count: number): number => bytesAt(points, now - count * DAY_MS, sizeBytes);
  const bytesPerDay = Math.round(usualOf(Array.from({ length: days }, (_, day) => daysAgo(day) - daysAgo(day + 1))));
  const daysLeft = (sizeBytes - bytes) / bytesPerDay;
  if (bytesPerDay <= 0 || daysLeft > DAYS.horizon) return { state: "Steady", bytesPerDay };
  return { state: "Filling", bytesPerDay, fullAt: new Date(now + daysLeft * DAY_MS).toISOString() };
}

/** `growths` has the newest day first. One restore or clean-up is no trend, but two days in a row are. */
function usualOf(growths: number[]): number {
  const lately = Math.min(...growths.slice(0, 2));
  const middle = [...growths].sort((a, b) => a - b).slice(1, -1);
  return middle.length === 0 ? lately : Math.max(lately, middle.reduce((sum, one) => sum + one) / middle.length);
}

/**
 * A small difference between two samples may have crept in unnoticed. A large one came just before the second, or there
 * would be a sample of it.
 */
function bytesAt(points: readonly Sample[], time: number, sizeBytes: number): number {
  const next = points.findIndex(([at]) => at >= time);
  const [to, after] = points[next] ?? [time, 0];
  const [from, before] = points[next - 1] ?? [to, after];
  if (from === to) return after;
  const start = Math.abs(after - before) < sizeBytes / 50 ? from : Math.max(from, to - SAMPLE_EVERY_MS);
  return before + ((after - before) * Math.max(time - start, 0)) / (to - start);
}

/** Whether `bytes` is news. */
export function isWorthSampling(samples: readonly Sample[], bytes: number, sizeBytes: number): boolean {
  const last = samples.at(-1);
  return !last || Math.abs(bytes - last[1]) >= Math.max(sizeBytes / 1_000, 2 ** 20);
}

/** Keeps the days that are judged in full, one sample for each earlier day, and one from before those. `coarse` keeps less. */
export function thinned(samples: readonly Sample[], now: number, coarse = false): Sample[] {
  const slotOf = (at: number): number => {
    const days = (now - at) / DAY_MS;
    if (days > (coarse ? DAYS.judged : DAYS.kept)) return -Infinity;
    return coarse || days > DAYS.judged + 1 ? -Math.floor(at / DAY_MS) : at;
  };
  return samples.filter(
    ([at], index) => index === samples.length - 1 || slotOf(at) !== slotOf(samples[index + 1]?.[0] ?? at),
  );
}

export const isForgotten = (samples: readonly Sample[], now: number): boolean =>
  now - (samples.at(-1)?.[0] ?? 0) > DAYS.kept * DAY_MS;
