import { hasRejoined } from "../../../decide/disruption/interruptions.ts";
import { isStopping } from "../../../decide/nodes/availability.ts";
import { DETECTION_MS } from "../../../drbd/model/state.ts";
import { hasStatus } from "../../../kube/errors.ts";
import type { Pod } from "../../../kube/model/types.generated.ts";
import type { Next } from "../../../kube/queue.ts";
import { kinds, type Stored } from "../../../kube/resources.ts";
import { FIELD_MANAGER } from "../../../render/names.ts";
import { RESTART_LABEL, RESTART_LIMIT_MS, restartLease, restartLeaseName } from "../../../render/restart-lease.ts";
import { eachAtOnce } from "../../../runtime/at-once.ts";
import { InTurn } from "../../../runtime/in-turn.ts";
import { type Context, perTerm } from "../../manager/context.ts";
import { Listeners } from "../../manager/listeners.ts";
import { placementResults } from "../placement/results.ts";
import { connectedPods } from "../registration/results.ts";
import { readLayout } from "../rollout/health.ts";
import { isStuck } from "../rollout/tracker.ts";
import { usageResult } from "../usage/results.ts";

const PACE = { width: 16, afterFailure: "goOn" } as const;
const POLL_MS = 3_000;
/** How long a new pod may keep failing before the node's workloads are let fail over. That is three restarts. */
const STUCK_MS = 60_000;

/** On the operator's clock. A new leader starts the times anew, which only keeps a Lease longer. */
type Announced = { at: number; rejoinedAt?: number | undefined; stuck?: { uid: string; at: number } | undefined };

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

  /** For a pod that is ending. Unless the rollout has ended it, this comes late, but seconds before an agent acts. */
  async announceStopped(node: string): Promise<Next> {
    if (this.#context.caches.isNodeUp(node) && this.#isComingBack(node)) await this.announce(node, false);
    return "onChange";
  }

  /** For a change of the addresses over which running satellites replicate. */
  async announceRerouting(nodes: string[]): Promise<void> {
    const usage = usageResult(this.#context).current;
    const holding = [...new Set(nodes)].filter((node) => !usage || usage.nodes.get(node)?.volumes.length);
    await eachAtOnce(
      holding.filter((node) => this.#isServing(node)),
      PACE,
      (node) => this.announce(node, false),
    );
  }

  /** Deletes the Leases that have served their purpose. */
  async withdraw(): Promise<Next> {
    const { caches, clock } = this.#context;
    await this.#loadExisting();
    const announced = [...this.#announced];
    const isDue = ([node, { rejoinedAt = -Infinity }]: [string, Announced]): boolean =>
      this.#isServing(node) && clock.now() - rejoinedAt >= DETECTION_MS;
    const due = new Set(announced.filter(isDue).map(([node]) => node));
    const layout = due.size > 0 ? await readLayout(this.#context) : undefined;

    const isOver = (node: string, one: Announced): boolean => {
      if (!this.#isComingBack(node)) return true;
      if (!this.#isServing(node)) {
        one.rejoinedAt = undefined;
        return this.#keepsFailing(node, one);
      }
      one.stuck = undefined;
      if (clock.now() - one.at >= RESTART_LIMIT_MS) return true;
      if (due.has(node)) {
        const rejoined = layout !== undefined && hasRejoined(layout, node, (peer) => caches.isNodeUp(peer));
        // DRBD shows a broken connection as sound until it notices, so it has to say so twice.
        if (rejoined && one.rejoinedAt !== undefined) return true;
        one.rejoinedAt = rejoined ? clock.now() : undefined;
      }
      return false;
    };
    await eachAtOnce(announced, PACE, ([node, one]) =>
      this.#locks.run([node], async () => {
        if (this.#announced.get(node) !== one || !isOver(node, one)) return;
        await this.#delete(node);
        this.#announced.delete(node);
      }),
    );
    return this.#announced.size > 0 ? { afterMs: POLL_MS } : "onChange";
  }

  /** A pod that crashes runs now and then, so its first failure counts until it serves or is replaced. */
  #keepsFailing(node: string, one: Announced): boolean {
    const { caches, clock } = this.#context;
    const satellite = caches.satellites.get(node);
    const pod = satellite && caches.satellitePods(satellite).find(({ metadata }) => !metadata.deletionTimestamp);
    if (one.stuck?.uid !== pod?.metadata.uid) one.stuck = undefined;
    if (pod && isStuck(pod)) one.stuck ??= { uid: pod.metadata.uid, at: clock.now() };
    return one.stuck !== undefined && clock.now() - one.stuck.at >= STUCK_MS;
  }

  async #loadExisting(): Promise<void> {
    if (this.#loaded) return;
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

  #isComingBack(node: string): boolean {
    const { caches } = this.#context;
    const satellite = caches.satellites.get(node);
    if (!caches.cluster() || !caches.nodes.get(node)) return false;
    return satellite ? !isStopping(satellite) : placementResults(this.#context).get(node)?.wanted !== false;
  }

  #isServing(node: string): boolean {
    const { caches } = this.#context;
    const satellite = caches.satellites.get(node);
    const isConnected = ({ metadata }: Stored<Pod>): boolean =>
      !metadata.deletionTimestamp && connectedPods(this.#context).get(node) === metadata.uid;
    return satellite !== undefined && caches.satellitePods(satellite).some(isConnected);
  }
}

export const restartLeases = perTerm((context: Context) => new RestartLeases(context));
