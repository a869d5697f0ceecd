import { largestNodeLoss } from "../../../cluster/capacity/node-loss.ts";
import { HistoryRecorder } from "../../../cluster/capacity/recorder.ts";
import { replicatedStores } from "../../../cluster/capacity/replicated-stores.ts";
import { poolCapacities, volumeUsages } from "../../../cluster/capacity/usage.ts";
import type { NodeLoss } from "../../../decide/repair/node-loss.ts";
import type { Next } from "../../../kube/queue.ts";
import { CSI_DRIVER, POOL_HISTORY } from "../../../render/names.ts";
import { pause } from "../../../runtime/slices.ts";
import { ALL, type Manager } from "../../manager/manager.ts";
import { volumeState, volumesSynced } from "../../manager/volumes.ts";
import { type Reading, usageResult } from "../usage/results.ts";
import { capacityResult } from "./results.ts";

/** In readings of all volumes: how often the loss of a node is rehearsed, and after how long figures are too old to show. */
const REHEARSE_EVERY = 10;
const STALE_AFTER = 5;

/** Turns the `usage` controller's readings into the capacity's metrics and history. It asks no satellite. */
export function setup(manager: Manager): void {
  const { context } = manager;
  const { linstor, metrics, options, clock, signal } = context;
  const recorder = new HistoryRecorder({ ...context, namespace: options.namespace, name: POOL_HISTORY });
  let unread: Reading | undefined;
  let nodeLoss: NodeLoss | undefined;
  let passes = 0;

  async function reconcile(): Promise<Next> {
    const [reading, known] = [unread, volumeState(context)];
    unread = undefined;
    if (!reading || !known) {
      metrics.capacity.figures = undefined;
      return "onChange";
    }
    const hasVolumes = known.pvs?.some(({ spec }) => spec?.csi?.driver === CSI_DRIVER);
    const [resourceGroups, linstorProperties] = hasVolumes
      ? await Promise.all([
          linstor.client.listResourceGroups({ signal }),
          linstor.client.controllerProperties({ signal }),
        ])
      : [];
    const state = {
      ...known,
      ...reading,
      resourceGroups,
      linstorProperties,
      pools: linstor.pools(),
      linstorNodes: linstor.nodes(),
    };
    const stores = replicatedStores(state);
    await pause();
    const volumes = volumeUsages(state, stores).filter(({ kind }) => kind === "replicated");
    capacityResult(context).measured.notify(state, volumes);
    await recorder.take(stores);
    await pause();
    if (!hasVolumes || passes++ % REHEARSE_EVERY === 0) nodeLoss = largestNodeLoss(state, stores);
    metrics.capacity.figures = { pools: poolCapacities(stores, recorder.history, clock.date()), volumes, nodeLoss };
    return { afterMs: STALE_AFTER * options.resyncMs };
  }

  const queue = manager.addController({ name: "capacity", reconcile });
  usageResult(context).read.add((reading) => {
    unread = reading;
    void volumesSynced(context).then(() => queue.add(ALL));
  });
  signal.addEventListener("abort", () => (metrics.capacity.figures = undefined));
}
