import type { Finding } from "../kube/model/conditions.ts";
import { some } from "../runtime/model/words.ts";

export const met = (message: string, reason = "AsExpected"): Finding => ({ status: "True", reason, message });
export const unmet = (reason: string, message: string): Finding => ({ status: "False", reason, message });
export const unknown = (reason: string, message: string): Finding => ({ status: "Unknown", reason, message });

/** `otherwise` if every part is met. If not, the first unmet part gives the reason, and each gives a line. */
export function allOf(parts: readonly Finding[], otherwise: Finding): Finding {
  const open = parts.filter(({ status }) => status !== "True");
  const [first] = open;
  if (!first) return otherwise;
  const status = open.some(({ status }) => status === "False") ? "False" : "Unknown";
  return { status, reason: first.reason, message: some([...new Set(open.map(({ message }) => message))], "\n", 10) };
}

/** `Ready` is never Unknown: what has not been seen to work does not count as working. */
export function readiness(parts: readonly Finding[], message: string): Finding {
  const sum = allOf(parts, met(message));
  return sum.status === "Unknown" ? { ...sum, status: "False" } : sum;
}

export { counted, some } from "../runtime/model/words.ts";
