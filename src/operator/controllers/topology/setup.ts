import type { Next } from "../../../kube/queue.ts";
import { COMPONENT } from "../../../render/names.ts";
import type { Manager } from "../../manager/manager.ts";
import { addAll, namesIn, onChange, onPodChange } from "../../manager/watch.ts";
import { applyTopology } from "./apply.ts";
import { planTopology, type Restart } from "./plan.ts";
import { topologyProblems } from "./results.ts";

/** Restarts a node's CSI plugin when its topology keys have changed, since the kubelet asks for them only once. */
export function setup(manager: Manager): void {
  const { context } = manager;
  const { caches, linstor } = context;
  const restarts = new Map<string, Restart>();
  const reconcile = async (name: string): Promise<Next> => {
    if (!caches.nodes.get(name)) restarts.delete(name);
    const action = planTopology(context, name, restarts.get(name));
    await applyTopology(context, name, action, restarts);
    if ("problem" in action && action.problem) topologyProblems(context).set(name, action.problem);
    else topologyProblems(context).delete(name);
    return "onChange";
  };
  const queue = manager.addController({ name: "topology", concurrency: 8, holdsReady: "whileBusy", reconcile });

  onChange(caches.csiNodes, (name) => queue.add(name));
  onChange(caches.nodes, (name, current) => !current && queue.add(name));
  onPodChange(caches, COMPONENT.csiNode, (node) => node && queue.add(node));
  linstor.onNode((name) => queue.add(name));
  linstor.onReach(() => addAll(queue, namesIn(caches.nodes)));
}
