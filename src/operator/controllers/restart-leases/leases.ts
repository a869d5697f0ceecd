import { hasRejoined } from "../../../decide/disruption/interruptions.ts";
import { hasStatus } from "../../../kube/errors.ts";
import type { Next } from "../../../kube/queue.ts";
import { kinds } from "../../../kube/resources.ts";
import { FIELD_MANAGER } from "../../../render/names.ts";
import { RESTART_LABEL, restartLease, restartLeaseName } from "../../../render/restart-lease.ts";
import { eachAtOnce } from "../../../runtime/at-once.ts";
import { InTurn } from "../../../runtime/in-turn.ts";
import { type Context, perTerm } from "../../manager/context.ts";
import { Listeners } from "../../manager/listeners.ts";
import { readLayout } from "../rollout/health.ts";
import { usageResult } from "../usage/results.ts";
import { type Announced, isDue, isServing, planLease } from "./plan.ts";

const PACE = { width: 16, afterFailure: "goOn" } as const;
const POLL_MS = 3_000;

/** Tells the fail-over agents of a planned restart before it begins, and takes that back once the node has rejoined. */
export class RestartLeases {
  /** Notified when there is one more Lease to delete later. */
  readonly added = new Listeners();
  readonly #context: Context;
  readonly #announced = new Map<string, Announced>();
  readonly #locks = new InTurn();
  #loaded = false;

  constructor(context: Context) {
    this.#context = context;
  }

  /**
   * `anew` restarts the Lease's time, and is only for a satellite that works. Otherwise a pod that is replaced over
   * and over could put off a fail-over for ever.
   */
  announce(node: string, anew: boolean): Promise<void> {
    const { caches, client, clock, options, signal } = this.#context;
    return this.#locks.run([node], async () => {
      const cluster = caches.cluster();
      if (!cluster) return;
      // Recorded first, because a creation that gets no answer may have happened.
      this.#announced.set(node, { at: (anew ? undefined : this.#announced.get(node)?.at) ?? clock.now() });
      this.added.notify();
      const lease = restartLease(node, options.namespace, cluster);
      const create = (): Promise<unknown> => client.create(lease, { manager: FIELD_MANAGER, signal });
      try {
        await create();
      } catch (error) {
        if (!hasStatus(error, 409)) throw error;
        if (anew) await this.#delete(node).then(create);
      }
    });
  }

  /** For a change of the addresses over which running satellites replicate. */
  async announceRerouting(nodes: string[]): Promise<void> {
    const usage = usageResult(this.#context).current;
    const holding = [...new Set(nodes)].filter((node) => !usage || usage.nodes.get(node)?.volumes.length);
    const serving = holding.filter((node) => isServing(this.#context, node));
    await eachAtOnce(serving, PACE, (node) => this.announce(node, false));
  }

  /** Deletes the Leases that have served their purpose. */
  async withdraw(): Promise<Next> {
    const context = this.#context;
    if (!this.#loaded) await this.#loadExisting();
    const announced = [...this.#announced];
    const due = new Set(announced.flatMap(([node, one]) => (isDue(context, node, one) ? node : [])));
    const layout = due.size > 0 ? await readLayout(context, [...due]) : undefined;
    const rejoined = (node: string): boolean =>
      !!layout && hasRejoined(layout, node, (peer) => context.caches.isNodeUp(peer));
    await eachAtOnce(announced, PACE, ([node, one]) =>
      this.#locks.run([node], async () => {
        if (this.#announced.get(node) !== one) return;
        const next = planLease(context, node, one, due.has(node) ? rejoined(node) : undefined);
        if (next) return void this.#announced.set(node, next);
        await this.#delete(node);
        this.#announced.delete(node);
      }),
    );
    return this.#announced.size > 0 ? { afterMs: POLL_MS } : "onChange";
  }

  async #loadExisting(): Promise<void> {
    const { client, clock, options, signal } = this.#context;
    const scope = { namespace: options.namespace, labelSelector: RESTART_LABEL };
    for (const { spec } of await client.list(kinds.Lease, scope, { signal })) {
      const node = spec?.holderIdentity;
      if (node && !this.#announced.has(node)) this.#announced.set(node, { at: clock.now() });
    }
    this.#loaded = true;
  }

  #delete(node: string): Promise<boolean> {
    const { client, options, signal } = this.#context;
    return client.delete(kinds.Lease, { name: restartLeaseName(node), namespace: options.namespace }, { signal });
  }
}

export const restartLeases = perTerm((context: Context) => new RestartLeases(context));
