import { unknown } from "../../../decide/findings.ts";
import { topologyIsCurrent, topologyKeys } from "../../../decide/nodes/registration.ts";
import { describeUnready, isReady } from "../../../decide/pods.ts";
import { isBarred } from "../../../decide/removal/intent.ts";
import type { Finding } from "../../../kube/model/conditions.ts";
import type { Next } from "../../../kube/queue.ts";
import { kinds } from "../../../kube/resources.ts";
import { CSI_DRIVER } from "../../../render/names.ts";
import type { Context } from "../../manager/context.ts";

/** Restarts a node's CSI plugin when its topology keys have changed, since the kubelet asks for them only once. */
export function topologyReconciler(context: Context): (node: string) => Promise<Next> {
  const { caches, linstor, reports, client, events, log, signal } = context;
  const restarts = new Map<string, { keys: string; podUid: string }>();

  async function check(name: string): Promise<Finding | undefined> {
    const [pod] = caches.csiNodePods(name);
    const cluster = caches.cluster();
    if (!pod || (cluster && isBarred(cluster, name))) return undefined;
    if (!isReady(pod)) return unknown("Waiting", `CSI plugin on ${name}: ${describeUnready(pod)}`);
    const waiting = unknown("Waiting", `the CSI plugin on ${name} has not registered with the kubelet yet`);
    const last = restarts.get(name);
    const drivers = caches.csiNodes.get(name)?.spec.drivers ?? [];
    const driver = drivers.find((one) => one.name === CSI_DRIVER);
    if (!driver || last?.podUid === pod.metadata.uid) return waiting;
    const node = linstor.node(name)?.node;
    if (!node) return unknown("Waiting", `node ${name} runs the CSI plugin, but is not registered in LINSTOR`);

    const keys = topologyKeys(node).join(", ");
    if (topologyIsCurrent(driver.topologyKeys ?? [], node)) restarts.delete(name);
    else if (last?.keys === keys) {
      // A patch can give the plugin keys of its own, and then no number of restarts would help.
      const message = `registered topology keys ${driver.topologyKeys?.join(", ")} after a restart, although LINSTOR has ${keys}`;
      events.record(pod, { type: "Warning", reason: "TopologyDiffers", message }, signal);
    } else {
      log.info({ node: name, keys }, "restarting the CSI plugin for new topology keys");
      // The pod goes first: stopped between the two steps, the operator finds the old keys again and repeats both.
      await client.delete(kinds.Pod, pod.metadata, { uid: pod.metadata.uid, signal });
      // Kubernetes does not let the kubelet change an entry, only add one.
      const path = `/spec/drivers/${drivers.indexOf(driver)}`;
      const patch = [
        { op: "test", path, value: driver },
        { op: "remove", path },
      ];
      caches.csiNodes.note(await client.patch(kinds.CSINode, { name }, "json", patch, { signal }));
      restarts.set(name, { keys, podUid: pod.metadata.uid });
      return waiting;
    }
    return undefined;
  }

  return async (name) => {
    if (!caches.nodes.get(name)) restarts.delete(name);
    const problem = linstor.reach.is === "up" ? await check(name) : undefined;
    if (problem) reports.topology.set(name, problem);
    else reports.topology.delete(name);
    return "onChange";
  };
}
