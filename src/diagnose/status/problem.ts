import type { ReasonCode } from "../../reasons/catalogue.ts";
import { groupBy } from "../../runtime/model/group.ts";

/** One line of trouble in `zea status`. */
export type Problem = {
  severity: "error" | "warning";
  /** Such as `node` and its name. Problems that differ in name alone are shown as one. */
  kind: string;
  name: string;
  /** The code in the runbook. */
  reason: string;
  message: string;
  /** What to run next. */
  command?: string | undefined;
};

/** For a reason that `zea status` words itself, so that objects with the same fault share a line. */
export const worded = (reason: ReasonCode, message: string): Pick<Problem, "reason" | "message"> => ({
  reason,
  message,
});

export function groupProblems(problems: Problem[]): [Problem, ...Problem[]][] {
  return [...groupBy(problems, ({ kind, message }) => `${kind}: ${message}`).values()];
}
