import type { ClusterSpec } from "../../api/cluster.ts";
import type { KubeObject } from "../../kube/model/object.ts";
import type { Container, EnvVar, PolicyRule } from "../../kube/model/types.generated.ts";
import { GROUP_SNAPSHOT, GROUP_SNAPSHOT_GATE } from "../group-snapshots.ts";
import { HEALTH_MONITOR } from "../held-images.ts";
import { COMPONENT, CSI_DRIVER, NFS_REACTOR_CONFIG } from "../names.ts";
import {
  componentLabel,
  emptyDir,
  env,
  type Flag,
  fieldEnv,
  flag,
  mount,
  QUICK_EVICTION_TOLERATIONS,
  RESTRICTED_CONTEXT,
} from "../pod.ts";
import { account, READ, rule } from "../rbac.ts";
import type { RenderSettings } from "../settings.ts";
import { CSI_ADDRESS, csiPlugin, csiProbe, sidecar, TOPOLOGY, VERBOSE } from "./csi.ts";
import { apiClient, deployment, waitUntil } from "./shared.ts";

const NAME = COMPONENT.csiController;
const SOCKET = [mount("socket-dir", "/csi")];
const STORAGE = "storage.k8s.io";
const SNAPSHOT = "snapshot.storage.k8s.io";

const CLUSTER_RULES: PolicyRule[] = [
  rule("", "persistentvolumes", [...READ, "create", "patch", "delete"]),
  rule("", "persistentvolumeclaims", [...READ, "update"]),
  rule("", "persistentvolumeclaims/status", ["patch"]),
  rule("", ["pods", "nodes"], READ),
  rule(STORAGE, ["csinodes", "storageclasses", "volumeattributesclasses"], READ),
  rule(SNAPSHOT, "volumesnapshotclasses", READ),
  rule(GROUP_SNAPSHOT, "volumegroupsnapshotclasses", READ),
  rule(STORAGE, "volumeattachments", [...READ, "patch"]),
  rule(STORAGE, "volumeattachments/status", ["patch"]),
  rule("", "events", [...READ, "create", "update", "patch"]),
  rule(SNAPSHOT, "volumesnapshots", [...READ, "update"]),
  rule(SNAPSHOT, "volumesnapshotcontents", [...READ, "update", "patch"]),
  rule(SNAPSHOT, "volumesnapshotcontents/status", ["update", "patch"]),
  rule(GROUP_SNAPSHOT, "volumegroupsnapshotcontents", [...READ, "update", "patch"]),
  rule(GROUP_SNAPSHOT, "volumegroupsnapshotcontents/status", ["update", "patch"]),
];

const RULES: PolicyRule[] = [
  rule("coordination.k8s.io", "leases", ["get", "watch", "list", "delete", "update", "create"]),
  rule(STORAGE, "csistoragecapacities", [...READ, "create", "update", "patch", "delete"]),
  rule("", "pods", ["get"]),
  rule("apps", "replicasets", ["get"]),
  // The driver adds each ReadWriteMany volume to these two: by update up to 1.13.1, by patch since. A StorageClass can
  // name another Service, but only in this namespace.
  rule("", "services", ["get", "update"]),
  rule("", "configmaps", ["get", "update", "patch"], [NFS_REACTOR_CONFIG]),
];

const DRIVER: KubeObject = {
  apiVersion: `${STORAGE}/v1`,
  kind: "CSIDriver",
  metadata: { name: CSI_DRIVER },
  spec: {
    attachRequired: true,
    podInfoOnMount: true,
    storageCapacity: true,
    seLinuxMount: true,
    requiresRepublish: false,
    volumeLifecycleModes: ["Persistent"],
    fsGroupPolicy: "File",
  },
};

type Extras = { flags?: Flag[]; env?: EnvVar[]; workersFlag?: string };

function electedSidecar(name: string, port: number, extras: Extras = {}): Container {
  const flags = [
    VERBOSE,
    CSI_ADDRESS,
    flag("timeout", "TIMEOUT", "1m"),
    flag("leader-election", "LEADER_ELECTION", "true"),
    flag("leader-election-namespace", fieldEnv("NAMESPACE", "metadata.namespace")),
    flag(extras.workersFlag ?? "worker-threads", "WORKER_THREADS", "10"),
    flag("http-endpoint", "HTTP_ENDPOINT", `:${port}`),
    ...(extras.flags ?? []),
  ];
  const livenessProbe = csiProbe(port, "/healthz/leader-election");
  return sidecar(name, SOCKET, flags, { env: extras.env ?? [], livenessProbe });
}

