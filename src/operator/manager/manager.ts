import { mayHaveDrifted } from "../../kube/applier.ts";
import { type Next, WorkQueue } from "../../kube/queue.ts";
import { COMPONENT } from "../../render/names.ts";
import { messageOf } from "../../runtime/errors.ts";
import type { Context } from "./context.ts";
import { Listeners } from "./listeners.ts";
import { eachSide, onChangeOf, onPodChange, onSpecChange } from "./watch.ts";

/** The key of a controller that has only one thing to reconcile. */
export const ALL = "all";

/** For a controller that has to let others finish first. */
export const RECHECK: Next = { afterMs: 100 };

export type Controller = {
  /** Shown in logs, and as the `reconciler` label of metrics. */
  name: string;
  reconcile: (key: string) => Promise<Next>;
  concurrency?: number;
  /** It turns specs into Kubernetes objects. No rollout and no change to `Ready` begins while it has work. */
  writesObjects?: boolean;
  /** The cluster does not turn `Ready` while it has any work, or while it has keys that wait for a worker. */
  holdsReady?: "whileBusy" | "whileQueued";
};

/** `drifted` is false for a change of status alone, and for the operator's own write. */
export type OwnedChange = { satellite: string | undefined; drifted: boolean };

/** Runs the controllers of one term. Each has its own queue, so a slow LINSTOR never delays work in Kubernetes. */
export class Manager {
  readonly context: Context;
  readonly #controllers = new Map<string, Controller & { queue: WorkQueue }>();
  readonly #reconciled: { names: string[]; listener: (key: string) => void }[] = [];
  readonly #owned = new Listeners<[OwnedChange]>();
  #started = false;

  /** The caches must have synced. */
  constructor(context: Context) {
    this.context = context;
    this.#watchOwned();
    this.#watchLinstor();
    const { caches, settings } = context;
    const loadImages = (): void => settings.setImageConfig(caches.imageConfig.list()[0]?.data);
    loadImages();
    onChangeOf(caches.imageConfig, ({ data }) => data, loadImages);
  }

  /** Returns the controller's queue. Nothing is reconciled until a key is added to it. */
  addController(controller: Controller): WorkQueue {
    const { metrics, log, clock } = this.context;
    const { name: reconciler, reconcile, concurrency = 1 } = controller;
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
        for (const { names, listener } of this.#reconciled) if (names.includes(reconciler)) listener(key);
      }
    };
    const onError = (key: string, error: unknown): void =>
      log.warn({ reconciler, key, error: messageOf(error) }, "failed; trying again");
    const queue = new WorkQueue({ work, onError, concurrency, clock });
    metrics.queues.set(reconciler, queue);
    this.#controllers.set(reconciler, { ...controller, queue });
    return queue;
  }

  /** Calls `listener` after each pass of the named controllers, even one that failed. */
  afterReconcile(names: string[], listener: (key: string) => void): void {
    this.#reconciled.push({ names, listener });
  }

  /** Watches the objects that the operator writes, other than LinstorSatellites. */
  onOwnedChange(listener: (change: OwnedChange) => void): void {
    this.#owned.add(listener);
  }

  /** Queues a controller that looks at every node. The larger the cluster, the more changes share one pass. */
  soon(queue: WorkQueue, moreMs = 0): void {
    queue.addAfter(ALL, 20 + this.context.caches.nodes.size + moreMs);
  }

  isBusy(name: string): boolean {
    return this.#queueOf(name).busy;
  }

  isWritingObjects(): boolean {
    return [...this.#controllers.values()].some(({ writesObjects, queue }) => writesObjects && queue.busy);
  }

  /** Whether work is under way that could still change `Ready`. */
  isSettling(): boolean {
    return [...this.#controllers.values()].some(({ writesObjects, holdsReady, queue }) =>
      holdsReady === "whileQueued" ? queue.depth > 0 : (writesObjects || holdsReady) && queue.busy,
    );
  }

  /** Whether every object has been reconciled once. Before that, a missing result would look like a problem. */
  hasStarted(): boolean {
    this.#started ||= this.context.linstor.reach.is !== "unknown" && !this.isSettling();
    return this.#started;
  }

  /** Works until the term ends. */
  async run(): Promise<void> {
    const { linstor, signal } = this.context;
    for (const name of this.#reconciled.flatMap(({ names }) => names)) this.#queueOf(name);
    await Promise.all([linstor.run(), ...[...this.#controllers.values()].map(({ queue }) => queue.run(signal))]);
  }

  #queueOf(name: string): WorkQueue {
    const controller = this.#controllers.get(name);
    if (!controller) throw new Error(`there is no controller named ${name}`);
    return controller.queue;
  }

  #watchOwned(): void {
    const { caches, applier } = this.context;
    for (const cache of caches.owned.filter(({ resource }) => resource.kind !== "LinstorSatellite")) {
      cache.onChange(
        eachSide(({ metadata }, current, previous) => {
          const owner = metadata.ownerReferences?.find(({ controller }) => controller);
          const satellite = owner?.kind === "LinstorSatellite" ? owner.name : undefined;
          const drifted = mayHaveDrifted(current, previous) && !applier.isEcho(current);
          this.#owned.notify({ satellite, drifted });
        }),
      );
    }
  }

  /** Follows the LINSTOR controller's address and version. */
  #watchLinstor(): void {
    const { caches, linstor, settings, metrics } = this.context;
    const updateExternalVersion = (): void => {
      const { reach } = linstor;
      if (!caches.cluster()?.spec?.externalController) settings.setExternalVersion(undefined);
      else if (reach.is === "up") settings.setExternalVersion(reach.version);
    };
    onSpecChange(caches.clusters, () => {
      linstor.relocate();
      updateExternalVersion();
    });
    caches.services.onChange(() => linstor.relocate());
    onPodChange(caches, COMPONENT.controller, () => linstor.relocate());
    linstor.onReach(() => {
      metrics.linstorUp.set(linstor.reach.is === "up" ? 1 : 0);
      updateExternalVersion();
    });
  }
}
