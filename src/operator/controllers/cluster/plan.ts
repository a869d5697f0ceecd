import type { ConditionResult } from "../../../kube/model/conditions.ts";
import { type KubeObject, refOf } from "../../../kube/model/object.ts";
import type { Stored } from "../../../kube/resources.ts";
import type { Rendered } from "../../../render/rendered.ts";
import { unmatchedClusterPatches } from "../../../render/unmatched.ts";
import { isWorkload } from "../../../render/unstructured.ts";
import type { Cluster, State } from "../../manager/context.ts";
import { judgeProblems, problemsOf } from "../../manager/objects.ts";
import { versionOf } from "../../manager/watch.ts";
import { withCertificates } from "../certificates/digests.ts";
import { switchCluster } from "../certificates/switch-over.ts";
import { heldDrivers } from "../rollout/companions.ts";
import type { Held } from "../rollout/upgrade.ts";
import type { ClusterResult } from "./results.ts";

type ClusterPlan = {
  apply: KubeObject[];
  /** Deleted only if every apply has succeeded. */
  prune: Stored<KubeObject>[];
  /** Why some workloads are not written yet. */
  held: ConditionResult[];
  /** As it stands if every write succeeds, and without `held`. */
  planned: ClusterResult;
};

/** `upgrade` is the LINSTOR controller's Deployment, if it has to wait. TLS is added to `rendered` in place. */
export function planCluster(
  state: State,
  cluster: Cluster,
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
    planned: { version: versionOf(cluster), applied, problems, workloads: wanted.filter(isWorkload), tlsWait },
  };
}
