import type { LinstorClient } from "../../linstor/client.ts";
import { measurePools } from "../../linstor/measure.ts";
import { isThin, type LinstorPool } from "../../linstor/model/objects.ts";
import type { Clock } from "../../runtime/clock.ts";
import { messageOf } from "../../runtime/errors.ts";
import type { Logger } from "../../runtime/log.ts";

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
/** A late satellite that is asked on its own counts as silent after this long. */
const SILENT_AFTER_MS = 5_000;
/** Each request ties up a thread of a satellite that hangs, so it gets no more of them than LINSTOR itself sends. */
const ASK_AGAIN_MS = 180_000;
/** Each holds a connection. */
const MAX_AWAITED = 16;

/** Keeps the pools' figures current, apart from all other reading, so that a satellite that hangs delays nothing else. */
export class PoolGauge {
  /** Connected nodes that do not say how full their thin pools are. */
  readonly silent = new Set<string>();
  /** Nodes on which DRBD has given up the disk of a replica in a thick pool. */
  readonly failedDisks = new Set<string>();
  readonly #options: GaugeOptions;
  /** Late nodes, each with a request of its own under way. */
  readonly #awaited = new Set<string>();
  #busy = false;

  constructor(options: GaugeOptions) {
    this.#options = options;
  }

  /** Never fails: whether the controller answers is for the view to say. */
  async measure(): Promise<void> {
    if (this.#busy) return;
    this.#busy = true;
    for (const result of await Promise.allSettled([this.#readFigures(), this.#readFailedDisks()])) {
      if (result.status === "rejected")
        this.#options.log.debug({ error: messageOf(result.reason) }, "cannot measure pools");
    }
    this.#busy = false;
  }

  async #readFigures(): Promise<void> {
    const { client, pools, onFigures, timeoutMs, signal } = this.#options;
    const others = (): string[] =>
      pools()
        .map(({ node_name }) => node_name.toLowerCase())
        .filter((name) => !this.#awaited.has(name));
    const nodes = this.#awaited.size > 0 ? others() : undefined;
    const measurement = await measurePools(client(), { nodes, timeoutMs, signal });
    onFigures(measurement.pools);
    if (this.#awaited.size + measurement.late.length > MAX_AWAITED) return;
    for (const name of measurement.late) void this.#await(name);
  }

  async #await(name: string): Promise<void> {
    const { client, onFigures, clock, signal } = this.#options;
    this.#awaited.add(name);
    const cancel = clock.after(SILENT_AFTER_MS, () => this.#mark(this.silent, name, true));
    for (let waiting = true; waiting; ) {
      const askedAt = clock.now();
      try {
        onFigures(await client().viewPools({ nodes: [name], timeoutMs: ASK_AGAIN_MS, signal }));
        waiting = false;
      } catch {
        // An early failure is a node that went offline or a controller that did, and the view tells of both.
        waiting = clock.now() - askedAt > ASK_AGAIN_MS / 2;
      }
    }
    cancel();
    this.#awaited.delete(name);
    this.#mark(this.silent, name, false);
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
