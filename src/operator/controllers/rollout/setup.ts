import { ALL, type Manager, RECHECK } from "../../manager/manager.ts";
import { onChangeOf, onSpecChange } from "../../manager/watch.ts";
import { drainResult } from "../drain/results.ts";
import { reconcileRollout } from "./apply.ts";
import { SatelliteTracker } from "./tracker.ts";

/** Restarts outdated satellites in waves. No other code restarts a satellite's pod; a removal only stops one. */
export function setup(manager: Manager): void {
  const { context } = manager;
  const { caches, linstor } = context;
  const tracker = new SatelliteTracker(context);
  const queue = manager.addController({
    name: "rollout",
    reconcile: async () =>
      manager.hasStarted() && !manager.isWritingObjects() ? reconcileRollout(context, tracker) : RECHECK,
  });
  const enqueue = (): void => manager.soon(queue);

  onSpecChange(caches.clusters, enqueue);
  caches.deployments.onChange(enqueue);
  onChangeOf(caches.nodes, ({ status }) => status?.conditions, enqueue);
  linstor.onReach(() => queue.add(ALL));
  drainResult(context).changed.add(enqueue);
  manager.afterReconcile(["registration"], enqueue);
  enqueue();
}
