import { stringify } from "smol-toml";
import { describePool, typesOf } from "../../api/pool.ts";
import type { SatelliteSpec } from "../../api/satellite.ts";
import type { KubeObject } from "../../kube/model/object.ts";
import type {
  Container,
  EnvVar,
  NodeSelectorRequirement,
  Toleration,
  Volume,
  VolumeMount,
} from "../../kube/model/types.generated.ts";
import { type FileMount, fileMounts } from "../file-mounts.ts";
import { COMPONENT, fitName, PORT, SATELLITE_ACCOUNT } from "../names.ts";
import { ON_HOST_NETWORK } from "../networks.ts";
import {
  componentLabel,
  configMap,
  emptyDir,
  env,
  FAILOVER_TOLERATIONS,
  fieldEnv,
  hostPath,
  httpProbe,
  JAVA_OPTS,
  literal,
  mount,
  PRIVILEGED,
  privilegedWith,
  READ_ONLY,
  RESTRICTED_CONTEXT,
  SLOW_STARTUP,
  workload,
} from "../pod.ts";
import { account, USE_PRIVILEGED } from "../rbac.ts";
import { LVM_SETUP, MKFS } from "../scripts.ts";
import { asServer, certificate, INTERNAL_KEYSTORES, internalTls, KEYSTORE_PASSWORD } from "../tls.ts";

const NAME = COMPONENT.satellite;
const CREATE = "DirectoryOrCreate";
const METRICS_PORT = 9942;

/** Taints decide which nodes get a satellite. Once a node has one, its pod has to be able to come back. */
export const SATELLITE_TOLERATIONS: Toleration[] = [
  ...FAILOVER_TOLERATIONS,
  { operator: "Exists", effect: "NoSchedule" },
];

const HOST_VOLUMES = {
  "lib-modules": ["/lib/modules", "Directory"],
  "usr-src": ["/usr/src", "Directory"],
  dev: ["/dev", "Directory"],
  "etc-lvm-archive": ["/etc/lvm/archive", CREATE],
  "etc-lvm": ["/etc/lvm", CREATE],
  "etc-lvm-backup": ["/etc/lvm/backup", CREATE],
  "var-lib-linstor-d": ["/var/lib/linstor.d", CREATE],
  "var-lib-drbd": ["/var/lib/drbd", CREATE],
  // Patches find a mount by its exact path, trailing slash included.
  "run-systemd-system": ["/run/systemd/system/", "Directory"],
  "run-drbd-shutdown-guard": ["/run/drbd-shutdown-guard", CREATE],
  "systemd-bus-socket": ["/run/dbus/system_bus_socket", "Socket"],
  "run-lock-lvm": ["/run/lock/lvm", CREATE],
  "run-lvm": ["/run/lvm", CREATE],
  "run-udev": ["/run/udev", "Directory"],
  "var-log-linstor-satellite": ["/var/log/linstor-satellite", CREATE],
} as const;

function hostMount(name: keyof typeof HOST_VOLUMES, more?: Partial<VolumeMount>): VolumeMount {
  return mount(name, HOST_VOLUMES[name][0], more);
}

const VOLUMES: Volume[] = [
  ...Object.entries(HOST_VOLUMES).map(([name, [path, type]]) => hostPath(name, path, type)),
  ...["satellite-config", "reactor-config"].map((name) => ({ name, configMap: { name, defaultMode: 0o440 } })),
  ...["container-etc-lvm", "tmp", "run"].map(emptyDir),
  { name: "mkfs", configMap: { name: "satellite-config", defaultMode: 0o550 } },
];

// Talos users delete the loader, the shutdown guard and their five host volumes. Nothing else may mount those.
function moduleLoader(precompiled: boolean): Container {
  return {
    name: "drbd-module-loader",
    image: "drbd-module-loader",
    env: env({
      ...(precompiled && { LB_HOW: "shipped_modules" }),
      LB_FAIL_IF_USERMODE_HELPER_NOT_DISABLED: "yes",
      LB_DRBD_MIN_LOADED_VERSION: "9",
      LB_SELINUX_AS: "modules_object_t",
    }),
    securityContext: {
      readOnlyRootFilesystem: true,
      capabilities: { add: ["SYS_MODULE"], drop: ["ALL"] },
      seLinuxOptions: { type: "spc_t", level: "s0" },
    },
    volumeMounts: [
      hostMount("lib-modules", READ_ONLY),
      ...(precompiled ? [] : [hostMount("usr-src", READ_ONLY)]),
      mount("tmp", "/tmp"),
    ],
  };
}

