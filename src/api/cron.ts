/** Cron lines in a time zone. */
import { Cron } from "croner";
import { memoize } from "../kube/model/memo.ts";

/** The first time of the line after `afterMs`. */
export type NextTime = (afterMs: number) => number;
export type CronFault = { field: "schedule" | "timeZone"; message: string; remedy: string };

const EXAMPLE = 'write minute, hour, day of the month, month and day of the week, such as "0 2 * * *"';

/** Gives the wall-clock date and hour of a time. Throws a RangeError for an unknown zone. Making one is slow. */
export const calendarOf = memoize(
  (timeZone: string) =>
    new Intl.DateTimeFormat("en-US", {
      timeZone,
      hourCycle: "h23",
      year: "numeric",
      month: "numeric",
      day: "numeric",
      hour: "numeric",
      timeZoneName: "longOffset",
    }),
);

/** A fixed time that the clocks skip runs right after the gap, and one that they repeat runs once. */
export function parseCron(line: string, timeZone?: string): NextTime | CronFault {
  return parsed(JSON.stringify([line, timeZone || "UTC"]));
}

/** A schedule is looked at again at each change to a claim of its namespace. */
const parsed = memoize((key) => parse(...(JSON.parse(key) as [string, string])));

function parse(line: string, timezone: string): NextTime | CronFault {
  const fault = (message: string, remedy = EXAMPLE): CronFault => ({ field: "schedule", message, remedy });
  try {
    calendarOf(timezone);
  } catch {
    const message = `${JSON.stringify(timezone)} is no time zone`;
    return { field: "timeZone", message, remedy: "write a name such as Europe/Vienna" };
  }
  if (/^\s*(CRON_)?TZ=/.test(line)) return fault("it names a time zone", "put the zone in timeZone");
  // The library would take a text with a colon for a date, to run once.
  if (!/^(@[a-z]+|[^\s:]+(\s+[^\s:]+){4})$/i.test(line.trim())) return fault(`${JSON.stringify(line)} is no cron line`);
  try {
    const cron = new Cron(line.trim(), { timezone, sloppyRanges: true, fixedTimeRule: "no-wildcard" });
    let known = { afterMs: 0, nextMs: 0 };
    const next: NextTime = (afterMs) => {
      if (afterMs < known.afterMs || afterMs >= known.nextMs)
        known = { afterMs, nextMs: cron.nextRun(new Date(afterMs))?.getTime() ?? Infinity };
      return known.nextMs;
    };
    return next(0) === Infinity ? fault(`${JSON.stringify(line)} names a day that never comes`) : next;
  } catch (error) {
    return fault(`${JSON.stringify(line)} is no cron line (${(error as Error).message.replace(/^Cron\w*: /, "")})`);
  }
}
