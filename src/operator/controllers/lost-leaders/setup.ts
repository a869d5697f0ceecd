import { heartbeatOf, isOverdue, msUntilOverdue } from "../../../decide/failover/liveness.ts";
import { type Target, unlessAbsent } from "../../../kube/client.ts";
import type { Lease } from "../../../kube/model/types.generated.ts";
import type { Next } from "../../../kube/queue.ts";
import { kinds, pathOf, type Stored } from "../../../kube/resources.ts";
import { timedAnswer } from "../../../kube/server-time.ts";
import type { Context } from "../../manager/context.ts";
import { ALL, type Manager } from "../../manager/manager.ts";
import { applyLostLeader } from "./apply.ts";
import { type HeldLease, isLeadersLease, LEADERS, nodesToAsk, planLostLeaders } from "./plan.ts";

const [SOONEST_MS, SUSPECT_MS, LATEST_MS] = [500, 2_000, 15_000];

/** Replaces LINSTOR's controller and the CSI controller when their node dies. It looks when a Lease would run out. */
export function setup(manager: Manager): void {
  const { context } = manager;
  const { caches, options } = context;

  async function reconcile(): Promise<Next> {
    const leases = await readLeases(context);
    const known = { leases, pods: LEADERS.flatMap((one) => caches.componentPods(one)), nodes: caches.nodes.list() };
    const answers = nodesToAsk(known).map(async (node) => [node, await isSilent(context, node)] as const);
    const silent = new Map(
      (await Promise.all(answers)).flatMap(([node, is]) => (is === undefined ? [] : [[node, is]])),
    );
    for (const action of planLostLeaders({ ...known, silent })) await applyLostLeader(context, action);
    const waits = leases.map(({ leftMs }) => (leftMs < 0 ? SUSPECT_MS : leftMs + SOONEST_MS));
    return { afterMs: Math.min(...waits, LATEST_MS, options.resyncMs) };
  }

  manager.addController({ name: "lost-leaders", reconcile }).add(ALL);
}

async function read<T>({ client, signal }: Context, target: Partial<Target>): Promise<{ body: T; serverNow: number }> {
  return timedAnswer(await client.send({ method: "GET", path: pathOf(kinds.Lease, target), signal }));
}

async function readLeases(context: Context): Promise<HeldLease[]> {
  const { body, serverNow } = await read<{ items: Stored<Lease>[] }>(context, { namespace: context.options.namespace });
  return body.items.filter(isLeadersLease).flatMap((lease) => {
    const ageMs = heartbeatOf(lease, serverNow)?.ageMs;
    return ageMs === undefined ? [] : { lease, leftMs: (lease.spec?.leaseDurationSeconds ?? 0) * 1000 - ageMs };
  });
}

/** Undefined for a node without a Lease, and for one that may only be slow to return after an outage of the API server. */
async function isSilent(context: Context, name: string): Promise<boolean | undefined> {
  const answer = await unlessAbsent(read<Lease>(context, { name, namespace: "kube-node-lease" }));
  const heartbeat = answer && heartbeatOf(answer.body, answer.serverNow);
  if (!heartbeat) return undefined;
  if (!isOverdue(heartbeat)) return false;
  return msUntilOverdue(heartbeat, context.term.lastOutage?.(), context.clock.now()) === 0 || undefined;
}
