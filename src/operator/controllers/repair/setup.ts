import type { Manager } from "../../manager/manager.ts";
import { persistentVolumes } from "../../manager/volumes.ts";
import { differs } from "../../manager/watch.ts";
import { drainResult } from "../drain/results.ts";
import { usageResult } from "../usage/results.ts";
import { Repairer } from "./repairer.ts";

const MS_PER_VOLUME = 0.3;

/** Gives each volume the replicas that it should have. `decide/repair` has the rules. */
export function setup(manager: Manager): void {
  const { context } = manager;
  const { caches, linstor } = context;
  const queue = manager.addController({ name: "repair", reconcile: () => repairer.reconcile() });
  // Each pass looks at every volume. The more there are, the more changes share one.
  const enqueue = (): void => manager.soon(queue, persistentVolumes(context).size * MS_PER_VOLUME);
  const repairer = new Repairer(context, enqueue);

  usageResult(context).read.add((read) => {
    repairer.take(read);
    manager.soon(queue);
  });
  linstor.onNode(enqueue);
  drainResult(context).changed.add(enqueue);
  caches.clusters.onChange(enqueue);
  caches.satellites.onChange(enqueue);
  caches.nodes.onChange((current, previous) => {
    if (differs(current, previous, ({ spec }) => spec)) enqueue();
  });
}
