import type { LinstorCluster } from "../../../api/cluster.ts";
import { isError } from "../../../api/problem.ts";
import type { ConditionResult } from "../../../kube/model/conditions.ts";
import { type KubeObject, refOf } from "../../../kube/model/object.ts";
import type { Stored } from "../../../kube/resources.ts";
import type { Rendered } from "../../../render/rendered.ts";
import { unmatchedClusterPatches } from "../../../render/unmatched.ts";
import { isWorkload } from "../../../render/unstructured.ts";
import type { State } from "../../manager/context.ts";
import { judgeProblems, problemsOf } from "../../manager/objects.ts";
import { versionOf } from "../../manager/watch.ts";
import { withCertificates } from "../certificates/digests.ts";
import { awaitedSecrets, switchCluster } from "../certificates/switch-over.ts";
import { heldDrivers } from "../rollout/companions.ts";
import type { Held } from "../rollout/upgrade.ts";
import { type ClusterResult, clusterResult } from "./results.ts";

export type ClusterPlan = {
  apply: KubeObject[];
  /** Deleted only if every apply has succeeded. */
  prune: Stored<KubeObject>[];
  /** Why some workloads are not written yet. */
  held: ConditionResult[];
  /** As it stands if every write succeeds, and without `held`. */
  result: ClusterResult;
};

/** The result for a cluster of which nothing may be written yet. Undefined if it can be planned. */
export function checkCluster(state: State, cluster: Stored<LinstorCluster>): ClusterResult | undefined {
  const problems = problemsOf(cluster);
  const applied = problems.some(isError) ? judgeProblems(problems, cluster, "") : awaitedSecrets(state, cluster);
  const tlsWait = clusterResult(state).current?.tlsWait;
  return applied && { version: versionOf(cluster), applied, problems, workloads: [], tlsWait };
}

/** `upgrade` is the LINSTOR controller's Deployment, if it has to wait. TLS is added to `rendered` in place. */
export function planCluster(
  state: State,
  cluster: Stored<LinstorCluster>,
  rendered: Rendered,
  upgrade: Held | undefined,
): ClusterPlan {
  const { caches, applier, settings } = state;
  const { objects, blocked } = rendered;
  const held = [...(upgrade ? [upgrade] : []), ...heldDrivers(state, cluster, objects, upgrade !== undefined)];
  const { waits: tlsWait, kept } = switchCluster(state, cluster, rendered, upgrade !== undefined);
  const wanted = objects.map(refOf);
  const surplus = blocked.length > 0 ? [] : applier.surplus(cluster.metadata.uid, wanted);
  const problems = [
    ...problemsOf(cluster),
    ...rendered.problems,
    ...unmatchedClusterPatches(cluster, caches.configurations.list(), caches.nodes.list(), settings.current),
  ];
  const applied = judgeProblems(problems, cluster, "all objects are written");
  return {
    apply: objects
      .filter((object) => !held.some((one) => one.object === object) && !kept.includes(object))
      .map((object) => withCertificates(state, object, objects)),
    // Satellites are removed node by node, and attached volumes still need their CSIDriver.
    prune: surplus.filter(({ kind }) => kind !== "LinstorSatellite" && kind !== "CSIDriver"),
    held: held.map(({ finding }) => finding),
    result: { version: versionOf(cluster), applied, problems, workloads: wanted.filter(isWorkload), tlsWait },
  };
}
