import type { Manager } from "../../manager/manager.ts";
import { addAll, differs, namesIn, onChange, specChanged } from "../../manager/watch.ts";
import { onCertificateChange, onTlsProgress } from "../certificates/watch.ts";
import { removalChanged } from "../removal/watch.ts";
import { controllerImage } from "../rollout/upgrade.ts";
import { reconcileSatellite } from "./apply.ts";
import { onHostNetworkChange } from "./host-network.ts";
import { satelliteNodeOf } from "./pod.ts";
import { satelliteResults, waitsForLinstor } from "./results.ts";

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

  onChange(caches.satellites, (name, current, previous) => {
    if (specChanged(current, previous) || removalChanged(current, previous)) enqueue(name);
  });
  onChange(caches.nodes, (name, current, previous) => {
    if (differs(current, previous, ({ status }) => [status?.nodeInfo?.osImage])) enqueue(name);
  });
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
  linstor.onReach(() =>
    addAll(
      queue,
      namesIn(caches.satellites).filter((name) => waitsForLinstor(results.get(name))),
    ),
  );
  enqueueAll();
}
