import { isDeepStrictEqual } from "node:util";
import type { Next } from "../../../kube/queue.ts";
import type { LinstorResource } from "../../../linstor/model/objects.ts";
import { SKIP_DISK } from "../../../linstor/model/properties.ts";
import { messageOf } from "../../../runtime/errors.ts";
import type { Context } from "../../manager/context.ts";
import { ALL, type Manager } from "../../manager/manager.ts";
import { namesIn } from "../../manager/watch.ts";
import { SatelliteReconnector } from "./reconnect.ts";
import { type Usage, usageResult } from "./results.ts";

const RETRY_MS = 10_000;

/**
 * Counts volumes and snapshots. One silent satellite fails these views for everyone until LINSTOR gives it up. So they
 * are read apart from everything else, and a failure keeps the last counts.
 */
export function setup(manager: Manager): void {
  const { context } = manager;
  const reconnector = new SatelliteReconnector(context);
  const queue = manager.addController({ name: "usage", reconcile: () => reconcile(context, reconnector) });
  context.linstor.onReach(() => queue.add(ALL));
}

async function reconcile(context: Context, reconnector: SatelliteReconnector): Promise<Next> {
  const { caches, linstor, options, log, signal } = context;
  if (linstor.reach.is !== "up") return "onChange";
  let usage: Usage;
  let resources: LinstorResource[];
  try {
    ({ usage, resources } = await readUsage(context));
  } catch (error) {
    signal.throwIfAborted();
    log.debug({ error: messageOf(error) }, "cannot count volumes");
    return { afterMs: Math.min(RETRY_MS, options.resyncMs) };
  }
  const result = usageResult(context);
  const before = result.current;
  result.current = usage;
  for (const name of namesIn(caches.satellites))
    if (!before || !isDeepStrictEqual(before.nodes.get(name), usage.nodes.get(name))) result.changed.notify(name);
  await reconnector.reconnect(resources);
  return { afterMs: options.resyncMs };
}

async function readUsage(context: Context): Promise<{ usage: Usage; resources: LinstorResource[] }> {
  const { linstor, signal } = context;
  const [definitions, resources, snapshots] = await Promise.all([
    linstor.client.listResourceDefinitions({ signal }),
    linstor.client.viewResources({ signal }),
    linstor.client.viewSnapshots({ signal }),
  ]);
  usageResult(context).read.notify({ definitions, resources });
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
  return { usage: { volumes, snapshots: snapshots.length, nodes }, resources };
}
