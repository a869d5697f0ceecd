/** The trial of one class: its steps in order, each timed and with a time limit, and then the removal. */

import type { Source } from "../../../cluster/connection.ts";
import { messageOf } from "../../../runtime/errors.ts";
import { some } from "../../../runtime/model/words.ts";
import { type Explanation, whyStuck } from "./cause.ts";
import { type Leftovers, type Removal, removeAll } from "./removal.ts";
import { Steps, type TrialSpec } from "./steps.ts";
import { Failure, withTimeout } from "./wait.ts";

/** Part of the JSON. Each is a method of `Steps`. */
const STEPS = ["create", "write", "read", "read-elsewhere", "grow", "snapshot", "restore"] as const;

type StepName = (typeof STEPS)[number] | "remove";
type Ending = Explanation & { result: "passed" | "failed" | "skipped" };
/** A step that was skipped has no time. */
export type StepResult = Ending & { step: StepName; seconds?: number | undefined };
export type Trial = { storageClass: string; steps: StepResult[] };

export type TrialListener = {
  begins(storageClass: string, step: StepName): void;
  ends(storageClass: string, result: StepResult): void;
};
export type TrialContext = { source: Source; removal: Removal; listener: TrialListener; signal: AbortSignal };

/** If `signal` aborts, the remaining steps are skipped. The clean-up still runs. */
export async function tryClass(spec: TrialSpec, { source, removal, listener, signal }: TrialContext): Promise<Trial> {
  const { owner, timeoutMs } = spec;
  const trial: Trial = { storageClass: spec.storageClass.metadata.name, steps: [] };
  const steps = new Steps(source, spec);

  async function timed(step: StepName, work: () => Promise<Ending | (() => Promise<Ending>)>): Promise<StepResult> {
    listener.begins(trial.storageClass, step);
    const start = performance.now();
    const outcome = await work();
    const seconds = Math.round((performance.now() - start) / 100) / 10;
    // Finding the cause is not part of the step's time.
    const ending = typeof outcome === "function" ? await outcome() : outcome;
    const result = { step, ...ending, ...(ending.result !== "skipped" && { seconds }) };
    trial.steps.push(result);
    listener.ends(trial.storageClass, result);
    return result;
  }

  async function attempt(step: (typeof STEPS)[number]): Promise<Ending | (() => Promise<Ending>)> {
    steps.signal = withTimeout(timeoutMs, signal);
    steps.waiting = undefined;
    try {
      const said = await steps[step]();
      return typeof said === "string" ? { result: "passed", message: said } : { result: "skipped", message: said.skip };
    } catch (error) {
      if (signal.aborted) return { result: "skipped", message: "interrupted" };
      if (error instanceof Failure || !steps.signal.aborted) return { result: "failed", message: messageOf(error) };
      return () => timedOut(source, steps.waiting, timeoutMs);
    }
  }

  let blocked: string | undefined;
  for (const step of STEPS) {
    if (signal.aborted) break;
    if (blocked) {
      trial.steps.push({ step, result: "skipped", message: blocked });
      continue;
    }
    const { result } = await timed(step, () => attempt(step));
    if (result === "failed") blocked = `${step} failed`;
    else if (result === "skipped" && step === "create") blocked = "there is no volume";
  }
  await timed("remove", async () => {
    // Clean up even if no object is known to exist: the response to a create may have been lost.
    const remains = await removeAll(owner, steps.made, removal);
    if (remains) return async () => ({ result: "failed", ...(await whyLeft(source, remains)) });
    return steps.made[0]
      ? { result: "passed", message: "nothing is left" }
      : { result: "skipped", message: "nothing was made" };
  });
  return trial;
}

async function timedOut(source: Source, waiting: Steps["waiting"], timeoutMs: number): Promise<Ending> {
  const why = waiting && (waiting.error ? { message: waiting.error } : await whyStuck(source, waiting.object));
  const waited = `Waited ${timeoutMs / 1000} s for ${waiting?.what ?? "the API server"}.`;
  const message = `${waited} ${why?.message ?? "No cause was found."}`;
  return { ...why, result: "failed", message, remedy: why ? why.remedy : "If it is only slow, raise --step-timeout." };
}

export async function whyLeft(source: Source, { left, error }: Leftovers): Promise<Explanation> {
  const going = left.find(({ metadata }) => metadata.deletionTimestamp) ?? left.at(-1);
  // For a terminating claim `zea why` explains how to save the data, which does not apply here.
  const asked = going?.kind === "PersistentVolumeClaim" ? undefined : going;
  const cause = error ?? (asked && (await whyStuck(source, asked))?.message);
  const names = left.map(({ kind, metadata }) => `${kind} ${metadata.name}`);
  return {
    message: `Not removed: ${some(names) || "whatever was made"}${cause ? `: ${cause}` : "."}`,
    remedy: "Once that is mended, the next run removes what is left.",
  };
}
