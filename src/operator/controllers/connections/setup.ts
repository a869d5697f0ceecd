import { ALL, type Manager, RECHECK } from "../../manager/manager.ts";
import { specChanged } from "../../manager/watch.ts";
import { reconcileConnections } from "./apply.ts";

/** Applies all LinstorNodeConnections together, since several can set properties of one pair of nodes. */
export function setup(manager: Manager): void {
  const { caches, linstor } = manager.context;
  const queue = manager.addController({
    name: "connections",
    reconcile: async () => (manager.hasStarted() ? reconcileConnections(manager.context) : RECHECK),
  });
  caches.connections.onChange((current, previous) => {
    if (specChanged(current, previous) || !current?.status) queue.add(ALL);
  });
  linstor.onReach(() => queue.add(ALL));
  manager.afterReconcile(["registration"], () => manager.soon(queue));
}
