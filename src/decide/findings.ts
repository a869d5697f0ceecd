import type { ConditionResult } from "../kube/model/conditions.ts";
import type { ReasonCode } from "../reasons/catalogue.ts";
import { some } from "../runtime/model/words.ts";

export const met = (message: string, reason = "AsExpected"): ConditionResult => ({ status: "True", reason, message });
export const unmet = (reason: ReasonCode, message: string): ConditionResult => ({ status: "False", reason, message });
export const unknown = (reason: ReasonCode, message: string): ConditionResult => ({
  status: "Unknown",
  reason,
  message,
});

/** Passes on the reason of a decision, or of a status that was stored. */
export function unmetBecause({ reason }: { reason: string }, message: string): ConditionResult {
  return { status: "False", reason, message };
}

/** `otherwise` if every part is met. If not, the first unmet part gives the reason, and each gives a line. */
export function allOf(parts: readonly ConditionResult[], otherwise: ConditionResult): ConditionResult {
  const open = parts.filter(({ status }) => status !== "True");
  const [first] = open;
  if (!first) return otherwise;
  const status = open.some(({ status }) => status === "False") ? "False" : "Unknown";
  return { status, reason: first.reason, message: some([...new Set(open.map(({ message }) => message))], "\n", 10) };
}

/** `Ready` is never Unknown: what has not been seen to work does not count as working. */
export function readiness(parts: readonly ConditionResult[], message: string): ConditionResult {
  const sum = allOf(parts, met(message));
  return sum.status === "Unknown" ? { ...sum, status: "False" } : sum;
}
