/** `status.removals` of the cluster: nodes that are being removed, are retained, or are left behind in LINSTOR. */

import type { ClusterStatus } from "../../../api/cluster.ts";
import { unmetBecause } from "../../../decide/findings.ts";
import { isReachable } from "../../../decide/nodes/availability.ts";
import { LAST_APPLIED } from "../../../decide/properties.ts";
import { REQUEST_PREFIX, REQUESTS, requestFor } from "../../../decide/removal/intent.ts";
import type { ConditionResult } from "../../../kube/model/conditions.ts";
import { compareText } from "../../../kube/model/object.ts";
import { some } from "../../../runtime/model/words.ts";
import type { Cluster } from "../../manager/context.ts";
import type { StatusPart } from "../../manager/status.ts";
import { namesIn } from "../../manager/watch.ts";
import { placementResults } from "../placement/results.ts";
import type { RemovalState } from "./context.ts";
import { registeredNodes } from "./results.ts";

type Entry = Pick<ConditionResult, "reason" | "message">;

export function overview(context: RemovalState, cluster: Cluster): StatusPart<ClusterStatus> {
  const names = new Set([...registeredNodes(context), ...namesIn(context.caches.satellites)]);
  const entries = new Map([...names].map((node) => [node, entryFor(context, cluster, node)]));
  for (const [key, value] of Object.entries(cluster.metadata.annotations ?? {})) {
    if (!key.startsWith(`${REQUEST_PREFIX}/`) || REQUESTS.some((request) => request === value)) continue;
    const message = `the annotation ${key} is ignored; write one of ${REQUESTS.join(", ")}`;
    entries.set(key.slice(REQUEST_PREFIX.length + 1), { reason: "InvalidRequest", message });
  }
  const removals = [...entries]
    .flatMap(([node, one]) => (one ? [{ node, reason: one.reason, message: one.message }] : []))
    .sort((a, b) => compareText(a.node, b.node));
  const [first] = removals;
  if (!first) return { fields: { removals: undefined }, findings: { NodesSettled: undefined } };
  const summary = some(removals.map(({ node, reason }) => `${node} (${reason})`));
  return {
    fields: { removals },
    findings: { NodesSettled: unmetBecause(first, `see status.removals for ${summary}`) },
  };
}

function entryFor(context: RemovalState, cluster: Cluster, name: string): Entry | undefined {
  const { caches, records, linstor } = context;
  const satellite = caches.satellites.get(name);
  const { removal, findings } = records.get(name);
  const open = [findings.SatelliteEvacuated, findings.SatelliteDeleted].find((one) => one && one.status !== "True");
  // The details change with every percent of a resync, and one object is enough to write them to.
  if (removal && satellite && open?.reason === "InProgress")
    return { reason: removal.phase, message: `see \`kubectl describe linstorsatellite ${name}\`` };
  if (open) return open;

  const placement = placementResults(context).get(name);
  if (satellite) {
    const kept = `${placement?.selected.message}\nTo remove it, run \`zea node evacuate ${name}\`.`;
    const stays = placement?.selected.reason === "HoldsVolumes" || requestFor(cluster, name) === "keep";
    return placement?.unwanted && stays ? { reason: "Retained", message: kept } : undefined;
  }
  const node = linstor.node(name)?.node;
  if (!node || placement?.wanted || isReachable(node)) return undefined;
  // An external controller has nodes that are none of this cluster's business.
  if (cluster.spec?.externalController && node.props[LAST_APPLIED] === undefined) return undefined;
  const why = placement ? placement.selected.message : `Node ${name} does not exist.`;
  const remedy = `To get it back, let the node qualify again. If it is gone for good, run \`zea node lost ${name}\`.`;
  return { reason: "LeftOffline", message: `${name} is registered in LINSTOR but has no satellite. ${why}\n${remedy}` };
}
