import { unknown } from "../../../decide/findings.ts";
import { topologyIsCurrent, topologyKeys } from "../../../decide/nodes/registration.ts";
import { describeUnready, isReady } from "../../../decide/pods.ts";
import { isBeingRemoved } from "../../../decide/removal/intent.ts";
import type { ConditionResult } from "../../../kube/model/conditions.ts";
import type { Pod } from "../../../kube/model/types.generated.ts";
import type { Stored } from "../../../kube/resources.ts";
import { CSI_DRIVER } from "../../../render/names.ts";
import type { State } from "../../manager/context.ts";

/** The last restart of a node's CSI plugin: the keys that it was for, and the pod that it deleted. */
export type Restart = { keys: string; podUid: string };

export type TopologyAction =
  | { act: "none"; problem?: ConditionResult }
  | { act: "forgetRestart" }
  | { act: "warn"; pod: Stored<Pod>; message: string }
  | { act: "restart"; pod: Stored<Pod>; keys: string; driver: object; index: number; problem: ConditionResult };

export function planTopology({ caches, linstor }: State, name: string, last: Restart | undefined): TopologyAction {
  const wait = (why: string): TopologyAction => ({ act: "none", problem: unknown("Waiting", why) });
  const [pod] = caches.csiNodePods(name);
  const cluster = caches.cluster();
  if (linstor.reach.is !== "up" || !pod || (cluster && isBeingRemoved(cluster, name))) return { act: "none" };
  if (!isReady(pod)) return wait(`CSI plugin on ${name}: ${describeUnready(pod)}`);
  const problem = unknown("Waiting", `the CSI plugin on ${name} has not registered with the kubelet yet`);
  const drivers = caches.csiNodes.get(name)?.spec.drivers ?? [];
  const driver = drivers.find((one) => one.name === CSI_DRIVER);
  if (!driver || last?.podUid === pod.metadata.uid) return { act: "none", problem };
  const node = linstor.node(name)?.node;
  if (!node) return wait(`node ${name} runs the CSI plugin, but is not registered in LINSTOR`);
  if (topologyIsCurrent(driver.topologyKeys ?? [], node)) return { act: "forgetRestart" };

  const keys = topologyKeys(node).join(", ");
  if (last?.keys !== keys) return { act: "restart", pod, keys, driver, index: drivers.indexOf(driver), problem };
  // A patch can give the plugin keys of its own, and then no number of restarts would help.
  const message = `registered topology keys ${driver.topologyKeys?.join(", ")} after a restart, although LINSTOR has ${keys}`;
  return { act: "warn", pod, message };
}
