import { ALL, type Manager } from "../../manager/manager.ts";
import { onSpecChange } from "../../manager/watch.ts";
import { onCertificateChange, onPluginReplacement, onTlsProgress } from "../certificates/watch.ts";
import { reconcileCluster } from "./apply.ts";

/** Writes the objects of the LinstorCluster, other than its satellites. */
export function setup(manager: Manager): void {
  const { context } = manager;
  const { caches, linstor, settings } = context;
  const queue = manager.addController({
    name: "cluster",
    writesObjects: true,
    reconcile: () => reconcileCluster(context),
  });
  const enqueue = (): void => queue.add(ALL);

  onSpecChange(caches.clusters, enqueue);
  settings.onChange(enqueue);
  linstor.onReach(enqueue);
  onTlsProgress(context, enqueue);
  onPluginReplacement(context, enqueue);
  onCertificateChange(context, (satellite) => {
    if (!satellite) enqueue();
  });
  manager.onOwnedChange(({ satellite, drifted }) => {
    if (!satellite && drifted) enqueue();
  });
  enqueue();
}
