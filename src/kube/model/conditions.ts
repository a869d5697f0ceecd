import { timestamp } from "./object.ts";
import type { Condition } from "./types.generated.ts";

/** What a reconciler has found, before it gets its times. */
export type ConditionResult = { status: "True" | "False" | "Unknown"; reason: string; message: string };

const MAX_MESSAGE_LENGTH = 8_000;

/** Sets or removes the conditions in `findings`, and keeps the others. A transition time moves only when the status does. */
export function withConditions(
  conditions: Condition[] | undefined,
  findings: Record<string, ConditionResult | undefined>,
  observedGeneration: number | undefined,
  now: Date,
): Condition[] {
  const byType = new Map(conditions?.map((condition) => [condition.type, condition]));
  for (const [type, finding] of Object.entries(findings)) {
    if (!finding) {
      byType.delete(type);
      continue;
    }
    const { status, reason, message } = finding;
    const before = byType.get(type);
    byType.set(type, {
      type,
      status,
      reason,
      message: message.length > MAX_MESSAGE_LENGTH ? `${message.slice(0, MAX_MESSAGE_LENGTH)}...` : message,
      observedGeneration,
      lastTransitionTime: before?.status === status ? before.lastTransitionTime : timestamp(now),
    });
  }
  return [...byType.values()];
}

type WithConditions = {
  metadata: { generation?: number };
  status?: { conditions?: Condition[] | undefined } | undefined;
};

/** The condition, unless it speaks of an earlier generation. */
export function currentCondition({ metadata, status }: WithConditions, type: string): Condition | undefined {
  const found = conditionOf({ status }, type);
  return found?.observedGeneration === metadata.generation ? found : undefined;
}

type Reporting<C> = { status?: { conditions?: C[] | undefined } | undefined } | null | undefined;

/** Whichever generation it speaks of. With `status`, only if it has that one. */
export function conditionOf<C extends { type: string; status: string }>(
  object: Reporting<C>,
  type: string,
  status?: ConditionResult["status"],
): C | undefined {
  return object?.status?.conditions?.find((one) => one.type === type && (!status || one.status === status));
}

export function isTrue(object: Reporting<{ type: string; status: string }>, type: string): boolean {
  return conditionOf(object, type, "True") !== undefined;
}
