import { allOf } from "../../../decide/findings.ts";
import type { Next } from "../../../kube/queue.ts";
import { renderCluster } from "../../../render/cluster.ts";
import type { Context } from "../../manager/context.ts";
import { applyEach, deleteEach } from "../../manager/objects.ts";
import { release } from "../rollout/claims.ts";
import { heldUpgrade, UPGRADE } from "../rollout/upgrade.ts";
import { type ClusterPlan, checkCluster, planCluster } from "./plan.ts";
import { clusterResult } from "./results.ts";

export async function reconcileCluster(context: Context): Promise<Next> {
  const cluster = context.caches.cluster();
  if (!cluster) return "onChange";
  const refused = checkCluster(context, cluster);
  if (refused) {
    clusterResult(context).current = refused;
    return "onChange";
  }
  const rendered = renderCluster(cluster, context.settings.current);
  const upgrade = await heldUpgrade(context, cluster, rendered.objects, rendered.blocked);
  return applyCluster(context, planCluster(context, cluster, rendered, upgrade));
}

async function applyCluster(context: Context, { apply, prune, held, result }: ClusterPlan): Promise<Next> {
  const failure =
    (await applyEach(context, apply).finally(() => release(context, UPGRADE))) ?? (await deleteEach(context, prune));
  const applied = allOf([result.applied, ...(failure ? [failure] : []), ...held], result.applied);
  clusterResult(context).current = { ...result, applied };
  return failure || result.tlsWait !== undefined || held.length > 0 ? "retry" : "onChange";
}
