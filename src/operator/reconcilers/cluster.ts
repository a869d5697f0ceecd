import { isError } from "../../api/problem.ts";
import { allOf } from "../../decide/findings.ts";
import { refOf } from "../../kube/model/object.ts";
import type { Next } from "../../kube/queue.ts";
import { renderCluster } from "../../render/cluster.ts";
import { isWorkload } from "../../render/loose.ts";
import { unmatchedClusterPatches } from "../../render/unmatched.ts";
import { withCertificates } from "../certificates.ts";
import { release } from "../claims.ts";
import type { Context } from "../context.ts";
import { applyEach, deleteEach, judgeProblems, problemsOf } from "../objects.ts";
import { versionOf } from "../reports.ts";
import { heldDrivers } from "../rollout/companions.ts";
import { heldUpgrade, UPGRADE } from "../rollout/upgrade.ts";
import { awaitedSecrets, switchCluster } from "../tls/switch-over.ts";

/** Writes the cluster's own objects: all but its satellites. */
export async function reconcileCluster(context: Context): Promise<Next> {
  const { caches, applier, settings, reports } = context;
  const cluster = caches.cluster();
  if (!cluster) return "onChange";
  const version = versionOf(cluster);

  const invalid = problemsOf(cluster);
  if (invalid.some(isError)) {
    reports.cluster = { version, applied: judgeProblems(invalid, cluster, ""), problems: invalid, workloads: [] };
    return "onChange";
  }

  const awaited = awaitedSecrets(context, cluster);
  if (awaited) {
    reports.cluster = { version, applied: awaited, problems: invalid, workloads: [] };
    return "onChange";
  }

  const rendered = renderCluster(cluster, settings.current);
  const { objects } = rendered;
  const upgrade = await heldUpgrade(context, cluster, objects, rendered.blocked);
  const held = [...(upgrade ? [upgrade] : []), ...heldDrivers(context, cluster, objects, upgrade !== undefined)];
  const tls = switchCluster(context, cluster, rendered, upgrade !== undefined);
  let failure = await applyEach(
    context,
    objects
      .filter((object) => !held.some((one) => one.object === object) && !tls.kept.includes(object))
      .map((object) => withCertificates(context, object, objects)),
  ).finally(() => release(context, UPGRADE));
  const wanted = rendered.objects.map(refOf);
  if (!failure && rendered.blocked.length === 0) {
    const surplus = applier.surplus(cluster.metadata.uid, wanted);
    // Satellites go node by node, and attached volumes still need their CSIDriver.
    failure = await deleteEach(
      context,
      surplus.filter(({ kind }) => kind !== "LinstorSatellite" && kind !== "CSIDriver"),
    );
  }

  const unmatched = unmatchedClusterPatches(
    cluster,
    caches.configurations.list(),
    caches.nodes.list(),
    settings.current,
  );
  const problems = [...invalid, ...rendered.problems, ...unmatched];
  const judged = judgeProblems(problems, cluster, "all objects are written");
  const applied = allOf([judged, ...(failure ? [failure] : []), ...held.map(({ finding }) => finding)], judged);
  reports.cluster = { version, applied, problems, workloads: wanted.filter(isWorkload) };
  return failure || tls.waits || held.length > 0 ? "retry" : "onChange";
}
