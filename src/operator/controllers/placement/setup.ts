import { mayHaveDrifted } from "../../../kube/applier.ts";
import type { Manager } from "../../manager/manager.ts";
import { addAll, differs, namesIn, onChange, onChangeOf, onSpecChange } from "../../manager/watch.ts";
import { changedRequests, removalProgress } from "../removal/watch.ts";
import { usageResult } from "../usage/results.ts";
import { reconcilePlacement } from "./apply.ts";
import { placementResults } from "./results.ts";

/** Gives each node that qualifies a LinstorSatellite. */
export function setup(manager: Manager): void {
  const { context } = manager;
  const { applier, caches, linstor } = context;
  const queue = manager.addController({
    name: "placement",
    concurrency: 16,
    writesObjects: true,
    reconcile: (name) => reconcilePlacement(context, name),
  });
  const enqueue = (name: string): void => queue.add(name);
  const enqueueAll = (): void => addAll(queue, [...namesIn(caches.nodes), ...namesIn(caches.satellites)]);
  // Whether an unwanted satellite may be deleted depends on what LINSTOR has on its node.
  const enqueueUnwanted = (name: string): void => {
    if (!placementResults(context).get(name)?.wanted) queue.add(name, "routine");
  };

  onSpecChange(caches.clusters, enqueueAll);
  onSpecChange(caches.configurations, enqueueAll);
  caches.clusters.onChange((current, previous) => {
    for (const name of changedRequests(context, current, previous)) queue.add(name);
  });
  onChange(caches.satellites, (name, current, previous) => {
    const drifted = mayHaveDrifted(current, previous) && !applier.isEcho(current);
    if (drifted || differs(current, previous, removalProgress)) queue.add(name);
  });
  onChangeOf(
    caches.nodes,
    ({ metadata: { uid, labels, annotations }, spec }) => [uid, labels, annotations, spec],
    enqueue,
  );
  linstor.onReach(() => namesIn(caches.satellites).forEach(enqueueUnwanted));
  usageResult(context).changed.add(enqueueUnwanted);
  enqueueAll();
}
