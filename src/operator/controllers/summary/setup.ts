import type { Next } from "../../../kube/queue.ts";
import type { Context } from "../../manager/context.ts";
import type { Manager } from "../../manager/manager.ts";
import { clusterStatus, writeStatus } from "../../manager/status.ts";
import { planClusterStatus, planConfigurationStatuses } from "./plan.ts";

/** Writes the status of LinstorClusters and LinstorSatelliteConfigurations, from the other controllers' results. */
export function setup(manager: Manager): void {
  const { context } = manager;
  const { caches, linstor } = context;
  const reconcile = async (): Promise<Next> => {
    const [started, settling] = [manager.hasStarted(), manager.isSettling()];
    if (started) await writeClusters(context, settling);
    const plans = started && !manager.isWritingObjects() ? planConfigurationStatuses(context) : [];
    for (const { configuration, findings, fields } of plans)
      await writeStatus(context, caches.configurations, configuration, findings, fields);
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

async function writeClusters(context: Context, settling: boolean): Promise<void> {
  const { caches, metrics } = context;
  const active = caches.cluster();
  if (!active) metrics.ready.set(0);
  metrics.showRollout(active?.status?.rollout?.phase);
  for (const cluster of caches.clusters.list()) {
    const plan = planClusterStatus(context, cluster, settling);
    if (plan && cluster === active) {
      metrics.showRollout((plan.fields.rollout ?? cluster.status?.rollout)?.phase);
      metrics.ready.set(plan.findings.Ready?.status === "True" ? 1 : 0);
    }
    if (plan) await writeStatus(context, caches.clusters, cluster, plan.findings, plan.fields);
  }
}
