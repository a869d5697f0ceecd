import { kinds } from "../../../kube/resources.ts";
import type { Context } from "../../manager/context.ts";
import { deletePod } from "../../manager/requests.ts";
import type { Restart, TopologyAction } from "./plan.ts";

export async function applyTopology(
  context: Context,
  name: string,
  action: TopologyAction,
  restarts: Map<string, Restart>,
): Promise<void> {
  const { caches, client, events, log, signal } = context;
  if (action.act === "forgetRestart") restarts.delete(name);
  if (action.act === "warn")
    events.record(action.pod, { type: "Warning", reason: "TopologyDiffers", message: action.message }, signal);
  if (action.act !== "restart") return;

  const { pod, keys, driver, index } = action;
  log.info({ node: name, keys }, "restarting the CSI plugin for new topology keys");
  // The pod goes first. An operator that stops between the two steps finds the old keys again, and repeats both.
  await deletePod(context, pod);
  // Kubernetes does not let the kubelet change an entry, only add one.
  const path = `/spec/drivers/${index}`;
  const patch = [
    { op: "test", path, value: driver },
    { op: "remove", path },
  ];
  caches.csiNodes.note(await client.patch(kinds.CSINode, { name }, "json", patch, { signal }));
  restarts.set(name, { keys, podUid: pod.metadata.uid });
}
