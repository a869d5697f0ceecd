import { setMaxListeners } from "node:events";
import { CLUSTERS } from "../../../cluster/kinds.ts";
import { obstaclesAmong, PREDECESSOR_PODS } from "../../../decide/predecessor.ts";
import { EventRecorder } from "../../../kube/events.ts";
import { Informer } from "../../../kube/informer.ts";
import type { Term } from "../../../kube/leader.ts";
import type { Pod } from "../../../kube/model/types.generated.ts";
import { kinds } from "../../../kube/resources.ts";
import { FIELD_MANAGER } from "../../../render/names.ts";
import { sleep } from "../../../runtime/clock.ts";
import type { Dependencies } from "../../manager/options.ts";

/** Events are kept for an hour. */
const REMIND_MS = 600_000;

/**
 * Keeps this operator from working while Piraeus's does. The Lease is not enough: that one may run without an election,
 * or in another namespace. The status is the old operator's meanwhile, so the reason goes to the log and into an event.
 */
export class Predecessor {
  /** What is waited for, or undefined before that is known. */
  obstacles: string[] | undefined;
  readonly #pods: Informer<Pod>;
  readonly #dependencies: Dependencies;
  readonly #listeners = new Set<() => void>();

  constructor(dependencies: Dependencies) {
    this.#dependencies = dependencies;
    const { client, log } = dependencies;
    this.#pods = new Informer<Pod>(client, kinds.Pod, { labelSelector: PREDECESSOR_PODS, log });
  }

  /** Why `obstacles` is not known yet. */
  get problem(): string {
    return this.#pods.problem ?? "not listed yet";
  }

  async run(signal: AbortSignal): Promise<void> {
    const { client, options, log, clock, metrics } = this.#dependencies;
    const pods = this.#pods;
    const watching = pods.run(signal);
    await pods.synced;
    const events = new EventRecorder({ client, controller: FIELD_MANAGER, instance: options.identity, log, clock });
    let changed = new AbortController();
    const judge = (): void => {
      const obstacles = obstaclesAmong(pods.list(), options.namespace);
      if (obstacles.join() === this.obstacles?.join()) return;
      if (obstacles.length === 0 && this.obstacles) log.info("no longer waiting for Piraeus");
      this.obstacles = obstacles;
      metrics.waiting.set(Math.min(obstacles.length, 1));
      for (const listener of this.#listeners) listener();
      changed.abort();
    };
    signal.addEventListener("abort", () => changed.abort());
    if (!signal.aborted) judge();
    pods.onChange(judge);
    while (!signal.aborted) {
      changed = new AbortController();
      if (this.obstacles?.length) await this.#announce(events, `Zea waits: ${this.obstacles.join("; ")}`, signal);
      await sleep(clock, REMIND_MS, changed.signal);
    }
    await watching;
  }

  /** Resolves once nothing is in the way, or `signal` aborts. */
  gone(signal: AbortSignal): Promise<void> {
    return new Promise((resolve) => this.#once(() => this.obstacles?.length === 0, signal, resolve));
  }

  /**
   * Calls `work` for each period of `term` in which nothing is in the way. The Lease is kept in between, so an old
   * operator that comes back by accident does not get it, and with it the chance to restart every satellite at once.
   */
  async share(term: Term, work: (period: Term) => Promise<void>): Promise<void> {
    for (await this.gone(term.signal); !term.signal.aborted; await this.gone(term.signal)) {
      const period = new AbortController();
      const { signal } = period;
      setMaxListeners(0, signal);
      const end = (): void => period.abort(term.signal.reason ?? new Error("Piraeus Operator runs again"));
      this.#once(() => this.obstacles?.length !== 0, term.signal, end);
      const assertLeading = (): void => {
        term.assertLeading();
        signal.throwIfAborted();
      };
      await work({ ...term, signal, assertLeading });
    }
  }

  #once(holds: () => boolean, signal: AbortSignal, then: () => void): void {
    const look = (): void => {
      if (!signal.aborted && !holds()) return;
      this.#listeners.delete(look);
      signal.removeEventListener("abort", look);
      then();
    };
    this.#listeners.add(look);
    signal.addEventListener("abort", look);
    look();
  }

  async #announce(events: EventRecorder, message: string, signal: AbortSignal): Promise<void> {
    const { client, log } = this.#dependencies;
    log.warn(message);
    const clusters = await client.list(CLUSTERS, {}, { signal }).catch(() => []);
    for (const one of clusters) events.record(one, { type: "Warning", reason: "WaitingForPiraeus", message }, signal);
  }
}
