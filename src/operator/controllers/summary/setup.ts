import type { Next } from "../../../kube/queue.ts";
import type { Manager } from "../../manager/manager.ts";
import { clusterStatus } from "../../manager/status.ts";
import { summariseClusters } from "./clusters.ts";
import { summariseConfigurations } from "./configurations.ts";

/** Writes the status of LinstorClusters and LinstorSatelliteConfigurations, from the other controllers' results. */
export function setup(manager: Manager): void {
  const { context } = manager;
  const { caches, linstor } = context;
  const reconcile = async (): Promise<Next> => {
    const [started, settling] = [manager.hasStarted(), manager.isSettling()];
    if (started) await summariseClusters(context, settling);
    if (started && !manager.isWritingObjects()) await summariseConfigurations(context);
    if (!started || settling || manager.isSettling()) enqueue();
    return "onChange";
  };
  const queue = manager.addController({ name: "summary", reconcile });
  const enqueue = (): void => manager.soon(queue);

  manager.afterReconcile(
    ["cluster", "controller", "placement", "satellite", "registration", "topology", "usage", "rollout"],
    enqueue,
  );
  clusterStatus(context).changed.add(enqueue);
  for (const cache of [caches.clusters, caches.configurations, caches.satellites, caches.pods]) cache.onChange(enqueue);
  manager.onOwnedChange(({ satellite, drifted }) => {
    if (!satellite && !drifted) enqueue();
  });
  linstor.onReach(enqueue);
}
