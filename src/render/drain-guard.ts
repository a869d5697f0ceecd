import type { Named } from "../kube/model/object.ts";
import type { Pod, PodSpec } from "../kube/model/types.generated.ts";
import { COMPONENT, clusterLabels, digestOf, LABEL, MANAGED_BY, perNodeName } from "./names.ts";
import { RESTRICTED_CONTEXT } from "./pod.ts";

/** The guards' `LABEL.component`, and the start of their names. */
export const DRAIN_GUARD = "zea-drain-guard";
/** A label that changes with the pod's spec. */
export const GUARD_REVISION = "zea.piraeus.io/revision";

const NOBODY = 65_534;

export function guardName(node: string): string {
  return perNodeName(DRAIN_GUARD, node, "-");
}

/**
 * A pod that does nothing, and is there so that a drain has to ask for its eviction. Image and account are those of the
 * satellite's pod template, so nothing more is pulled. Undefined if that has no satellite container.
 */
export function renderGuard(
  satellite: Named & { metadata: { uid: string } },
  template: PodSpec | undefined,
  { namespace, clusterName }: { namespace: string; clusterName: string },
): (Named & Pod) | undefined {
  const main = template?.containers.find(({ name }) => name === COMPONENT.satellite);
  if (!main) return undefined;
  const { apiVersion, kind, metadata } = satellite;
  const spec: PodSpec = {
    // Not an affinity: an autoscaler keeps a node if one of its pods would fit nowhere else.
    nodeName: metadata.name,
    // With no scheduler involved, no other taint can keep it away.
    tolerations: [{ operator: "Exists", effect: "NoExecute" }],
    priorityClassName: "system-node-critical",
    serviceAccountName: template?.serviceAccountName,
    imagePullSecrets: template?.imagePullSecrets,
    automountServiceAccountToken: false,
    enableServiceLinks: false,
    // The pod is deleted at once, even from a dead node. As process 1, `sleep` would wait out a drain's `--grace-period`.
    terminationGracePeriodSeconds: 0,
    shareProcessNamespace: true,
    securityContext: {
      runAsNonRoot: true,
      runAsUser: NOBODY,
      runAsGroup: NOBODY,
      seccompProfile: { type: "RuntimeDefault" },
    },
    containers: [
      {
        name: "guard",
        image: main.image,
        imagePullPolicy: main.imagePullPolicy,
        command: ["sleep", "infinity"],
        securityContext: { ...RESTRICTED_CONTEXT, allowPrivilegeEscalation: false },
        // The kubelet would push other pods off a full node to make room for a critical pod's requests.
        resources: { requests: { cpu: "0", memory: "0" }, limits: { cpu: "100m", memory: "32Mi" } },
      },
    ],
  };
  return {
    apiVersion: "v1",
    kind: "Pod",
    metadata: {
      name: guardName(metadata.name),
      namespace,
      labels: {
        ...clusterLabels(clusterName),
        [LABEL.component]: DRAIN_GUARD,
        [LABEL.managedBy]: MANAGED_BY,
        [GUARD_REVISION]: digestOf(JSON.stringify([metadata.uid, spec])),
      },
      annotations: { "cluster-autoscaler.kubernetes.io/safe-to-evict": "true" },
      // kubectl drain refuses a pod that has no controller, and skips one whose controller is a DaemonSet.
      // The operator puts its ClusterRole here, if it has one.
      ownerReferences: [{ apiVersion, kind, name: metadata.name, uid: metadata.uid, controller: true }],
    },
    spec,
  };
}