const SHUTDOWN_GUARD: Container = {
  name: "drbd-shutdown-guard",
  image: "drbd-shutdown-guard",
  securityContext: PRIVILEGED,
  volumeMounts: [
    hostMount("run-systemd-system"),
    hostMount("run-drbd-shutdown-guard"),
    hostMount("systemd-bus-socket"),
  ],
};

const SETUP_LVM: Container = {
  name: "setup-lvm-configuration",
  image: NAME,
  command: ["sh", "-exc", LVM_SETUP],
  securityContext: PRIVILEGED,
  volumeMounts: [
    mount("etc-lvm", "/host/etc/lvm", READ_ONLY),
    mount("container-etc-lvm", "/etc/lvm"),
    hostMount("run-udev"),
    hostMount("var-lib-linstor-d"),
  ],
};

const REACTOR: Container = {
  name: "drbd-reactor",
  image: "drbd-reactor",
  ports: [{ name: "prometheus", containerPort: METRICS_PORT, protocol: "TCP" }],
  livenessProbe: httpProbe("/metrics", "prometheus", { periodSeconds: 30, timeoutSeconds: 10 }),
  securityContext: RESTRICTED_CONTEXT,
  volumeMounts: [mount("reactor-config", "/etc/drbd-reactor.d", READ_ONLY)],
};

const HANDSHAKE_DAEMON: Container = {
  name: "ktls-utils",
  image: "ktls-utils",
  securityContext: privilegedWith("NET_ADMIN"),
  volumeMounts: [mount("internal-tls", "/etc/tlshd.d", READ_ONLY)],
};

const MOUNTS: VolumeMount[] = [
  mount("satellite-config", "/etc/linstor", READ_ONLY),
  hostMount("dev"),
  hostMount("var-log-linstor-satellite"),
  hostMount("var-lib-drbd"),
  hostMount("var-lib-linstor-d"),
  mount("container-etc-lvm", "/etc/lvm"),
  hostMount("etc-lvm-archive"),
  hostMount("etc-lvm-backup"),
  mount("run", "/run"),
  mount("tmp", "/tmp"),
  hostMount("run-lock-lvm"),
  hostMount("run-lvm"),
  hostMount("run-udev", READ_ONLY),
  // File by file, because the image has programs of its own there.
  ...["xfs", "ext4"].map((type) => mount("mkfs", `/usr/local/sbin/mkfs.${type}`, { ...READ_ONLY, subPath: "mkfs" })),
];

const REACTOR_CONFIG = stringify({ prometheus: [{ enums: true, address: `:${METRICS_PORT}` }] });
export const NETCOM_CONFIG = {
  type: "ssl",
  port: PORT.secureSatellite,
  ssl_protocol: "TLSv1.2",
  server_certificate: `${INTERNAL_KEYSTORES}/keystore.jks`,
  trusted_certificates: `${INTERNAL_KEYSTORES}/certificates.jks`,
  key_password: KEYSTORE_PASSWORD,
  keystore_password: KEYSTORE_PASSWORD,
  truststore_password: KEYSTORE_PASSWORD,
};
const TLS_CONFIG = stringify({ netcom: NETCOM_CONFIG });

/** What the pools need from the host. Each addition goes to the front of its list, as a patch would put it. */
function poolAccess(
  spec: SatelliteSpec,
  kept: readonly FileMount[],
): { volumes: Volume[]; mounts: VolumeMount[]; env: EnvVar[] } {
  // A pool with no type, or two, is reported by validation. It keeps its index, and holds up no other pool.
  const pools = (spec.storagePools ?? []).map((pool) => (typesOf(pool).length === 1 ? describePool(pool) : undefined));
  const volumes: Volume[] = [];
  const mounts: VolumeMount[] = [];
  const files = fileMounts(spec.storagePools, kept);
  for (const { index, directory } of files) {
    volumes.unshift(hostPath(`file-pool-${index}`, directory, CREATE));
    mounts.unshift(mount(`file-pool-${index}`, directory));
  }
  if (pools.some((pool) => pool?.externalLocking)) {
    volumes.unshift(hostPath("run-lvmlockd-pid", "/run/lvmlockd.pid", "File"));
    mounts.unshift(mount("run-lvmlockd-pid", "/run/lvmlockd.pid", READ_ONLY));
  }
  const value = literal(files.map(({ directory }) => directory).join(":"));
  return { volumes, mounts, env: value ? env({ LOSETUP_CONTAINER_BIND_MOUNTS: value }) : [] };
}

