import { withoutTaint, withTaint } from "../../../decide/failover/marks.ts";
import { kinds } from "../../../kube/resources.ts";
import type { Context } from "../../manager/context.ts";
import { type Action, UNRESPONSIVE } from "./plan.ts";

/** Each write fails if its object has changed since it was read. */
export async function applyLostLeader(context: Context, action: Action): Promise<void> {
  const { caches, client, clock, events, log, signal } = context;
  if (action.act === "deletePod") {
    const { metadata, spec } = action.pod;
    const message = `Deleted, because its Lease has run out and node ${spec?.nodeName} does not answer.`;
    await client.delete(kinds.Pod, metadata, { uid: metadata.uid, gracePeriodSeconds: 0, signal });
    log.warn({ pod: metadata.name }, message);
    events.record(action.pod, { type: "Warning", reason: "LeaderLost", message }, signal);
  } else if (action.act === "release") {
    const { name, namespace, resourceVersion } = action.lease.metadata;
    const patch = { metadata: { resourceVersion }, spec: { holderIdentity: "" } };
    await client.patch(kinds.Lease, { name, namespace }, "merge", patch, { signal });
  } else {
    const { metadata, spec: { taints: before = [] } = {} } = action.node;
    const taints =
      action.act === "taint"
        ? withTaint(before, UNRESPONSIVE, clock.date().getTime(), "PreferNoSchedule")
        : withoutTaint(before, UNRESPONSIVE);
    const patch = { metadata: { resourceVersion: metadata.resourceVersion }, spec: { taints } };
    caches.nodes.note(await client.patch(kinds.Node, { name: metadata.name }, "merge", patch, { signal }));
  }
}
