// What a VolumeSchedule's schema cannot say.
import { labelKeyProblem, labelValueProblem } from "../../kube/model/labels.ts";
import { parseCron } from "../cron.ts";
import { error, type Problem, quote } from "../problem.ts";
import type { ScheduleSpec } from "../schedule.ts";

export function* checkSchedule({ schedule, timeZone, keep, backup, selector = {} }: ScheduleSpec): Iterable<Problem> {
  const cron = parseCron(schedule, timeZone);
  if (typeof cron !== "function") yield error(["spec", cron.field], cron.message, cron.remedy);
  if (!Object.values(keep).some(Boolean))
    yield error(["spec", "keep"], "it keeps nothing", "write, for example, last: 7");
  if (backup && !Object.values(backup.keep).some(Boolean))
    yield error(["spec", "backup", "keep"], "it keeps nothing", "write, for example, daily: 14");

  const tests = [
    ...Object.entries(selector.matchLabels ?? {}).map(([key, value]) => ({ key, operator: "In", values: [value] })),
    ...(selector.matchExpressions ?? []),
  ];
  const path = ["spec", "selector"];
  for (const { key, operator, values = [] } of tests) {
    const remedy = "write it as the claims have it";
    const keyProblem = labelKeyProblem(key);
    if (keyProblem) yield error(path, `the key ${quote(key)} ${keyProblem}`, remedy);
    for (const value of values) {
      const problem = labelValueProblem(value);
      if (problem) yield error(path, `the value ${quote(value)} ${problem}`, remedy);
    }
    if (operator.endsWith("In") !== values.length > 0)
      yield error(
        path,
        `the values for ${quote(key)} do not fit ${operator}`,
        "give values to In and NotIn, and only those",
      );
  }
}
