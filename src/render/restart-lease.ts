/**
 * The operator's signal to the fail-over agents that a node's DRBD connections are down on purpose. It is a Lease in the
 * operator's namespace, where neither an agent nor a kubelet may write. Only its name and its age count.
 */
import type { KubeObject, Named } from "../kube/model/object.ts";
import type { Lease } from "../kube/model/types.generated.ts";
import { perNodeName } from "./names.ts";

/** Its value is the version of the format. */
export const RESTART_LABEL = "zea.piraeus.io/planned-restart";
/** Enough to pull the images, build the module and start LINSTOR. */
export const RESTART_LIMIT_MS = 10 * 60_000;

export const restartLeaseName = (node: string): string => perNodeName("satellite-restart", node);

export function restartLease(node: string, namespace: string, cluster: Named): KubeObject & Lease {
  const { apiVersion, kind, metadata } = cluster;
  return {
    apiVersion: "coordination.k8s.io/v1",
    kind: "Lease",
    metadata: {
      name: restartLeaseName(node),
      namespace,
      labels: { [RESTART_LABEL]: "v1" },
      ownerReferences: [{ apiVersion, kind, name: metadata.name, uid: metadata.uid ?? "" }],
    },
    spec: { holderIdentity: node, leaseDurationSeconds: RESTART_LIMIT_MS / 1000 },
  };
}
