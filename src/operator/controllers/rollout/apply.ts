import { claimInTheWay } from "../../../decide/disruption/claims.ts";
import { openVolume } from "../../../decide/disruption/safety.ts";
import { currentPodLabel } from "../../../decide/pods.ts";
import { imageOf } from "../../../decide/versions.ts";
import type { Next } from "../../../kube/queue.ts";
import { kinds } from "../../../kube/resources.ts";
import { COMPONENT, FIELD_MANAGER } from "../../../render/names.ts";
import { TEMPLATE_ANNOTATION } from "../../../render/pod-template.ts";
import { eachAtOnce } from "../../../runtime/at-once.ts";
import type { Cluster, Context } from "../../manager/context.ts";
import { ALL } from "../../manager/manager.ts";
import { deletePod } from "../../manager/requests.ts";
import { clusterStatus, writeStatus } from "../../manager/status.ts";
import { versionOf } from "../../manager/watch.ts";
import { restartLeases } from "../restart-leases/leases.ts";
import { daemonSetOf } from "../satellite/pod.ts";
import { satelliteResults } from "../satellite/results.ts";
import { readLayout } from "./health.ts";
import { unloadModule, wantsReload } from "./module.ts";
import { goingDown, type PlannedStatus, planRollout, planStatus } from "./plan.ts";
import { rolloutResult } from "./results.ts";
import { type SatelliteTracker, SWAPPED } from "./tracker.ts";

const PACE = { width: 16, afterFailure: "goOn" } as const;

/** Carries out `planRollout`. */
export async function reconcileRollout(context: Context, tracker: SatelliteTracker): Promise<Next> {
  const { caches, clock, linstor, options } = context;
  const cluster = caches.cluster();
  if (!cluster || linstor.reach.is === "unknown") return "onChange";
  if (caches.all.some(({ problem }) => problem)) return { afterMs: 1_000 };
  const shown = clusterStatus(context).get(ALL, "rollout")?.fields?.rollout ?? cluster.status?.rollout;

  const first = tracker.observe(cluster);
  const pending = first.some(({ outdated, image }) => outdated || image === "swap");
  if (!pending && (shown?.phase ?? "Complete") === "Complete") {
    Object.assign(rolloutResult(context), { waitsFor: undefined, restarting: [] });
    return "onChange";
  }
  // The view of all replicas is costly, so it is read only when the step depends on it.
  const guess = planRollout(context, cluster, first, new Map(), shown);
  const needsLayout = guess.wave.length + guess.repair.length > 0 || guess.phase === "Waiting";
  const layout = needsLayout ? await readLayout(context) : new Map();
  const now = caches.cluster();
  if (!now || versionOf(now) !== versionOf(cluster)) return { afterMs: 0 };

  const nodes = needsLayout ? tracker.observe(cluster) : first;
  const step = planRollout(context, cluster, nodes, layout, shown);
  const draining = goingDown(context);
  await publish(context, cluster, planStatus(nodes, step, shown), step.wave);
  // Drains are recorded on the same object, so one that was let through before the wave was published shows now.
  if ([...goingDown(context)].some((name) => !draining.has(name))) return { afterMs: 0 };
  // The same goes for the claim of a removal or an upgrade.
  if (step.wave.length > 0 && claimInTheWay(caches.cluster() ?? now, clock.date(), cluster)) return { afterMs: 0 };
  await eachAtOnce(step.swap, PACE, (name) => swapImage(context, name));
  await eachAtOnce(step.repair, PACE, (name) => restart(context, tracker, name, "repair"));
  const isIdle = (name: string): boolean => layout !== undefined && !openVolume(layout, name);
  await eachAtOnce(step.wave, PACE, (name) =>
    restart(context, tracker, name, "wave", isIdle(name) ? cluster : undefined),
  );
  // A resync ends without an event.
  return step.phase === "Complete"
    ? "onChange"
    : { afterMs: Math.min(step.phase === "Rolling" ? 3_000 : 15_000, options.resyncMs) };
}

/** Before any pod is touched, since the drain guard and a restarted operator learn of a wave from the status. */
async function publish(context: Context, cluster: Cluster, planned: PlannedStatus, wave: string[]): Promise<void> {
  const { caches, events, signal } = context;
  const { rollout, restarting } = planned;
  const { phase, message } = rollout;
  Object.assign(rolloutResult(context), { restarting, waitsFor: message });
  clusterStatus(context).set(ALL, "rollout", { fields: { rollout } });
  if (phase === "Failed") events.record(cluster, { type: "Warning", reason: "RolloutFailed", message }, signal);
  if (wave.length > 0) await writeStatus(context, caches.clusters, cluster, {}, { rollout });
}

/** With `cluster`, the DRBD module is reloaded if that asks for it. */
async function restart(
  context: Context,
  tracker: SatelliteTracker,
  name: string,
  as: "wave" | "repair",
  cluster?: Cluster,
): Promise<void> {
  const { caches, client, applier, events, log, signal } = context;
  const [satellite, pod] = [caches.satellites.get(name), caches.satellitePodOn(name)];
  if (!satellite || !pod) return;
  const reloads = cluster && wantsReload(context, cluster, satellite);
  if (reloads || !pod.spec?.hostNetwork) await restartLeases(context).announce(name, as === "wave");
  if (reloads) await unloadModule(context, satellite, pod);

  const retired = caches.daemonSets.get(satelliteResults(context).get(name)?.retired ?? "");
  // Recorded first, because a deletion that gets no answer may have happened.
  tracker.setDeleted(pod, true);
  try {
    if (retired) await applier.delete(retired);
    await deletePod(context, pod);
  } catch (error) {
    // If this fails too, the API server is away, and the rollout waits until the watches are back.
    const now = await client.get(kinds.Pod, pod.metadata, { signal }).catch(() => pod);
    const isGone = now?.metadata.uid !== pod.metadata.uid || now.metadata.deletionTimestamp !== undefined;
    tracker.setDeleted(pod, isGone);
    throw error;
  }
  log.info({ node: name, pod: pod.metadata.name }, "restarting a satellite");
  const message = `replacing pod ${pod.metadata.name}`;
  events.record(satellite, { type: "Normal", reason: "Restarting", message }, signal);
}

/** Gives a running pod its DaemonSet's LINSTOR image. The pod keeps its addresses, and so DRBD its connections. */
async function swapImage(context: Context, node: string): Promise<void> {
  const { client, caches, log, signal } = context;
  const [pod, daemonSet] = [caches.satellitePodOn(node), daemonSetOf(caches, satelliteResults(context).get(node))];
  if (!pod || !daemonSet) return;
  const template = daemonSet.spec?.template;
  const [from, image] = [imageOf(pod.spec, COMPONENT.satellite), imageOf(template?.spec, COMPONENT.satellite)];
  const wanted = template?.metadata?.annotations ?? {};
  const isWholeChange =
    TEMPLATE_ANNOTATION.rest in wanted &&
    Object.entries(wanted).every(([key, value]) => pod.metadata.annotations?.[key] === value);
  // With this label, no wave follows.
  const labels = currentPodLabel(daemonSet);
  const patch = {
    metadata: { uid: pod.metadata.uid, annotations: { [SWAPPED]: from }, ...(isWholeChange && { labels }) },
    spec: { containers: [{ name: COMPONENT.satellite, image }] },
  };
  caches.pods.note(await client.patch(kinds.Pod, pod.metadata, "strategic", patch, { manager: FIELD_MANAGER, signal }));
  log.info({ pod: pod.metadata.name, from, image }, "changed the LINSTOR image of a running satellite");
}
