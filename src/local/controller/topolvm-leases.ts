import { setMaxListeners } from "node:events";
import type { KubeClient } from "../../kube/client.ts";
import { Informer } from "../../kube/informer.ts";
import type { Lease } from "../../kube/model/types.generated.ts";
import { kinds, type Stored } from "../../kube/resources.ts";
import { topolvmLeases } from "../../render/names.ts";
import { type Clock, sleep } from "../../runtime/clock.ts";
import type { Logger } from "../../runtime/log.ts";
import { keyOf } from "./objects.ts";

export type TopolvmLeaseOptions = { client: KubeClient; driver: string; ownLease: string; log: Logger; clock: Clock };

const POLL_MS = 250;
/**
 * Longer than any clock skew in a working cluster. A Lease that was last renewed before this counts as expired at once.
 */
const STALE_MS = 5 * 60_000;

/** Watches TopoLVM's Leases in all namespaces, so that its controller and this one never work at once. */
export class TopolvmLeases {
  readonly informers: Informer<Lease>[];
  readonly #options: TopolvmLeaseOptions;
  /** When each Lease was seen to change, by this process's clock, as in leader election. */
  readonly #renewedAt = new WeakMap<Stored<Lease>, number>();

  constructor(options: TopolvmLeaseOptions) {
    const { client, driver, log, clock } = options;
    this.#options = options;
    this.informers = topolvmLeases(driver).map((name) => {
      const informer = new Informer(client, kinds.Lease, { fieldSelector: `metadata.name=${name}`, log, clock });
      informer.onChange((lease, previous) => {
        const ageMs = clock.date().getTime() - Date.parse(lease?.spec?.renewTime ?? "");
        if (lease && (previous || !(ageMs > STALE_MS))) this.#renewedAt.set(lease, clock.now());
      });
      return informer;
    });
  }

  /** Why this controller must not work now. */
  get obstacle(): string | undefined {
    const { clock, ownLease } = this.#options;
    const held = this.informers
      .flatMap((informer) => informer.list())
      .find((lease) => {
        const { holderIdentity, leaseDurationSeconds = 0 } = lease.spec ?? {};
        const sinceMs = clock.now() - (this.#renewedAt.get(lease) ?? -Infinity);
        return keyOf(lease) !== ownLease && holderIdentity && sinceMs < leaseDurationSeconds * 1000;
      });
    return held && `TopoLVM's controller holds the Lease ${keyOf(held)}; scale its Deployment to 0, and Zea takes over`;
  }

  /** Runs `work` whenever TopoLVM does not, until `signal` aborts. `work` must return once its own signal aborts. */
  async whileUnheld(work: (signal: AbortSignal) => Promise<void>, signal: AbortSignal): Promise<void> {
    const { clock, log } = this.#options;
    let turn = new AbortController();
    for (const informer of this.informers) {
      informer.onChange(() => {
        if (this.obstacle) turn.abort(new Error(this.obstacle));
      });
    }
    await Promise.all(this.informers.map(({ synced }) => synced));
    while (!signal.aborted) {
      if (this.obstacle) log.warn(`waiting: ${this.obstacle}`);
      while (this.obstacle && !signal.aborted) await sleep(clock, POLL_MS, signal);
      turn = new AbortController();
      const ended = AbortSignal.any([signal, turn.signal]);
      setMaxListeners(0, ended);
      if (!ended.aborted) await work(ended);
    }
  }
}
