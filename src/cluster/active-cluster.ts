/** Which LinstorCluster the operator runs. */
import type { LinstorCluster } from "../api/cluster.ts";
import { CLUSTER_FINALIZER } from "../decide/removal/intent.ts";
import { controllerUid } from "../kube/applier.ts";
import { compareText, type KubeObject } from "../kube/model/object.ts";
import type { Stored } from "../kube/resources.ts";

type Cluster = Stored<LinstorCluster>;

/** A namespace has room for one cluster, so the oldest wins. */
export function oldestCluster(clusters: readonly Cluster[]): Cluster | undefined {
  const age = ({ metadata }: Cluster): string => `${metadata.creationTimestamp} ${metadata.name}`;
  return clusters.toSorted((a, b) => compareText(age(a), age(b)))[0];
}

/**
 * The oldest cluster, unless it is going away. A deleted one stays active while its finalizer waits for volumes, but not
 * if it was deleted with `--cascade=orphan`. `dependents` gives its Deployments and Services, which show that.
 */
export function activeCluster(clusters: readonly Cluster[], dependents = (): KubeObject[] => []): Cluster | undefined {
  const oldest = oldestCluster(clusters);
  if (!oldest?.metadata.deletionTimestamp) return oldest;
  const { finalizers = [] } = oldest.metadata;
  // A user's copy of an object also has the labels and no owner, but no field that the operator applied.
  const orphaned = dependents().some((one) => !controllerUid(one) && Boolean(one.metadata.managedFields?.length));
  return finalizers.includes(CLUSTER_FINALIZER) && !finalizers.includes("orphan") && !orphaned ? oldest : undefined;
}