function sidecars(groupSnapshots: boolean): Container[] {
  const gates: Flag = {
    arg: `--feature-gates=CSIVolumeGroupSnapshot=$(${GROUP_SNAPSHOT_GATE}),$(FEATURE_GATES)`,
    env: env({ [GROUP_SNAPSHOT_GATE]: String(groupSnapshots), FEATURE_GATES: "" }),
  };
  return [
    electedSidecar("csi-attacher", 9809, {
      flags: [
        // Attempts fail for as long as LINSTOR's controller is down, and would by then be up to five minutes apart.
        flag("retry-interval-max", "RETRY_INTERVAL_MAX", "10s"),
        // Each attempt writes to the API server. At the usual five calls a second, a node's volumes queue up.
        flag("kube-api-qps", "KUBE_API_QPS", "50"),
        flag("kube-api-burst", "KUBE_API_BURST", "100"),
      ],
    }),
    sidecar("csi-livenessprobe", SOCKET, [CSI_ADDRESS]),
    electedSidecar("csi-provisioner", 9810, {
      flags: [
        flag("default-fstype", "DEFAULT_FS_TYPE", "ext4"),
        flag("enable-capacity", "ENABLE_CAPACITY", "true"),
        flag("extra-create-metadata", "EXTRA_CREATE_METADATA", "true"),
        flag("capacity-ownerref-level", "CAPACITY_OWNERREF_LEVEL", "2"),
      ],
      env: [fieldEnv("POD_NAME", "metadata.name")],
    }),
    electedSidecar("csi-snapshotter", 9811, { flags: [gates] }),
    electedSidecar("csi-resizer", 9812, {
      workersFlag: "workers",
      flags: [flag("handle-volume-inuse-error", "HANDLE_VOLUME_INUSE_ERROR", "false")],
    }),
  ];
}

export function csiController(spec: ClusterSpec, { groupSnapshotApis = [], images }: RenderSettings): KubeObject[] {
  // While an older installation's images are held, it loses neither a sidecar nor the right to its S3 credentials.
  const held = images.inheritance?.held;
  const monitor = held?.images[HEALTH_MONITOR.image]
    ? [{ ...electedSidecar(HEALTH_MONITOR.name, 9813), ...HEALTH_MONITOR }]
    : [];
  const clusterRules = held?.csiReadsSecrets ? [...CLUSTER_RULES, rule("", "secrets", ["get", "list"])] : CLUSTER_RULES;
  const client = apiClient(spec, NAME, spec.apiTLS?.csiControllerSecretName);
  const flags = [
    ...TOPOLOGY,
    flag("enable-rwx", "ENABLE_RWX", String(spec.nfsServer?.enabled !== false)),
    flag("enable-consistency-groups", "ENABLE_CONSISTENCY_GROUPS", "true"),
    flag("nfs-reactor-config-map-name", "NFS_REACTOR_CONFIG_MAP_NAME", NFS_REACTOR_CONFIG),
    // A list from before the satellites reconnected blocks attaching until it expires. Zero makes the driver panic.
    flag("node-cache-timeout", "NODE_CACHE_TIMEOUT", "5s"),
  ];
  return [
    ...account({ name: NAME, labels: componentLabel(NAME), clusterRules, rules: RULES }),
    ...client.certificates,
    DRIVER,
    deployment(spec, NAME, spec.csiController, {
      priorityClassName: "system-node-critical",
      tolerations: QUICK_EVICTION_TOLERATIONS,
      initContainers: [
        client.connect({ ...waitUntil("linstor-wait-api-online", "api-online"), securityContext: RESTRICTED_CONTEXT }),
      ],
      containers: [
        client.connect(csiPlugin(flags, { securityContext: RESTRICTED_CONTEXT, volumeMounts: SOCKET })),
        ...sidecars(groupSnapshotApis.length > 0),
        ...monitor,
      ],
      volumes: [...client.volumes, emptyDir("socket-dir")],
    }),
  ];
}
