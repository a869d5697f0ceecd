import { isDeepStrictEqual } from "node:util";
import { localStores } from "../../cluster/capacity/local-stores.ts";
import { HistoryRecorder } from "../../cluster/capacity/recorder.ts";
import { poolCapacities, type VolumeUsage, volumeUsages } from "../../cluster/capacity/usage.ts";
import { localHealth, logicalVolumeIndex } from "../../cluster/local-health.ts";
import { stateWith } from "../../cluster/partial-state.ts";
import type { ClusterState } from "../../cluster/state.ts";
import type { Observation } from "../../cluster/summaries/plan.ts";
import { SummaryPublisher } from "../../cluster/summaries/publisher.ts";
import type { Term } from "../../kube/leader.ts";
import { type Next, WorkQueue } from "../../kube/queue.ts";
import { CLASS_HISTORY } from "../../render/names.ts";
import { messageOf } from "../../runtime/errors.ts";
import type { Context } from "./context.ts";

const EVERY_MS = 60_000;

/** Keeps the capacity's metrics and history, and the claims' summaries, current while this replica leads. */
export async function followUsage(context: Context, namespace: string, term: Term): Promise<void> {
  const { signal } = term;
  const { client, volumes, pvs, claims, clock, log } = context;
  const metrics = context.metrics.capacity;
  const recorder = new HistoryRecorder({ client, namespace, name: CLASS_HISTORY, clock, log, signal });
  const isCurrent = (): boolean => [pvs, claims, volumes.objects, volumes.nodes].every(({ problem }) => !problem);
  const publisher = new SummaryPublisher({ client, claims, term, isCurrent, log, clock });

  async function work(): Promise<Next> {
    const parts = { nodes: volumes.nodes.list(), logicalVolumes: volumes.objects.list(), pvs: pvs.list() };
    const state = stateWith(namespace, parts);
    const stores = localStores(state);
    const usages = volumeUsages(state, stores);
    publisher.publish(observeVolumes(state, usages));
    await recorder.take(stores);
    metrics.figures = {
      pools: poolCapacities(stores, recorder.history, clock.date()),
      volumes: usages,
    };
    return { afterMs: EVERY_MS };
  }

  const queue = new WorkQueue({
    work,
    onError: (_, error) => log.warn({ error: messageOf(error) }, "cannot count usage"),
  });
  // Each pass looks at every volume. The more there are, the more changes share one.
  const soon = (): void => queue.addAfter("all", 1_000 + 2 * pvs.size);
  for (const cache of [pvs, volumes.objects]) cache.onChange(soon, signal);
  volumes.nodes.onChange((now, before) => {
    const parts = [now, before].map((node) => [node?.metadata.annotations, node?.status]);
    if (!isDeepStrictEqual(parts[0], parts[1])) soon();
  }, signal);
  queue.add("all");
  await queue.run(signal);
  metrics.figures = undefined;
}

function observeVolumes(state: ClusterState, usages: VolumeUsage[]): Observation[] {
  const nodes = new Map(state.nodes?.map((one) => [one.metadata.name, one]));
  const objectOf = logicalVolumeIndex(state.logicalVolumes);
  const usage = new Map(usages.map((one) => [one.name, one]));
  // Other drivers' volumes have no spec here.
  return (state.pvs ?? [])
    .filter(({ spec, status }) => spec && status?.phase === "Bound")
    .map((pv) => ({
      pv,
      kind: "local",
      health: localHealth(pv, objectOf(pv), nodes, true),
      usage: usage.get(pv.metadata.name),
    }));
}
