import type { ClusterSpec } from "../../api/cluster.ts";
import type { KubeObject } from "../../kube/model/object.ts";
import { COMPONENT } from "../names.ts";
import { componentLabel, env, fieldEnv, flag, httpProbe, RESTRICTED_CONTEXT, SLOW_STARTUP, withFlags } from "../pod.ts";
import { ALL, account, rule } from "../rbac.ts";
import { PROPERTY_NAMESPACE } from "./csi.ts";
import { apiClient, deployment } from "./shared.ts";

const NAME = COMPONENT.affinityController;

const CONTAINER = withFlags(
  {
    name: NAME,
    image: NAME,
    args: [`/${NAME}`],
    env: [...env({ LEASE_LOCK_NAME: NAME }), fieldEnv("LEASE_HOLDER_IDENTITY", "metadata.name")],
    ports: [
      { name: "health", containerPort: 8000, protocol: "TCP" },
      { name: "metrics", containerPort: 8081, protocol: "TCP" },
    ],
    startupProbe: httpProbe("/healthz", "health", SLOW_STARTUP),
    livenessProbe: httpProbe("/healthz", "health"),
    securityContext: RESTRICTED_CONTEXT,
  },
  [
    flag("v", "VERBOSE", "1"),
    flag("leader-election", "LEADER_ELECTION", "true"),
    PROPERTY_NAMESPACE,
    flag("bind-address", "BIND_ADDRESS", ":8000"),
    flag("metrics-address", "METRICS_ADDRESS", ":8081"),
  ],
);

export function affinityController(spec: ClusterSpec): KubeObject[] {
  const { connect, volumes, certificates } = apiClient(spec, NAME, spec.apiTLS?.affinityControllerSecretName);
  return [
    ...account({
      name: NAME,
      labels: componentLabel(NAME),
      clusterRules: [
        rule("", "persistentvolumes", ALL),
        rule("storage.k8s.io", "storageclasses", ["get"]),
        rule("events.k8s.io", "events", ["create", "patch"]),
      ],
      rules: [rule("coordination.k8s.io", "leases", ["get", "create", "update"])],
    }),
    ...certificates,
    deployment(spec, NAME, spec.affinityController, {
      priorityClassName: "system-cluster-critical",
      containers: [connect(CONTAINER)],
      ...(volumes.length > 0 && { volumes }),
    }),
  ];
}
