import { setMaxListeners } from "node:events";
import { type Clock, sleep, systemClock } from "../runtime/clock.ts";
import { messageOf } from "../runtime/errors.ts";
import type { Logger } from "../runtime/log.ts";
import type { Call, KubeClient } from "./client.ts";
import { hasStatus } from "./errors.ts";
import type { Lease, LeaseSpec } from "./model/types.generated.ts";
import { kinds, type Stored } from "./resources.ts";

export type LeaseTiming = {
  /** How long others wait after the last renewal that they saw. */
  durationMs: number;
  /** How long the leader goes on without a renewal. The rest of the duration lets its last writes land. */
  deadlineMs: number;
  renewMs: number;
  /** Between attempts to get the lease, and after a renewal that failed. */
  retryMs: number;
};

export type ElectionOptions = {
  client: KubeClient;
  name: string;
  namespace: string;
  identity: string;
  log: Logger;
  clock?: Clock;
  timing?: LeaseTiming;
};

/** One spell of leadership. */
export type Term = {
  signal: AbortSignal;
  /** Throws once the term is over. It reads the clock, so it also holds for a process that was just unfrozen. */
  assertLeading(): void;
  /** The last time that this process went without answers from the API server, on its clock. Its start counts as one. */
  lastOutage?(): { from: number; to: number };
  /** Absent without an election. Each renewal asks `notes` for the Lease's annotations; undefined removes one. */
  lease?: { name: string; namespace: string; holder: string; notes: Map<string, () => string | undefined> };
};

export const DEFAULT_TIMING: LeaseTiming = { durationMs: 15_000, deadlineMs: 10_000, renewMs: 3_000, retryMs: 2_000 };

/** Kubernetes wants six decimal places in a Lease's times. */
export function microTime(date: Date): string {
  return date.toISOString().replace("Z", "000Z");
}

/** Leader election on a Lease. Expiry is timed from when this process saw it change, never by another clock. */
export class Election {
  readonly #options: Required<ElectionOptions>;
  #lease: Stored<Lease> | undefined;
  #seenAt = 0;
  readonly #notes = new Map<string, () => string | undefined>();
  #lastProblem: string | undefined;
  #answeredAt = -Infinity;
  #outage = { from: -Infinity, to: -Infinity };

  constructor(options: ElectionOptions) {
    this.#options = { clock: systemClock, timing: DEFAULT_TIMING, ...options };
  }

