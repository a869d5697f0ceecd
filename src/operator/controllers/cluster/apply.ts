import { isError } from "../../../api/problem.ts";
import { allOf } from "../../../decide/findings.ts";
import type { Next } from "../../../kube/queue.ts";
import { renderCluster } from "../../../render/cluster.ts";
import type { Context } from "../../manager/context.ts";
import { judgeProblems, problemsOf, writeObjects } from "../../manager/objects.ts";
import { versionOf } from "../../manager/watch.ts";
import { awaitedSecrets } from "../certificates/switch-over.ts";
import { release } from "../rollout/claims.ts";
import { heldUpgrade, UPGRADE } from "../rollout/upgrade.ts";
import { planCluster } from "./plan.ts";
import { clusterResult } from "./results.ts";

export async function reconcileCluster(context: Context): Promise<Next> {
  const cluster = context.caches.cluster();
  if (!cluster) return "onChange";
  const problems = problemsOf(cluster);
  const refusal = problems.some(isError) ? judgeProblems(problems, cluster, "") : awaitedSecrets(context, cluster);
  const result = clusterResult(context);
  if (refusal) {
    result.current = { ...result.current, version: versionOf(cluster), applied: refusal, problems, workloads: [] };
    return "onChange";
  }
  const rendered = renderCluster(cluster, context.settings.current);
  const upgrade = await heldUpgrade(context, cluster, rendered.objects, rendered.blocked);
  const { apply, prune, held, planned } = planCluster(context, cluster, rendered, upgrade);
  const unwritten = await writeObjects(context, { apply }).finally(() => release(context, UPGRADE));
  const failure = unwritten ?? (await writeObjects(context, { prune }));
  const applied = allOf([planned.applied, ...(failure ? [failure] : []), ...held], planned.applied);
  result.current = { ...planned, applied };
  return failure || planned.tlsWait !== undefined || held.length > 0 ? "retry" : "onChange";
}
