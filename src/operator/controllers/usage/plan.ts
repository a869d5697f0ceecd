import { isOnline } from "../../../decide/nodes/availability.ts";
import type { LinstorResource, LinstorSnapshot, ResourceDefinition } from "../../../linstor/model/objects.ts";
import { SKIP_DISK } from "../../../linstor/model/properties.ts";
import { groupBy } from "../../../runtime/model/group.ts";
import type { State } from "../../manager/context.ts";
import type { Usage } from "./results.ts";

/** Longer than a satellite takes to bring a replica up, and shorter than the time between two counts of the volumes. */
const PATIENCE_MS = 50_000;

export function countUsage(
  definitions: ResourceDefinition[],
  resources: LinstorResource[],
  snapshots: LinstorSnapshot[],
): Usage {
  const nodes: Usage["nodes"] = new Map();
  const add = (node: string, kind: "volumes" | "snapshots" | "failedPools", name: string): void => {
    const held = nodes.get(node.toLowerCase()) ?? { volumes: [], snapshots: [], failedPools: [] };
    nodes.set(node.toLowerCase(), held);
    held[kind].push(name);
  };
  for (const { node_name, name } of resources) add(node_name, "volumes", name);
  for (const { node_name, volumes } of resources.filter(({ props }) => SKIP_DISK in props))
    add(node_name, "failedPools", volumes[0]?.storage_pool_name?.toLowerCase() ?? "");
  for (const one of snapshots) for (const node of one.nodes) add(node, "snapshots", `${one.resource_name}/${one.name}`);
  for (const held of nodes.values()) for (const names of Object.values(held)) names.sort();
  // A definition without volumes only keeps the snapshots of a deleted volume.
  const volumes = definitions.filter(({ volume_definitions }) => volume_definitions.length > 0).length;
  return { volumes, snapshots: snapshots.length, nodes };
}

/** After a partition, LINSTOR can show a satellite as online and yet hear nothing of a replica. Drains and deletions then hang. */
function isUnreported({ state, flags, layer_object }: LinstorResource): boolean {
  return !state && layer_object?.drbd !== undefined && !flags.includes("INACTIVE");
}

/** DRBD gives a connection up for good after a split brain, but also after some races in its handshake. */
export function isStandAlone({ layer_object }: LinstorResource): boolean {
  const connections = layer_object?.drbd?.connections;
  for (const peer in connections) if (connections[peer]?.message === "StandAlone") return true;
  return false;
}

/** A satellite that has many replicas to make is silent about them too, and a reconnection would set it further back. */
function patienceMsFor(replica: LinstorResource): number {
  const isBeingMade = !replica.layer_object?.drbd?.flags?.includes("INITIALIZED");
  return isBeingMade && !isStandAlone(replica) ? 10 * PATIENCE_MS : PATIENCE_MS;
}

/** `dueAt` says by node and volume when to reconnect for it, and is `Infinity` once that has been done. */
export type Reconnects = { nodes: string[]; dueAt: Map<string, number> };

/**
 * A reconnected satellite reports all its replicas anew, and has DRBD dial its peers again. That discards no data: a
 * split brain stays apart. But it cuts off a backup that is being shipped, so it is tried only once for each fault.
 */
export function planReconnects(
  { caches, linstor, clock }: State,
  resources: LinstorResource[],
  last: Reconnects,
): Reconnects {
  const plan: Reconnects = { nodes: [], dueAt: new Map() };
  const stuck = resources.filter((replica) => isUnreported(replica) || isStandAlone(replica));
  for (const [node, replicas] of groupBy(stuck, ({ node_name }) => node_name.toLowerCase())) {
    if (!caches.satellites.get(node) || !isOnline(linstor.node(node)?.node)) continue;
    const keyOf = ({ name }: LinstorResource): string => `${node} ${name}`;
    const isDue = replicas.some((one) => (last.dueAt.get(keyOf(one)) ?? Infinity) <= clock.now());
    for (const one of replicas)
      plan.dueAt.set(keyOf(one), isDue ? Infinity : (last.dueAt.get(keyOf(one)) ?? clock.now() + patienceMsFor(one)));
    if (isDue) plan.nodes.push(node);
  }
  return plan;
}
