/** Whether the VolumeSchedules take their snapshots. */

import type { VolumeSchedule } from "../../api/schedule.ts";
import { conditionOf } from "../../kube/model/conditions.ts";
import { compareText } from "../../kube/model/object.ts";
import { brief } from "../../reasons/catalogue.ts";
import { shellWord } from "../../runtime/model/words.ts";
import type { Problem } from "./problem.ts";

export type ScheduleEntry = {
  /** `NAMESPACE/NAME`. */
  name: string;
  schedule: string;
  timeZone?: string | undefined;
  state: "Failing" | "Suspended" | "Running" | "Ready" | "New";
  /** Why it is failing. */
  reason?: string;
  message?: string;
  claims?: number | undefined;
  snapshots?: number | undefined;
  lastSuccessfulTime?: string | undefined;
  nextScheduleTime?: string | undefined;
};

/** As long as the alert ZeaScheduleFailing allows. */
const LATE_MS = 10 * 60_000;

/** A controller that is down leaves a status that looks fine, so the time is checked here. */
function faultOf(schedule: VolumeSchedule, now: Date): Pick<Problem, "reason" | "message"> | undefined {
  const { metadata, spec, status } = schedule;
  if (spec.suspend) return undefined;
  const time = status ? status.nextScheduleTime : metadata.creationTimestamp;
  if (time && now.getTime() - Date.parse(time) > LATE_MS) return brief("ScheduleOverdue", { time });
  const ready = conditionOf(schedule, "Ready", "False");
  return ready && { reason: ready.reason, message: ready.message };
}

/** Failing ones first. */
export function listSchedules(schedules: readonly VolumeSchedule[], now: Date): ScheduleEntry[] {
  const entries = schedules.map((one): ScheduleEntry => {
    const { metadata, spec, status } = one;
    const { phase, claims, snapshots, lastSuccessfulTime, nextScheduleTime } = status ?? {};
    const fault = faultOf(one, now);
    const resting = spec.suspend ? "Suspended" : status ? "Ready" : "New";
    return {
      name: `${metadata.namespace}/${metadata.name}`,
      schedule: spec.schedule,
      timeZone: spec.timeZone,
      state: fault ? "Failing" : phase === "Running" ? "Running" : resting,
      ...fault,
      ...{ claims, snapshots, lastSuccessfulTime, nextScheduleTime },
    };
  });
  return entries.sort((a, b) => Number(!a.reason) - Number(!b.reason) || compareText(a.name, b.name));
}

export function scheduleProblems(entries: readonly ScheduleEntry[], zeaNamespace: string): Problem[] {
  return entries.flatMap(({ name, reason, message = "", lastSuccessfulTime }): Problem[] => {
    if (!reason) return [];
    const [namespace = "", own = ""] = name.split("/");
    const command =
      reason === "ScheduleOverdue"
        ? `kubectl -n ${shellWord(zeaNamespace)} logs deployment/zea-protect-controller`
        : `kubectl -n ${shellWord(namespace)} describe volumeschedule ${shellWord(own)}`;
    const last = `Last success: ${lastSuccessfulTime ?? "never"}.`;
    return [
      { severity: "warning", kind: "schedule", name, reason, message: `${message.split("\n")[0]} ${last}`, command },
    ];
  });
}
