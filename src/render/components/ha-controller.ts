import type { ClusterSpec } from "../../api/cluster.ts";
import type { KubeObject } from "../../kube/model/object.ts";
import type { Container, PolicyRule } from "../../kube/model/types.generated.ts";
import { COMPONENT } from "../names.ts";
import { componentLabel, fieldEnv, httpProbe, PRIVILEGED } from "../pod.ts";
import { account, READ, rule, USE_PRIVILEGED } from "../rbac.ts";
import type { RenderSettings } from "../settings.ts";
import { daemonSet } from "./shared.ts";

const NAME = COMPONENT.haController;

const CLUSTER_RULES: PolicyRule[] = [
  rule("", "pods", [...READ, "delete"]),
  rule("events.k8s.io", "events", ["create", "patch"]),
  rule("", "pods/eviction", ["create"]),
  rule("", "nodes", [...READ, "patch", "update"]),
  rule("", "persistentvolumes", READ),
  rule("storage.k8s.io", "volumeattachments", [...READ, "delete"]),
  USE_PRIVILEGED,
];

/** What `zea failover` needs beyond Piraeus's agent. */
const ZEA_RULES: PolicyRule[] = [
  rule("", "persistentvolumeclaims", ["get"]),
  rule("", "nodes/status", ["patch"]),
  rule("", "pods/status", ["patch"]),
  rule("coordination.k8s.io", "leases", ["get"]),
];

/** To see whether a kubelet answers, it asks for a byte of an agent's log. */
const ZEA_NAMESPACE_RULES: PolicyRule[] = [rule("", "pods/log", ["get"])];

const AGENT: Container = {
  name: NAME,
  image: NAME,
  args: ["/agent", "--v=1"],
  env: [fieldEnv("NODE_NAME", "spec.nodeName")],
  securityContext: PRIVILEGED,
  startupProbe: httpProbe("/healthz", 8000),
  livenessProbe: httpProbe("/healthz", 8000),
};

export function haController(spec: ClusterSpec, { image }: RenderSettings): KubeObject[] {
  const clusterRules = image ? [...CLUSTER_RULES, ...ZEA_RULES] : CLUSTER_RULES;
  return [
    ...account({
      name: NAME,
      labels: componentLabel(NAME),
      clusterRules,
      ...(image && { rules: ZEA_NAMESPACE_RULES }),
    }),
    daemonSet(spec, NAME, { priorityClassName: "system-cluster-critical", containers: [AGENT] }),
  ];
}
