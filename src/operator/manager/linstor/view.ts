import { isDeepStrictEqual } from "node:util";
import type { Target } from "../../../cluster/linstor/locator.ts";
import { isOnline } from "../../../decide/nodes/availability.ts";
import { percentUsed } from "../../../decide/pools/capacity.ts";
import type { Term } from "../../../kube/leader.ts";
import type { CallOptions, LinstorClient } from "../../../linstor/client.ts";
import { poolKey } from "../../../linstor/measure.ts";
import type { LinstorNode, LinstorPool } from "../../../linstor/model/objects.ts";
import { backoffMs, sleep } from "../../../runtime/clock.ts";
import { messageOf } from "../../../runtime/errors.ts";
import { Listeners } from "../listeners.ts";
import type { Dependencies } from "../options.ts";
import { MEASURE_EVERY_MS, PoolGauge } from "./gauge.ts";
import type { Link } from "./link.ts";

export type NodeState = { node: LinstorNode; pools: LinstorPool[] };

/** Until the first answer nothing is known, which is not the same as a controller that is down. */
export type Reach = { is: "unknown" } | { is: "up"; version: string } | { is: "down"; why: string };

type ViewOptions = Dependencies & { link: Link; term: Term };

/** Requests to read a node again are collected for this long, and go out as one. */
const BATCH_GAP_MS = 200;
/** One lost answer changes no status. */
const FAILURES_UNTIL_DOWN = 2;
const READ_TIMEOUT_MS = 10_000;

/**
 * LINSTOR's nodes and pools, shared by all reconcilers. Its events say nothing of connections, so it is polled. One loop
 * reads what exists, so an older answer can never overwrite a newer one. It never waits for a satellite: the pools'
 * figures come from the `gauge`, which also keeps those in the controller's memory current.
 */
export class LinstorView {
  reach: Reach = { is: "unknown" };
  readonly gauge: PoolGauge;
  readonly #options: ViewOptions;
  readonly #reachListeners = new Listeners();
  readonly #nodeListeners = new Listeners<[name: string, asked: boolean]>();
  readonly #nodes = new Map<string, NodeState>();
  #requested: { name: string; resolve: () => void }[] = [];
  #target: Target | string | undefined;
  #allReadAt = -Infinity;
  #nodesReadAt = -Infinity;
  #measureAt = -Infinity;
  #idle = new AbortController();

  constructor(options: ViewOptions) {
    this.#options = options;
    this.gauge = new PoolGauge({
      ...options,
      ...this.#call(),
      client: () => this.client,
      pools: () => this.pools(),
      onFigures: (pools) => this.#storeFigures(pools, false),
      onNode: (name) => this.#nodeListeners.notify(name, false),
    });
  }

  /** Watches `reach`. */
  onReach(listener: () => void): void {
    this.#reachListeners.add(listener);
  }

  /** Watches nodes and their pools. `name` is in lower case. `asked` means that `reread` or `measure` found the change. */
  onNode(listener: (name: string, asked: boolean) => void): void {
    this.#nodeListeners.add(listener);
  }

  /** Throws once the term is over, so fetch it for each call. */
  get client(): LinstorClient {
    this.#options.term.assertLeading();
    return this.#options.link.client;
  }

  /** Undefined means that LINSTOR has no such node. While that cannot be known, this throws. */
  node(name: string): NodeState | undefined {
    if (this.reach.is !== "up") throw new Error("the LINSTOR controller does not answer");
    return this.#nodes.get(name.toLowerCase());
  }

