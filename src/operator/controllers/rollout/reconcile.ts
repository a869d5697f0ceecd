import type { LinstorCluster } from "../../../api/cluster.ts";
import type { RolloutStatus } from "../../../api/rollout.ts";
import { claimInTheWay } from "../../../decide/disruption/claims.ts";
import { nextStep, type RolloutNode, type RolloutStep } from "../../../decide/disruption/rollout.ts";
import { openVolume } from "../../../decide/disruption/safety.ts";
import { deploymentGap } from "../../../decide/pods.ts";
import { stoppingNodes } from "../../../decide/removal/progress.ts";
import type { Layout } from "../../../decide/volumes/replicas.ts";
import type { Next } from "../../../kube/queue.ts";
import { kinds, type Stored } from "../../../kube/resources.ts";
import { COMPONENT } from "../../../render/names.ts";
import { eachAtOnce } from "../../../runtime/at-once.ts";
import type { Context } from "../../manager/context.ts";
import { writeStatus } from "../../manager/status.ts";
import { versionOf } from "../../reports.ts";
import type { Announcements } from "../restart-leases/leases.ts";
import { daemonSetOf } from "../satellite/pod.ts";
import { agentsGap } from "./agents.ts";
import { readLayout, withoutIgnored } from "./health.ts";
import { unloadModule, wantsReload } from "./module.ts";
import { Survey } from "./survey.ts";
import { swapImage } from "./swap.ts";

const PACE = { width: 16, afterFailure: "goOn" } as const;

/** Carries out `nextStep`. No other code restarts a satellite's pod; a removal only stops one. */
export class Rollout {
  readonly #context: Context;
  readonly #survey: Survey;
  readonly #announcements: Announcements;

  constructor(context: Context, announcements: Announcements) {
    this.#announcements = announcements;
    this.#context = context;
    this.#survey = new Survey(context);
  }

  async reconcile(): Promise<Next> {
    const { caches, clock, linstor, reports, options } = this.#context;
    const cluster = caches.cluster();
    if (!cluster || linstor.reach.is === "unknown") return "onChange";
    if (caches.all.some(({ problem }) => problem)) return { afterMs: 1_000 };
    const shown = reports.clusterStatus.get("rollout")?.fields?.rollout ?? cluster.status?.rollout;

    const first = this.#survey.take(cluster);
    const pending = first.some(({ outdated, image }) => outdated || image === "swap");
    if (!pending && (shown?.phase ?? "Complete") === "Complete") {
      reports.rolloutWait = undefined;
      reports.restarting = [];
      return "onChange";
    }
    // The view of all replicas is costly, so it is read only when the step depends on it.
    const guess = this.#plan(cluster, first, new Map(), shown);
    const needsLayout = guess.wave.length + guess.repair.length > 0 || guess.phase === "Waiting";
    const layout = needsLayout ? await readLayout(this.#context) : new Map();
    const now = caches.cluster();
    if (!now || versionOf(now) !== versionOf(cluster)) return { afterMs: 0 };

    const nodes = needsLayout ? this.#survey.take(cluster) : first;
    const step = this.#plan(cluster, nodes, layout, shown);
    const draining = this.#goingDown();
    await this.#publish(cluster, nodes, step, shown);
    // Drains are recorded on the same object, so one that was let through before the wave was published shows now.
    if ([...this.#goingDown()].some((name) => !draining.has(name))) return { afterMs: 0 };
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

  /** Nodes that a drain or a removal has been allowed to take down. */
  #goingDown(): Set<string> {
    const { caches, reports } = this.#context;
    return new Set([...reports.draining, ...stoppingNodes(caches.satellites.list())]);
  }

  #plan(
    cluster: LinstorCluster,
    nodes: RolloutNode[],
    layout: Layout | undefined,
    shown: RolloutStatus | undefined,
  ): RolloutStep {
    const { paused = false, maxWaveSize = Infinity } = cluster.spec?.rollout ?? {};
    return nextStep({
      nodes,
      layout: layout && withoutIgnored(layout, cluster),
      lastWave: shown?.nodes ?? [],
      draining: this.#goingDown(),
      paused,
      maxWaveSize,
      waitFor: this.#otherWork(cluster),
    });
  }

  /** `judgedOn` is the cluster as it was before the replicas were read. */
  #otherWork(judgedOn: LinstorCluster): string | undefined {
    const { caches, clock } = this.#context;
    const claimed = claimInTheWay(caches.cluster() ?? judgedOn, clock.date(), judgedOn);
    const controller = caches.deployments.get(COMPONENT.controller);
    const gap = controller && deploymentGap(controller);
    // One that is about to be replaced could not tell the peers of a new pod its address.
    return claimed ?? (gap && `waiting for LINSTOR's controller, which ${gap}`) ?? agentsGap(caches);
  }

  /** Before any pod is touched, since the drain guard and a restarted operator learn of a wave from the status. */
  async #publish(
    cluster: Stored<LinstorCluster>,
    nodes: RolloutNode[],
    step: RolloutStep,
    shown: RolloutStatus | undefined,
  ): Promise<void> {
    const { caches, reports, events, signal } = this.#context;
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
    reports.restarting = wave.length > 0 ? wave : nodes.filter(isAwaited).map(({ name }) => name);
    reports.rolloutWait = message;
    reports.clusterStatus.set("rollout", { fields: { rollout } });
    if (phase === "Failed") events.record(cluster, { type: "Warning", reason: "RolloutFailed", message }, signal);
    if (wave.length > 0) await writeStatus(this.#context, caches.clusters, cluster, {}, { rollout });
  }

  async #swap(name: string): Promise<void> {
    const { caches, reports } = this.#context;
    const satellite = caches.satellites.get(name);
    const [pod] = satellite ? caches.satellitePods(satellite) : [];
    const daemonSet = daemonSetOf(caches, reports.satellites.get(name));
    if (pod && daemonSet) await swapImage(this.#context, pod, daemonSet);
  }

  async #restart(cluster: LinstorCluster, name: string, as: "wave" | "repair", mayReload: boolean): Promise<void> {
    const context = this.#context;
    const { caches, reports, client, applier, events, log, signal } = context;
    const satellite = caches.satellites.get(name);
    const [pod] = satellite ? caches.satellitePods(satellite) : [];
    if (!satellite || !pod) return;
    const reloads = mayReload && wantsReload(context, cluster, satellite);
    if (reloads || !pod.spec?.hostNetwork) await this.#announcements.announce(name, as === "wave");
    if (reloads) await unloadModule(context, satellite, pod);

    const retired = caches.daemonSets.get(reports.satellites.get(name)?.retired ?? "");
    // Noted first: a deletion that gets no answer may have happened.
    this.#survey.setDeleted(pod, true);
    try {
      if (retired) await applier.delete(retired);
      await client.delete(kinds.Pod, pod.metadata, { uid: pod.metadata.uid, signal });
    } catch (error) {
      // If this fails too, the API server is away, and the rollout waits until the watches are back.
      const now = await client.get(kinds.Pod, pod.metadata, { signal }).catch(() => pod);
      this.#survey.setDeleted(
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