export function nodePin(nodeName: string): NodeSelectorRequirement {
  return { key: "metadata.name", operator: "In", values: [nodeName] };
}

/** One account for all satellites, which belongs to the cluster. */
export function satelliteAccount(): KubeObject[] {
  return account({ name: SATELLITE_ACCOUNT, labels: componentLabel(NAME), rules: [USE_PRIVILEGED] });
}

export function satelliteObjects(
  nodeName: string,
  spec: SatelliteSpec,
  precompiled: boolean,
  kept: readonly FileMount[] = [],
): KubeObject[] {
  const tls = spec.internalTLS;
  const secretName = tls?.secretName || fitName(`${nodeName}-tls`);
  const keys = tls ? internalTls(secretName, tls.caReference) : { volumes: [], mounts: [] };
  const pools = poolAccess(spec, kept);
  const listening = { tcpSocket: { port: "linstor" } };
  const satellite: Container = {
    name: NAME,
    image: NAME,
    args: ["startSatellite"],
    env: [...pools.env, JAVA_OPTS, fieldEnv("LB_FORCE_NODE_NAME", "spec.nodeName")],
    ports: [{ name: "linstor", containerPort: tls ? PORT.secureSatellite : PORT.satellite, protocol: "TCP" }],
    startupProbe: { ...listening, ...SLOW_STARTUP },
    // No check for a renewed certificate here: it would restart all satellites at the same moment.
    livenessProbe: listening,
    securityContext: privilegedWith("NET_ADMIN", "SYS_ADMIN"),
    // Two pools can share a directory, but a path takes one mount.
    volumeMounts: [...pools.mounts, ...keys.mounts, ...MOUNTS].filter(
      ({ mountPath }, index, all) => all.findIndex((other) => other.mountPath === mountPath) === index,
    ),
  };
  // Piraeus adds the daemon first and the pools second, and each patch moves its container to the front.
  const daemon = tls?.tlsHandshakeDaemon ? [HANDSHAKE_DAEMON] : [];
  const containers = pools.mounts.length > 0 ? [satellite, ...daemon, REACTOR] : [...daemon, satellite, REACTOR];
  const thisNode = { matchFields: [nodePin(nodeName)] };
  const pod = {
    serviceAccountName: SATELLITE_ACCOUNT,
    automountServiceAccountToken: false,
    priorityClassName: "system-node-critical",
    restartPolicy: "Always",
    // LVM and the host's udev signal each other through System V semaphores.
    hostIPC: true,
    ...(spec.hostNetwork && ON_HOST_NETWORK),
    affinity: { nodeAffinity: { requiredDuringSchedulingIgnoredDuringExecution: { nodeSelectorTerms: [thisNode] } } },
    tolerations: SATELLITE_TOLERATIONS,
    // The end of a failed one's log then shows in the pod's status, and from there in the satellite's.
    initContainers: [moduleLoader(precompiled), SHUTDOWN_GUARD, SETUP_LVM].map((container) => ({
      ...container,
      terminationMessagePolicy: "FallbackToLogsOnError",
    })),
    containers,
    volumes: [...pools.volumes, ...keys.volumes, ...VOLUMES.filter(({ name }) => !precompiled || name !== "usr-src")],
  };
  return [
    configMap("satellite-config", NAME, { "linstor_satellite.toml": tls ? TLS_CONFIG : "", mkfs: MKFS }),
    configMap("reactor-config", NAME, { "prometheus.toml": REACTOR_CONFIG }),
    ...certificate(NAME, secretName, tls?.certManager, asServer(nodeName)),
    workload("DaemonSet", NAME, pod, { updateStrategy: { type: "OnDelete" } }),
  ];
}