  /** Calls `lead` for each term won, until `signal` aborts. `lead` must return once its term's signal aborts. */
  async run(lead: (term: Term) => Promise<void>, signal: AbortSignal): Promise<void> {
    const { clock, timing } = this.#options;
    while (!signal.aborted) {
      const askedAt = clock.now();
      if (await this.#attempt(() => this.#acquire(this.#call(signal)), signal))
        await this.#serve(lead, askedAt, signal);
      await sleep(clock, timing.retryMs, signal);
    }
  }

  async #serve(lead: (term: Term) => Promise<void>, wonAt: number, stop: AbortSignal): Promise<void> {
    const { clock, timing, log, identity, name, namespace } = this.#options;
    const term = new AbortController();
    setMaxListeners(0, term.signal);
    let renewedAt = wonAt;
    const end = (): void => term.abort(new Error("this process is no longer the leader"));
    const assertLeading = (): void => {
      if (clock.now() - renewedAt >= timing.deadlineMs) end();
      term.signal.throwIfAborted();
    };
    const expire = (): (() => void) => clock.after(renewedAt + timing.deadlineMs - clock.now(), end);
    let cancelExpiry = expire();
    stop.addEventListener("abort", end);
    if (stop.aborted) end();

    log.info({ identity }, "leading");
    const lease = { name, namespace, holder: identity, notes: this.#notes };
    const leading = lead({ signal: term.signal, assertLeading, lease, lastOutage: () => this.#lastOutage() }).finally(
      end,
    );
    // A failure ends the term, and is thrown below.
    leading.catch(() => {});
    for (let waitMs = timing.renewMs; ; ) {
      await sleep(clock, waitMs, term.signal);
      if (term.signal.aborted) break;
      const askedAt = clock.now();
      const renewed = await this.#attempt(() => this.#renew(this.#call(term.signal)), term.signal);
      if (renewed === false) end();
      waitMs = renewed ? timing.renewMs : timing.retryMs;
      if (!renewed) continue;
      renewedAt = askedAt;
      cancelExpiry();
      cancelExpiry = expire();
    }
    cancelExpiry();
    stop.removeEventListener("abort", end);
    for (const key of this.#notes.keys()) this.#notes.set(key, () => undefined);
    await leading;
    if (stop.aborted) await this.#attempt(() => this.#release());
    else log.warn({ identity }, "lost the lease; stopped writing");
  }

  async #acquire(call: Call): Promise<boolean> {
    const { client, clock, name, namespace, identity, log } = this.#options;
    const lease = await client.get(kinds.Lease, { name, namespace }, call);
    const before = this.#lease;
    if (lease && lease.metadata.resourceVersion !== before?.metadata.resourceVersion) {
      this.#lease = lease;
      this.#seenAt = clock.now();
    }
    // A deleted Lease is judged as last seen: its holder may not have noticed yet.
    const { holderIdentity, leaseDurationSeconds = 0, leaseTransitions = -1 } = this.#lease?.spec ?? {};
    if (holderIdentity && holderIdentity !== identity && clock.now() - this.#seenAt < leaseDurationSeconds * 1000) {
      if (holderIdentity !== before?.spec?.holderIdentity)
        log.info({ leader: holderIdentity }, "waiting for the lease");
      return false;
    }
    const spec = { acquireTime: microTime(clock.date()), leaseTransitions: leaseTransitions + 1 };
    return this.#write(lease, spec, call);
  }

  async #renew(call: Call): Promise<boolean> {
    const { client, name, namespace, identity } = this.#options;
    if (await this.#write(this.#lease, {}, call)) return true;
    // Someone edited it, or an earlier renewal arrived although its answer did not.
    const lease = await client.get(kinds.Lease, { name, namespace }, call);
    if (lease && lease.spec?.holderIdentity !== identity) return false;
    return this.#write(lease, {}, call);
  }

  /** Lets a successor start at once. */
  async #release(): Promise<boolean> {
    const { client, name, namespace, identity, timing } = this.#options;
    const call = { timeoutMs: timing.retryMs, noRetry: true };
    const lease = await client.get(kinds.Lease, { name, namespace }, call);
    return lease?.spec?.holderIdentity === identity && this.#write(lease, { holderIdentity: "" }, call);
  }

  /** False if another writer came first. */
  async #write(lease: Stored<Lease> | undefined, changes: LeaseSpec, call: Call): Promise<boolean> {
    const { client, clock, name, namespace, identity, timing } = this.#options;
    const spec: LeaseSpec = {
      ...lease?.spec,
      holderIdentity: identity,
      leaseDurationSeconds: Math.ceil(timing.durationMs / 1000),
      renewTime: microTime(clock.date()),
      ...changes,
    };
    const { apiVersion, kind } = kinds.Lease;
    const notes = Object.fromEntries([...this.#notes].map(([key, note]) => [key, note()]));
    const all = Object.entries({ ...lease?.metadata.annotations, ...notes });
    const annotations = Object.fromEntries(all.filter((entry): entry is [string, string] => entry[1] !== undefined));
    try {
      this.#lease = lease
        ? await client.replace({ ...lease, metadata: { ...lease.metadata, annotations }, spec }, call)
        : await client.create({ apiVersion, kind, metadata: { name, namespace, annotations }, spec }, call);
      return true;
    } catch (error) {
      if (hasStatus(error, 409)) return false;
      throw error;
    }
  }

  #lastOutage(): { from: number; to: number } {
    const { clock, timing } = this.#options;
    const [from, to] = [this.#answeredAt, clock.now()];
    if (to - from <= timing.renewMs + timing.retryMs) return this.#outage;
    // An API server that has just come back often stalls again, before every kubelet has got through.
    return { from: from - this.#outage.to < timing.durationMs ? this.#outage.from : from, to };
  }

  #call(signal: AbortSignal): Call {
    return { signal, timeoutMs: this.#options.timing.deadlineMs / 2 };
  }

  /** Undefined when there was no usable answer. */
  async #attempt(step: () => Promise<boolean>, signal?: AbortSignal): Promise<boolean | undefined> {
    try {
      const result = await step();
      this.#lastProblem = undefined;
      this.#outage = this.#lastOutage();
      this.#answeredAt = this.#options.clock.now();
      return result;
    } catch (error) {
      const problem = messageOf(error);
      if (!signal?.aborted && problem !== this.#lastProblem)
        this.#options.log.warn({ error: problem }, "cannot use the lease");
      this.#lastProblem = problem;
      return undefined;
    }
  }
}
