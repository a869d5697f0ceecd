import type { LinstorCluster } from "../../../api/cluster.ts";
import type { RolloutStatus } from "../../../api/rollout.ts";
import { claimInTheWay } from "../../../decide/disruption/claims.ts";
import type { RolloutNode, RolloutStep } from "../../../decide/disruption/rollout.ts";
import { openVolume } from "../../../decide/disruption/safety.ts";
import type { Next } from "../../../kube/queue.ts";
import { kinds, type Stored } from "../../../kube/resources.ts";
import { eachAtOnce } from "../../../runtime/at-once.ts";
import type { Context } from "../../manager/context.ts";
import { ALL } from "../../manager/manager.ts";
import { clusterStatus, writeStatus } from "../../manager/status.ts";
import { versionOf } from "../../manager/watch.ts";
import { restartLeases } from "../restart-leases/leases.ts";
import { daemonSetOf } from "../satellite/pod.ts";
import { satelliteResults } from "../satellite/results.ts";
import { readLayout } from "./health.ts";
import { unloadModule, wantsReload } from "./module.ts";
import { goingDown, planRollout } from "./plan.ts";
import { rolloutResult } from "./results.ts";
import { swapImage } from "./swap.ts";
import { SatelliteTracker } from "./tracker.ts";

const PACE = { width: 16, afterFailure: "goOn" } as const;

/** Carries out `planRollout`. */
export class Rollout {
  readonly #context: Context;
  readonly #tracker: SatelliteTracker;

  constructor(context: Context) {
    this.#context = context;
    this.#tracker = new SatelliteTracker(context);
  }

  async reconcile(): Promise<Next> {
    const { caches, clock, linstor, options } = this.#context;
    const cluster = caches.cluster();
    if (!cluster || linstor.reach.is === "unknown") return "onChange";
    if (caches.all.some(({ problem }) => problem)) return { afterMs: 1_000 };
    const shown = clusterStatus(this.#context).get(ALL, "rollout")?.fields?.rollout ?? cluster.status?.rollout;

    const first = this.#tracker.observe(cluster);
    const pending = first.some(({ outdated, image }) => outdated || image === "swap");
    if (!pending && (shown?.phase ?? "Complete") === "Complete") {
      Object.assign(rolloutResult(this.#context), { waitsFor: undefined, restarting: [] });
      return "onChange";
    }
    // The view of all replicas is costly, so it is read only when the step depends on it.
    const guess = planRollout(this.#context, cluster, first, new Map(), shown);
    const needsLayout = guess.wave.length + guess.repair.length > 0 || guess.phase === "Waiting";
    const layout = needsLayout ? await readLayout(this.#context) : new Map();
    const now = caches.cluster();
    if (!now || versionOf(now) !== versionOf(cluster)) return { afterMs: 0 };

    const nodes = needsLayout ? this.#tracker.observe(cluster) : first;
    const step = planRollout(this.#context, cluster, nodes, layout, shown);
    const draining = goingDown(this.#context);
    await this.#publish(cluster, nodes, step, shown);
    // Drains are recorded on the same object, so one that was let through before the wave was published shows now.
    if ([...goingDown(this.#context)].some((name) => !draining.has(name))) return { afterMs: 0 };
    // The same goes for the claim of a removal or an upgrade.
    if (step.wave.length > 0 && claimInTheWay(caches.cluster() ?? now, clock.date(), cluster)) return { afterMs: 0 };
    await eachAtOnce(step.swap, PACE, (name) => this.#swap(name));
    await eachAtOnce(step.repair, PACE, (name) => this.#restart(cluster, name, "repair", false));
    await eachAtOnce(step.wave, PACE, (name) =>
      this.#restart(cluster, name, "wave", layout !== undefined && !openVolume(layout, name)),
    );
    // A resync ends without an event.
    return step.phase === "Complete"
      ? "onChange"
      : { afterMs: Math.min(step.phase === "Rolling" ? 3_000 : 15_000, options.resyncMs) };
  }

  /** Before any pod is touched, since the drain guard and a restarted operator learn of a wave from the status. */
  async #publish(
    cluster: Stored<LinstorCluster>,
    nodes: RolloutNode[],
    step: RolloutStep,
    shown: RolloutStatus | undefined,
  ): Promise<void> {
    const { caches, events, signal } = this.#context;
    const { phase, message, wave } = step;
    const waves = (shown?.phase ?? "Complete") === "Complete" ? 0 : (shown?.wave ?? 0);
    const goesOn = phase === "Rolling" || phase === "Failed" || phase === "Upgrading";
    const underWay = new Set([...(wave.length > 0 ? wave : (shown?.nodes ?? [])), ...step.swap, ...step.repair]);
    const rollout: RolloutStatus = {
      phase,
      wave: waves + (wave.length > 0 ? 1 : 0),
      nodes: goesOn && underWay.size > 0 ? [...underWay].sort() : undefined,
      remaining: nodes.filter(({ outdated }) => outdated).length - wave.length,
      message,
    };
    const isAwaited = ({ name, state, overdue }: RolloutNode): boolean =>
      underWay.has(name) && !overdue && state !== "serving" && state !== "away";
    const result = rolloutResult(this.#context);
    result.restarting = wave.length > 0 ? wave : nodes.filter(isAwaited).map(({ name }) => name);
    result.waitsFor = message;
    clusterStatus(this.#context).set(ALL, "rollout", { fields: { rollout } });
    if (phase === "Failed") events.record(cluster, { type: "Warning", reason: "RolloutFailed", message }, signal);
    if (wave.length > 0) await writeStatus(this.#context, caches.clusters, cluster, {}, { rollout });
  }

  async #swap(name: string): Promise<void> {
    const { caches } = this.#context;
    const satellite = caches.satellites.get(name);
    const [pod] = satellite ? caches.satellitePods(satellite) : [];
    const daemonSet = daemonSetOf(caches, satelliteResults(this.#context).get(name));
    if (pod && daemonSet) await swapImage(this.#context, pod, daemonSet);
  }

  async #restart(cluster: LinstorCluster, name: string, as: "wave" | "repair", mayReload: boolean): Promise<void> {
    const context = this.#context;
    const { caches, client, applier, events, log, signal } = context;
    const satellite = caches.satellites.get(name);
    const [pod] = satellite ? caches.satellitePods(satellite) : [];
    if (!satellite || !pod) return;
    const reloads = mayReload && wantsReload(context, cluster, satellite);
    if (reloads || !pod.spec?.hostNetwork) await restartLeases(context).announce(name, as === "wave");
    if (reloads) await unloadModule(context, satellite, pod);

    const retired = caches.daemonSets.get(satelliteResults(this.#context).get(name)?.retired ?? "");
    // Recorded first, because a deletion that gets no answer may have happened.
    this.#tracker.setDeleted(pod, true);
    try {
      if (retired) await applier.delete(retired);
      await client.delete(kinds.Pod, pod.metadata, { uid: pod.metadata.uid, signal });
    } catch (error) {
      // If this fails too, the API server is away, and the rollout waits until the watches are back.
      const now = await client.get(kinds.Pod, pod.metadata, { signal }).catch(() => pod);
      this.#tracker.setDeleted(
        pod,
        now?.metadata.uid !== pod.metadata.uid || now.metadata.deletionTimestamp !== undefined,
      );
      throw error;
    }
    log.info({ node: name, pod: pod.metadata.name }, "restarting a satellite");
    events.record(
      satellite,
      { type: "Normal", reason: "Restarting", message: `replacing pod ${pod.metadata.name}` },
      signal,
    );
  }
}
