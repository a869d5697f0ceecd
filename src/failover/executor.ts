import { blocked } from "../decide/failover/exemptions.ts";
import type { NodeFacts, Notice, Step, Verdict } from "../decide/failover/facts.ts";
import { nodeFacts } from "../decide/failover/objects.ts";
import type { Drbd } from "../drbd/monitor.ts";
import { hasStatus } from "../kube/errors.ts";
import type { Named } from "../kube/model/object.ts";
import type { Clock } from "../runtime/clock.ts";
import { messageOf } from "../runtime/errors.ts";
import type { Logger } from "../runtime/log.ts";
import type { Cluster } from "./cluster.ts";

export type Result = "done" | "gone" | "conflict" | "refused" | "failed" | "dry-run";

/** Receives the agent's events and metrics. */
export type Observer = {
  notice(notice: Notice): void;
  step(step: Step, result: Result): void;
  /** A workload has left a peer, this long after DRBD allowed it. */
  failedOver(how: "release" | "evict", ms: number): void;
};

export type ExecutorOptions = {
  cluster: Cluster;
  drbd: Drbd;
  observer: Observer;
  clock: Clock;
  log: Logger;
  dryRun: boolean;
};

export type Outcome = { againMs: number; results: Map<Step, Result> };

/** Decides from DRBD's current state, and from `node` if that is given. Undefined if the state is not trusted. */
export type Judge = (node?: NodeFacts) => Verdict | undefined;

function subjectOf(step: Step): Named | undefined {
  if (step.do === "demote") return step.notices[0]?.about;
  return "pod" in step ? step.pod : "node" in step ? step.node.ref : step.attachment;
}

const keyOf = (step: Step): string => `${step.do} ${subjectOf(step)?.metadata.uid}`;

/** A demotion shows in the stream a moment after its command has ended, and is not repeated meanwhile. */
const DEMOTION_MS = 10_000;

/** Carries out the decided steps for one incident. */
export class Executor {
  readonly #options: ExecutorOptions;
  /** The steps of the last verdict that failed, or that a dry run has shown. */
  #repeated = new Set<string>();
  readonly #demotedAt = new Map<string, number>();

  constructor(options: ExecutorOptions) {
    this.#options = options;
  }

  /** Decides again after every wait, so that no step rests on state older than DRBD's last event. */
  async carryOut(judgeAll: Judge): Promise<Outcome> {
    const { drbd, observer, clock, dryRun } = this.#options;
    const isDue = (step: Step): boolean =>
      step.do !== "demote" || clock.now() - (this.#demotedAt.get(step.resource) ?? -Infinity) >= DEMOTION_MS;
    const judge: Judge = (node) => {
      const judged = judgeAll(node);
      return judged && { ...judged, steps: judged.steps.filter(isDue) };
    };
    const results = new Map<Step, Result>();
    let verdict = judge();
    for (const notice of verdict?.notices ?? []) observer.notice(notice);
    if (!verdict?.steps.length) return { againMs: verdict?.againMs ?? Infinity, results };

    if (dryRun) for (const step of verdict.steps) results.set(step, "dry-run");
    else {
      const confirmed = new Set(verdict.steps.flatMap(({ resources }) => resources));
      if (!(await drbd.confirm([...confirmed]))) return { againMs: 100, results };
      verdict = judge();
      const [first] = verdict?.steps ?? [];
      if (first?.do === "mark") {
        let node: NodeFacts | undefined;
        const mark = async (): Promise<boolean> => {
          node = nodeFacts(await this.#options.cluster.mark(first));
          return true;
        };
        results.set(first, await this.#attempt(first, mark));
        verdict = node && judge(node);
      }
      const steps = verdict?.steps ?? [];
      // If the report just written completed the evidence, the next step is another `mark`, for the taint. That must be
      // written before any other step.
      const marked = steps[0]?.do !== "mark";
      const ready = steps.filter(({ resources }) => marked && resources.every((name) => confirmed.has(name)));
      await Promise.all(
        ready.map(async (step) => results.set(step, await this.#attempt(step, () => this.#send(step)))),
      );
      if (verdict && ready.length < steps.length) verdict.againMs = 0;
    }

    for (const [step, result] of results) {
      if (result !== "dry-run" || !this.#repeated.has(keyOf(step))) this.#report(step, result);
    }
    const lasting = [...results].filter(([, result]) => result !== "done" && result !== "gone");
    this.#repeated = new Set(lasting.map(([step]) => keyOf(step)));
    return { againMs: verdict?.againMs ?? Infinity, results };
  }

  async #send(step: Step): Promise<boolean> {
    const { cluster, drbd, clock } = this.#options;
    if (step.do === "release") await cluster.setVolumesInUse(step.node, step.volumesInUse);
    else if (step.do === "demote") {
      await drbd.demote(step.resource);
      this.#demotedAt.set(step.resource, clock.now());
    } else if (step.do === "detach") return cluster.delete(step.attachment);
    else if (step.do !== "mark") return cluster[step.do](step.pod);
    return true;
  }

  async #attempt(step: Step, action: () => Promise<boolean>): Promise<Result> {
    const { observer, log } = this.#options;
    try {
      return (await action()) ? "done" : "gone";
    } catch (error) {
      // Another survivor got there first. The next pass finds what is left to do.
      if (hasStatus(error, 409)) return "conflict";
      const [ref, cause] = [subjectOf(step), messageOf(error)];
      const refused = step.do === "evict" && hasStatus(error, 429) && /disruption budget/i.test(cause);
      const again = this.#repeated.has(keyOf(step));
      if (!refused || !again) log.warn({ step: step.do, name: ref?.metadata.name, error: cause }, "a step failed");
      if (ref && refused) {
        const message = `This pod has to move, because ${step.why}. A disruption budget refuses, and the eviction is being retried: ${cause}`;
        observer.notice(blocked({ ref }, "DisruptionBudget", message));
      } else if (ref && again) {
        const message = `Fail-over cannot ${step.do} this ${ref.kind}, and keeps trying: ${cause}`;
        observer.notice({ ...blocked({ ref }, "StepFailed", message), once: `${step.do} ${cause}` });
      }
      return refused ? "refused" : "failed";
    }
  }

  #report(step: Step, result: Result): void {
    const { observer, log } = this.#options;
    observer.step(step, result);
    if (result !== "done" && result !== "dry-run") return;
    const { name, namespace } = subjectOf(step)?.metadata ?? {};
    log.info({ step: step.do, namespace, name, why: step.why }, result === "done" ? "acted" : "dry run: would act");
    if (result === "done") for (const notice of step.notices) observer.notice(notice);
  }
}
