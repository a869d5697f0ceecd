import type { LinstorClient } from "../../../linstor/client.ts";
import { measurePools, PATIENCE_MS } from "../../../linstor/measure.ts";
import { isThin, type LinstorPool } from "../../../linstor/model/objects.ts";
import { type Clock, sleep } from "../../../runtime/clock.ts";
import { messageOf } from "../../../runtime/errors.ts";
import type { Logger } from "../../../runtime/log.ts";
import { groupBy } from "../../../runtime/model/group.ts";

export type GaugeOptions = {
  client(): LinstorClient;
  /** Those that the operator knows of. */
  pools(): LinstorPool[];
  onFigures(pools: LinstorPool[]): void;
  /** The node has become `silent` or has `failedDisks`, or no longer. */
  onNode(name: string): void;
  timeoutMs: number;
  clock: Clock;
  log: Logger;
  signal: AbortSignal;
};

/** A satellite keeps what `lvs` said for 10 s, so a change shows within 25 s. */
export const MEASURE_EVERY_MS = 15_000;
/** A late satellite that is asked on its own counts as silent after this long. At first it has had 12 s already. */
const SILENT_AFTER_MS = { first: 5_000, later: 30_000 };
/** Each request ties up a thread of a satellite that hangs, so it gets no more of them than LINSTOR itself sends. */
const ASK_AGAIN_MS = 180_000;
/** Each holds a connection. */
const MAX_AWAITED = 16;

/** The satellite files an error report for each look at a failed pool. LINSTOR's own, every three minutes, is enough. */
const haveAllFailed = (thin: LinstorPool[]): boolean =>
  thin.length > 0 && thin.every(({ total_capacity }) => total_capacity === 0);

/** Keeps the pools' figures current, apart from all other reading, so that a satellite that hangs delays nothing else. */
export class PoolGauge {
  /** Connected nodes that do not say how full their thin pools are. */
  readonly silent = new Set<string>();
  /** Nodes on which DRBD has given up the disk of a replica in a thick pool. */
  readonly failedDisks = new Set<string>();
  readonly #options: GaugeOptions;
  /** Late nodes, which are asked on their own. */
  readonly #awaited = new Set<string>();
  #busy = false;
  #round = 0;

  constructor(options: GaugeOptions) {
    this.#options = options;
  }

  /** Never fails. `LinstorView` reports a controller that does not answer. */
  async measure(): Promise<void> {
    if (this.#busy) return;
    this.#busy = true;
    // No cache lies between a failed disk and LINSTOR, so every second round is enough to show it within 30 s.
    const reads = [this.#readFigures(), this.#round++ % 2 === 0 && this.#readFailedDisks()];
    for (const result of await Promise.allSettled(reads)) {
      if (result.status === "rejected")
        this.#options.log.debug({ error: messageOf(result.reason) }, "cannot measure pools");
    }
    this.#busy = false;
  }

  async #readFigures(): Promise<void> {
    const { client, pools, onFigures, timeoutMs, signal } = this.#options;
    const byNode = groupBy(pools(), ({ node_name }) => node_name.toLowerCase());
    const asked = [...byNode].filter(([name, own]) => !this.#awaited.has(name) && !haveAllFailed(own.filter(isThin)));
    const nodes = asked.length < byNode.size ? asked.map(([name]) => name) : undefined;
    const measurement = await measurePools(client(), { nodes, timeoutMs, signal });
    onFigures(measurement.pools);
    if (this.#awaited.size + measurement.late.length > MAX_AWAITED) return;
    for (const name of measurement.late) void this.#await(name);
  }

  /** One request at a time, until two in a row are quick. A single quick answer may come from the satellite's cache. */
  async #await(name: string): Promise<void> {
    const { clock, signal } = this.#options;
    this.#awaited.add(name);
    for (let quick = 0, silentAfterMs = SILENT_AFTER_MS.first; ; silentAfterMs = SILENT_AFTER_MS.later) {
      const askedAt = clock.now();
      const cancel = clock.after(silentAfterMs, () => this.#mark(this.silent, name, true));
      const answered = await this.#askAlone(name);
      cancel();
      const tookMs = clock.now() - askedAt;
      if (answered) this.#mark(this.silent, name, false);
      quick = tookMs < PATIENCE_MS / 2 ? quick + 1 : 0;
      // An early failure is a node that went offline or a controller that did, and `LinstorView` reports both.
      if (answered ? quick === 2 : tookMs < ASK_AGAIN_MS / 2) break;
      if (tookMs < MEASURE_EVERY_MS) await sleep(clock, MEASURE_EVERY_MS - tookMs, signal);
    }
    this.#awaited.delete(name);
    this.#mark(this.silent, name, false);
  }

  async #askAlone(name: string): Promise<boolean> {
    const { client, onFigures, signal } = this.#options;
    try {
      onFigures(await client().viewPools({ nodes: [name], timeoutMs: ASK_AGAIN_MS, signal }));
      return true;
    } catch {
      return false;
    }
  }

  /** LINSTOR never asks about a thick pool by itself, so the first sign of its failure is that of a replica. */
  async #readFailedDisks(): Promise<void> {
    const { client, pools, timeoutMs, signal } = this.#options;
    const thick = pools().filter((pool) => !isThin(pool) && !["FILE", "DISKLESS"].includes(pool.provider_kind));
    const names = thick.map(({ storage_pool_name }) => storage_pool_name);
    const replicas = await client().viewSkippedDisks(names, { timeoutMs, signal });
    const nodes = new Set(replicas.map(({ node_name }) => node_name.toLowerCase()));
    for (const name of [...this.failedDisks, ...nodes]) this.#mark(this.failedDisks, name, nodes.has(name));
  }

  #mark(nodes: Set<string>, name: string, member: boolean): void {
    if (nodes.has(name) === member) return;
    if (member) nodes.add(name);
    else nodes.delete(name);
    this.#options.onNode(name);
  }
}
