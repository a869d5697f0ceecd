/** Pure: the next step of a move that has begun. */
import { isGivenUp, type MovePhase, type MoveRecord, type MoveReport } from "../../../api/local-move.ts";
import { type Diagnosis, diagnosis } from "../../../reasons/catalogue.ts";
import { saysErasing } from "../../../reasons/logical-volume.ts";

export type End = {
  report: MoveReport;
  /** Why its node or its volume cannot be relied on now. */
  problem: string | undefined;
};

export type Facts = {
  record: MoveRecord;
  to: string;
  /** The claim and its PersistentVolume are as they were, and the claim still asks for this move. */
  isWanted: boolean;
  source: End & { nodeExists: boolean };
  copy: End & { isMade: boolean };
  /** For how long `troubleOf` has had something to say. */
  troubledMs: number;
};

export type Step =
  | { act: "wait"; why: Diagnosis }
  | { act: "enter"; phase: MovePhase; round?: number }
  /** Enter `Stopping` if the pods can follow. */
  | { act: "beginStop" }
  | { act: "evict" }
  | { act: "rebind" }
  | { act: "awaitPods" }
  | { act: "removeSource" }
  | { act: "discardCopy" }
  | { act: "keepBoth"; detail: string };

/** After this long without progress, the pods get the old volume back. */
export const GIVE_UP_STOP_MS = 60_000;

export function troubleOf({
  record,
  to,
  source,
  copy,
}: Pick<Facts, "record" | "to" | "source" | "copy">): string | undefined {
  const said = (node: string, { report }: End): string | undefined =>
    report.problem && `node ${node}: ${report.problem}`;
  const isHeld = record.phase === "Stopping" && record.pods?.length === 0 && source.report.inUse;
  const holder = isHeld
    ? `node ${record.from}: its pods are gone, but something else has it mounted, such as a container with a hostPath above the kubelet's directory; restart that`
    : undefined;
  return copy.problem ?? source.problem ?? said(to, copy) ?? said(record.from, source) ?? holder;
}

export function nextStep(facts: Facts): Step {
  const { record, to, source, copy, isWanted } = facts;
  const { from, round, returned } = record;
  const trouble = troubleOf(facts);
  const stalled = (detail: string): Step => ({ act: "wait", why: diagnosis("MoveStalled", { from, to, detail }) });
  const keepBoth = (detail: string): Step => ({ act: "keepBoth", detail });
  const copying: Step = { act: "wait", why: diagnosis("CopyingVolume", { from, to }) };

  switch (record.phase) {
    case "Copying":
      if (!isWanted) return { act: "enter", phase: "Cancelled" };
      if (returned) return { act: "wait", why: diagnosis("PodNotScheduled", { from, to, detail: returned }) };
      if (isGivenUp(record)) return { act: "wait", why: diagnosis("TooManyStops", { to }) };
      if (saysErasing(trouble)) return { act: "wait", why: diagnosis("CopyingVolume.erasing", { detail: trouble }) };
      if (trouble) return stalled(trouble);
      return source.report.caughtUp ? { act: "beginStop" } : copying;
    case "Stopping":
      if (!isWanted) return { act: "enter", phase: "Cancelled" };
      if (copy.report.sealed && source.report.fenced && !copy.problem) return { act: "enter", phase: "Switching" };
      if (trouble && facts.troubledMs >= GIVE_UP_STOP_MS) return { act: "enter", phase: "Copying", round: round + 1 };
      if (trouble) return stalled(trouble);
      return source.report.fenced && source.report.caughtUp
        ? { act: "evict" }
        : { act: "wait", why: diagnosis("StoppingPods", {}) };
    case "Switching":
    case "Returning":
      return { act: "rebind" };
    case "Scheduling":
      return { act: "awaitPods" };
    case "Proving":
      if (!source.nodeExists) return keepBoth(`node ${from} no longer exists`);
      if (!source.report.proof)
        return trouble ? stalled(trouble) : { act: "wait", why: diagnosis("ProvingCopy", { from, to }) };
      if (source.report.proof !== copy.report.sealed) return keepBoth("the old volume differs from what was copied");
      return copy.problem ? stalled(copy.problem) : { act: "enter", phase: "Removing" };
    case "Removing":
      return source.nodeExists ? { act: "removeSource" } : keepBoth(`node ${from} no longer exists`);
    case "Cancelled":
      // Even half a copy is worth keeping until the old volume is known to be there.
      if (!copy.isMade || source.report.released) return { act: "discardCopy" };
      if (!source.nodeExists) return keepBoth(`node ${from} no longer exists, and the copy may be incomplete`);
      if (source.problem || source.report.problem) return stalled(source.problem ?? source.report.problem ?? "");
      return { act: "wait", why: diagnosis("CancellingMove", { from }) };
  }
}
