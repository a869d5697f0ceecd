import type { Manager } from "../../manager/manager.ts";
import { addAll, namesIn, onChangeOf, onSpecChange } from "../../manager/watch.ts";
import { onCertificateChange, onTlsProgress } from "../certificates/watch.ts";
import { removalProgress } from "../removal/watch.ts";
import { controllerImage } from "../rollout/upgrade.ts";
import { reconcileSatellite } from "./apply.ts";
import { onHostNetworkChange } from "./host-network.ts";
import { satelliteNodeOf } from "./pod.ts";
import { satelliteResults, waitingForLinstor } from "./results.ts";

/** Writes each satellite's DaemonSet, ConfigMaps and Certificate. Only the rollout restarts its pod. */
export function setup(manager: Manager): void {
  const { context } = manager;
  const { caches, linstor, settings } = context;
  const results = satelliteResults(context);
  const queue = manager.addController({
    name: "satellite",
    concurrency: 16,
    writesObjects: true,
    reconcile: (name) => reconcileSatellite(context, name),
  });
  const enqueue = (name: string | undefined): void => {
    if (name) queue.add(name);
  };
  const enqueueAll = (): void => addAll(queue, namesIn(caches.satellites));

  onSpecChange(caches.satellites, enqueue);
  onChangeOf(caches.satellites, removalProgress, enqueue);
  onChangeOf(caches.nodes, ({ status }) => [status?.nodeInfo?.osImage], enqueue);
  // A DaemonSet under a new name waits until the old pod is gone.
  caches.pods.onChange((current, previous) => {
    if (!current && previous) enqueue(satelliteNodeOf(caches, previous));
  });
  caches.deployments.onChange((current, previous) => {
    if (previous && controllerImage(current) !== controllerImage(previous)) enqueueAll();
  });
  manager.onOwnedChange(({ satellite, drifted }) => {
    if (drifted) enqueue(satellite);
  });
  onCertificateChange(context, enqueue);
  onHostNetworkChange(context, enqueue);
  onTlsProgress(context, enqueueAll);
  settings.onChange(enqueueAll);
  linstor.onNode((name) => {
    if (results.get(name)?.unconfiguredMounts) enqueue(name);
  });
  linstor.onReach(() => addAll(queue, waitingForLinstor(context, true)));
  enqueueAll();
}
