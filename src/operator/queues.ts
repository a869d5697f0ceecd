import { type Next, WorkQueue } from "../kube/queue.ts";
import { messageOf } from "../runtime/errors.ts";
import { reconcileCluster } from "./controllers/cluster/reconcile.ts";
import { connectionReconciler } from "./controllers/connections/setup.ts";
import { reconcilePlacement } from "./controllers/placement/reconcile.ts";
import { reconcileController } from "./controllers/properties/setup.ts";
import { satelliteStatusReconciler } from "./controllers/registration/status.ts";
import { Announcements } from "./controllers/restart-leases/leases.ts";
import { Rollout } from "./controllers/rollout/reconcile.ts";
import { reconcileSatellite } from "./controllers/satellite/reconcile.ts";
import { summariseClusters } from "./controllers/summary/clusters.ts";
import { summariseConfigurations } from "./controllers/summary/configurations.ts";
import { topologyReconciler } from "./controllers/topology/setup.ts";
import { countUsage } from "./controllers/usage/setup.ts";
import { Silences } from "./controllers/usage/silence.ts";
import type { Context } from "./manager/context.ts";

/** The key of a reconciler that has only one thing to look after. */
export const ALL = "all";

const RECHECK: Next = { afterMs: 100 };

/**
 * One queue a reconciler, and how one's result prompts the next. Work in Kubernetes and work in LINSTOR never share a
 * queue, so a slow LINSTOR delays no object's repair.
 */
export class Queues {
  readonly all: WorkQueue[] = [];
  /** Features' queues whose work has to be done before the cluster turns `Ready`. */
  readonly beforeReady: WorkQueue[] = [];
  readonly cluster: WorkQueue;
  readonly controller: WorkQueue;
  readonly placement: WorkQueue;
  readonly satellite: WorkQueue;
  readonly registration: WorkQueue;
  readonly topology: WorkQueue;
  readonly connections: WorkQueue;
  readonly rollout: WorkQueue;
  /** Takes the node of a satellite's pod that is ending. */
  readonly stopped: WorkQueue;
  readonly usage: WorkQueue;
  readonly summary: WorkQueue;
  /** Called when it has been decided anew whether a node is to have a satellite. */
  onPlaced = (_name: string): void => {};
  readonly #context: Context;
  #started = false;

  constructor(context: Context) {
    this.#context = context;
    const summarise = (): void => this.soon(this.summary);
    const register = (name: string): void => {
      this.registration.add(name);
      summarise();
    };
    const placed = (name: string): void => {
      register(name);
      this.onPlaced(name);
    };
    const afterRegistration = (): void => this.soon(this.summary, this.rollout, this.connections);
    const onUsage = (name: string): void => {
      this.registration.add(name, "routine");
      if (!context.reports.placements.get(name)?.wanted) this.placement.add(name, "routine");
    };
    const silences = new Silences(context);
    const announcements = new Announcements(context);
    const [rollout, connections] = [new Rollout(context, announcements), connectionReconciler(context)];

    this.cluster = this.create("cluster", 1, () => reconcileCluster(context), summarise);
    this.controller = this.create("controller", 1, () => reconcileController(context), summarise);
    this.placement = this.create("placement", 16, (name) => reconcilePlacement(context, name), placed);
    this.satellite = this.create("satellite", 16, (name) => reconcileSatellite(context, name), register);
    // Wide, since LINSTOR holds a node's creation for a second if its satellite does not answer yet.
    this.registration = this.create(
      "registration",
      96,
      satelliteStatusReconciler(context, () => this.placement.busy),
      afterRegistration,
    );
    this.topology = this.create("topology", 8, topologyReconciler(context), summarise);
    this.usage = this.create("usage", 1, () => countUsage(context, silences, onUsage), summarise);
    this.connections = this.create("connections", 1, async () => (this.hasStarted() ? connections() : RECHECK));
    const mayRoll = (): boolean => this.hasStarted() && !this.writingObjects();
    this.rollout = this.create("rollout", 1, async () => (mayRoll() ? rollout.reconcile() : RECHECK), summarise);
    this.stopped = this.create("stopped-satellites", 16, (name) => announcements.announceStopped(name));
    const rejoined = this.create("rejoined-satellites", 1, () => announcements.withdraw());
    rejoined.add(ALL);
    announcements.onAnnounced = () => this.soon(rejoined);
    context.reports.beforeRerouting = (nodes) => announcements.announceRerouting(nodes);
    this.summary = this.create("summary", 1, () => this.#summarise());
  }

  /** For the reconcilers that look at every node: the larger the cluster, the more changes share one run. */
  soon(...queues: WorkQueue[]): void {
    for (const queue of queues) queue.addAfter(ALL, 20 + this.#context.reports.placements.size);
  }

  writingObjects(): boolean {
    return this.cluster.busy || this.placement.busy || this.satellite.busy;
  }

  #settling(): boolean {
    if (this.beforeReady.some(({ busy }) => busy)) return true;
    return this.writingObjects() || this.topology.busy || this.registration.depth > 0;
  }

  /** Whether every object has been looked at once. Before that, a missing report would read as a finding. */
  hasStarted(): boolean {
    this.#started ||= this.#context.linstor.reach.is !== "unknown" && !this.#settling();
    return this.#started;
  }

  async #summarise(): Promise<Next> {
    const started = this.hasStarted();
    const settling = this.#settling();
    if (started) await summariseClusters(this.#context, settling);
    if (started && !this.writingObjects()) await summariseConfigurations(this.#context);
    if (!started || settling || this.#settling()) this.soon(this.summary);
    return "onChange";
  }

  /** Adds a reconciler. `then` runs after each pass. */
  create(
    reconciler: string,
    concurrency: number,
    reconcile: (key: string) => Promise<Next>,
    then?: (key: string) => void,
  ): WorkQueue {
    const { metrics, log, clock } = this.#context;
    const work = async (key: string): Promise<Next> => {
      const stopTimer = metrics.reconcileSeconds.startTimer({ reconciler });
      let result = "error";
      try {
        const next = await reconcile(key);
        result = next === "retry" ? "retry" : "done";
        return next;
      } finally {
        stopTimer();
        metrics.reconciles.inc({ reconciler, result });
        then?.(key);
      }
    };
    const onError = (key: string, error: unknown): void =>
      log.warn({ reconciler, key, error: messageOf(error) }, "failed; trying again");
    const queue = new WorkQueue({ work, onError, concurrency, clock });
    metrics.queues.set(reconciler, queue);
    this.all.push(queue);
    return queue;
  }
}