  /** As last seen. Check `reach` first. */
  nodes(): LinstorNode[] {
    return [...this.#nodes.values()].map(({ node }) => node);
  }

  /** As last seen, even if the controller has gone since. */
  pools(): LinstorPool[] {
    return [...this.#nodes.values()].flatMap(({ pools }) => pools);
  }

  /** The node as it is now, for use after a write: one that failed may have taken effect as well. */
  async reread(name: string): Promise<NodeState | undefined> {
    if (this.reach.is === "up" && !this.#options.term.signal.aborted) {
      await new Promise<void>((resolve) => {
        this.#requested.push({ name, resolve });
        this.#idle.abort();
      });
    }
    this.#options.term.signal.throwIfAborted();
    return this.node(name);
  }

  /** Has the node's satellite look at its thin pools now. Only this answer says why one has failed. */
  async measure(name: string): Promise<LinstorPool[]> {
    const pools = await this.client.viewPools({ nodes: [name], ...this.#call() });
    this.#storeFigures(pools, true);
    return pools;
  }

  /** To be called when the controller may have moved or come back. */
  relocate(): void {
    const target = this.#options.link.locator.target();
    const moved = !isDeepStrictEqual(target, this.#target);
    this.#target = target;
    if (moved) this.#setReach({ is: "unknown" });
    if (this.reach.is !== "up") this.#idle.abort();
  }

  async run(): Promise<void> {
    const { term, clock, link, options } = this.#options;
    const { signal } = term;
    signal.addEventListener("abort", () => this.#idle.abort());
    const release = (batch: { resolve: () => void }[]): void => {
      for (const { resolve } of batch) resolve();
    };
    this.relocate();
    let failures = 0;
    while (!signal.aborted) {
      this.#idle = new AbortController();
      const target = this.#target;
      const batch = this.#requested.splice(0);
      try {
        const reach = await this.#read(
          target,
          batch.map(({ name }) => name),
          failures > 0,
        );
        if (isDeepStrictEqual(target, this.#target)) this.#setReach(reach);
        failures = 0;
      } catch (error) {
        const settled = ++failures >= FAILURES_UNTIL_DOWN || typeof target === "string";
        if (settled && !signal.aborted && isDeepStrictEqual(target, this.#target))
          this.#setReach({ is: "down", why: messageOf(error) });
      }
      if (failures > 0) {
        this.#requested.unshift(...batch);
        if (this.reach.is !== "up") release(this.#requested.splice(0));
        await sleep(clock, backoffMs(failures, 250, 5_000), this.#idle.signal);
        continue;
      }
      release(batch);
      if (batch.length > 0) await sleep(clock, BATCH_GAP_MS, signal);
      if (clock.now() >= this.#measureAt) {
        this.#measureAt = clock.now() + Math.min(MEASURE_EVERY_MS, options.resyncMs);
        void this.gauge.measure();
      }
      const dueAt = Math.min(this.#nodesReadAt + options.linstor.nodePollMs, this.#allReadAt + options.resyncMs);
      await sleep(clock, Math.min(dueAt, this.#measureAt) - clock.now(), this.#idle.signal);
    }
    release(this.#requested.splice(0));
    link.close();
  }

  #call(): { signal: AbortSignal; timeoutMs: number } {
    const { term, options } = this.#options;
    return { signal: term.signal, timeoutMs: Math.min(READ_TIMEOUT_MS, options.linstor.timeoutMs) };
  }

  async #read(target: Target | string | undefined, names: string[], afterFailure: boolean): Promise<Reach> {
    const { link, clock, term, options } = this.#options;
    if (typeof target !== "object") throw new Error(target);
    const call = this.#call();
    const now = clock.now();

    if (this.reach.is !== "up" || afterFailure || now >= this.#allReadAt + options.resyncMs) {
      await link.connect(term.signal, target);
      const { version } = await link.client.version(call);
      const nodes = await link.client.listNodes(call);
      this.#store(nodes, await link.client.viewPools({ cached: true, ...call }), new Set(names));
      this.#forgetAbsent(this.#nodes.keys(), nodes);
      this.#allReadAt = this.#nodesReadAt = now;
      return { is: "up", version };
    }
    const reach = this.reach;
    if (now >= this.#nodesReadAt + options.linstor.nodePollMs) {
      await this.#readNodes(undefined, names, call);
      this.#nodesReadAt = now;
    } else await this.#readNodes(names, names, call);
    return reach;
  }

  /** Reads the nodes in `filter`, or all, and then the pools of those that were asked for or have changed. */
  async #readNodes(filter: string[] | undefined, asked: string[], call: CallOptions): Promise<void> {
    const { client } = this.#options.link;
    const nodes = await client.listNodes({ nodes: filter, ...call });
    const wanted = new Set(asked);
    const changed = nodes.filter((node) => {
      const key = node.name.toLowerCase();
      const known = this.#nodes.get(key);
      if (!known || wanted.has(key) || !isDeepStrictEqual(node, known.node)) return true;
      known.node = node;
      return false;
    });
    // The controller may have been replaced between two polls.
    const isNewMismatch = (node: LinstorNode): boolean =>
      node.connection_status === "VERSION_MISMATCH" &&
      this.#nodes.get(node.name.toLowerCase())?.node.connection_status !== node.connection_status;
    if (changed.some(isNewMismatch)) this.#allReadAt = -Infinity;
    const pools = await client.viewPools({ nodes: changed.map(({ name }) => name), cached: true, ...call });
    this.#store(changed, pools, wanted);
    this.#forgetAbsent(filter ?? this.#nodes.keys(), nodes);
  }

  #store(nodes: LinstorNode[], pools: LinstorPool[], asked: Set<string>): void {
    const states = new Map(nodes.map((node): [string, NodeState] => [node.name.toLowerCase(), { node, pools: [] }]));
    for (const pool of pools) states.get(pool.node_name.toLowerCase())?.pools.push(pool);
    for (const [key, state] of states) {
      const before = this.#nodes.get(key);
      // Kept even if equal: the next poll then most likely brings the very same objects, which compare at no cost.
      this.#nodes.set(key, state);
      if (!isDeepStrictEqual(state, before)) this.#nodeListeners.notify(key, asked.has(key));
    }
  }

  /** A thin pool in use changes all the time, so listeners hear only of a new size or another whole percent. */
  #storeFigures(measured: LinstorPool[], asked: boolean): void {
    for (const pool of measured) {
      const { free_capacity, total_capacity } = pool;
      const key = pool.node_name.toLowerCase();
      const state = this.#nodes.get(key);
      const known = state?.pools.find((one) => poolKey(one) === poolKey(pool));
      if (!state || !isOnline(state.node) || !known || total_capacity === undefined) continue;
      if (known.free_capacity === free_capacity && known.total_capacity === total_capacity) continue;
      const pools = state.pools.map((one) => (one === known ? { ...one, free_capacity, total_capacity } : one));
      this.#nodes.set(key, { ...state, pools });
      if (known.total_capacity !== total_capacity || percentUsed(known) !== percentUsed(pool))
        this.#nodeListeners.notify(key, asked);
    }
  }

  #forgetAbsent(keys: Iterable<string>, found: LinstorNode[]): void {
    const present = new Set(found.map(({ name }) => name.toLowerCase()));
    for (const key of [...keys])
      if (!present.has(key) && this.#nodes.delete(key)) this.#nodeListeners.notify(key, false);
  }

  #setReach(reach: Reach): void {
    const before = this.reach;
    if (isDeepStrictEqual(reach, before)) return;
    this.reach = reach;
    if (reach.is === "up") this.#options.log.info({ version: reach.version }, "LINSTOR answers");
    if (reach.is === "down" && typeof this.#target === "object")
      this.#options.log.warn({ error: reach.why }, "LINSTOR does not answer");
    this.#reachListeners.notify();
  }
}
