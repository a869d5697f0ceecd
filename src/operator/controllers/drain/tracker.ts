/** Follows drained nodes until they are back: for the rollout, on the LinstorCluster and in each satellite's status. */

import { isDeepStrictEqual } from "node:util";
import { drainedNodesOf } from "../../../decide/disruption/claims.ts";
import { recoveryGaps, withoutProgress } from "../../../decide/disruption/drain.ts";
import { met } from "../../../decide/findings.ts";
import { isCordoned } from "../../../decide/nodes/availability.ts";
import type { ConditionResult } from "../../../kube/model/conditions.ts";
import type { Next } from "../../../kube/queue.ts";
import { kinds } from "../../../kube/resources.ts";
import { some } from "../../../runtime/model/words.ts";
import type { Context } from "../../manager/context.ts";
import { satelliteStatus } from "../../manager/status.ts";
import { hasLostGuard } from "./guards.ts";
import { guardedCluster } from "./plan.ts";
import { drainResult, writeDrainedNodes } from "./results.ts";
import { layoutAround } from "./volumes.ts";

const FEATURE = "drain";
/** A resync ends without an event. */
const RECHECK_MS = 5_000;
const CORDONED = met("the node counts as down until it is uncordoned and its replicas are up to date", "Cordoned");

/** Brings `drainResult` up to date from the caches. Returns whether there is anything to reconcile. */
export function countDrained(context: Context, names: Iterable<string>): boolean {
  const { caches } = context;
  const { draining, changed } = drainResult(context);
  const cluster = guardedCluster(context);
  const drained = drainedNodesOf(caches.cluster());
  let concerned = false;
  for (const name of names) {
    const out = cluster && caches.satellites.get(name) && (drained.has(name) || hasLostGuard(context, name));
    if (Boolean(out) !== draining.has(name)) changed.notify();
    if (out) draining.add(name);
    else {
      draining.delete(name);
      show(context, name, undefined);
    }
    concerned ||= Boolean(out) || drained.has(name);
  }
  return concerned;
}

export async function reconcileDrained(context: Context): Promise<Next> {
  const { caches, client, clock, linstor, log, signal } = context;
  const { draining } = drainResult(context);
  const cluster = caches.cluster();
  if (!cluster) return "onChange";
  const before = drainedNodesOf(cluster);
  const drained: typeof before = new Map();
  let next: Next = "onChange";

  for (const name of [...draining]) {
    // Not from the cache: another replica may have allowed the drain before this cache shows the cordon.
    const node = await client.get(kinds.Node, { name }, { signal });
    if (!node) continue;
    let finding = CORDONED;
    if (!isCordoned(node)) {
      if (linstor.reach.is === "unknown") return { afterMs: 250 };
      const layout =
        linstor.reach.is === "up" && (await layoutAround(linstor.client, name, { signal }).catch(() => undefined));
      const gaps = layout
        ? recoveryGaps(layout, name, cluster.spec?.rollout?.ignoreVolumes)
        : ["LINSTOR does not answer"];
      if (gaps.length === 0) continue;
      finding = met(`the node still counts as down: ${withoutProgress(some(gaps, "; "))}`, "Recovering");
      next = { afterMs: RECHECK_MS };
    }
    drained.set(name, before.get(name) ?? clock.date().toISOString());
    if (draining.has(name)) show(context, name, finding);
  }
  if (isDeepStrictEqual(drained, before)) return next;
  const stored = await writeDrainedNodes(context, cluster, drained);
  if (!stored) return "retry";
  caches.clusters.note(stored);
  log.info({ nodes: [...drained.keys()] }, "the nodes that count as drained have changed");
  return next;
}

function show(context: Context, name: string, Drained: ConditionResult | undefined): void {
  const satellite = context.caches.satellites.get(name);
  const parts = satelliteStatus(context);
  const shown = parts.get(name, FEATURE) || satellite?.status?.conditions?.some(({ type }) => type === "Drained");
  if (satellite && (Drained || shown)) parts.set(name, FEATURE, { findings: { Drained } });
}
