import { isDeepStrictEqual } from "node:util";
import type { Next } from "../../../kube/queue.ts";
import type { LinstorResource } from "../../../linstor/model/objects.ts";
import { messageOf } from "../../../runtime/errors.ts";
import { pause } from "../../../runtime/slices.ts";
import { type Context, perTerm } from "../../manager/context.ts";
import { ALL, type Manager } from "../../manager/manager.ts";
import { namesIn } from "../../manager/watch.ts";
import { countUsage, planReconnects, type Reconnects } from "./plan.ts";
import { usageResult } from "./results.ts";

const RETRY_MS = 10_000;
const reconnects = perTerm((): Reconnects => ({ nodes: [], dueAt: new Map() }));

/**
 * Counts volumes and snapshots. One silent satellite fails these views for everyone until LINSTOR gives it up. So they
 * are read apart from everything else, and a failure keeps the last counts.
 */
export function setup(manager: Manager): void {
  const { context } = manager;
  const queue = manager.addController({ name: "usage", reconcile: () => reconcile(context) });
  context.linstor.onReach(() => queue.add(ALL));
  usageResult(context).wanted.add((ms) => queue.addAfter(ALL, ms));
}

async function reconcile(context: Context): Promise<Next> {
  const { caches, linstor, options, log, signal } = context;
  if (linstor.reach.is !== "up") return "onChange";
  const [definitions, resources, snapshots] = await Promise.all([
    linstor.client.listResourceDefinitions({ signal }),
    linstor.client.viewResources({ signal }),
    linstor.client.viewSnapshots({ signal }),
  ]).catch((error: unknown) => {
    signal.throwIfAborted();
    log.debug({ error: messageOf(error) }, "cannot count volumes");
    return [];
  });
  if (!definitions || !resources || !snapshots) return { afterMs: Math.min(RETRY_MS, options.resyncMs) };
  const usage = countUsage(definitions, resources, snapshots);
  await pause();
  const result = usageResult(context);
  result.read.notify({ definitions, resources, linstorSnapshots: snapshots });
  const before = result.current;
  result.current = usage;
  for (const name of namesIn(caches.satellites))
    if (!before || !isDeepStrictEqual(before.nodes.get(name), usage.nodes.get(name))) result.changed.notify(name);
  await reconnectStuck(context, resources);
  return { afterMs: options.resyncMs };
}

export async function reconnectStuck(context: Context, resources: LinstorResource[]): Promise<void> {
  const { linstor, log, signal } = context;
  const { nodes } = Object.assign(reconnects(context), planReconnects(context, resources, reconnects(context)));
  for (const node of nodes) {
    log.warn({ node }, "reconnecting a satellite with unreported or StandAlone replicas");
    const report = (error: unknown): void =>
      log.warn({ node, error: messageOf(error) }, "cannot reconnect the satellite");
    await linstor.client.reconnectNode(node, { signal }).catch(report);
  }
}
