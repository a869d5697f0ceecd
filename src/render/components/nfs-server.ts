import type { ClusterSpec } from "../../api/cluster.ts";
import type { KubeObject } from "../../kube/model/object.ts";
import type { Container } from "../../kube/model/types.generated.ts";
import { COMPONENT, NFS_REACTOR_CONFIG, NFS_SERVICE } from "../names.ts";
import { componentLabel, configMap, emptyDir, env, fieldEnv, hostPath, mount, READ_ONLY } from "../pod.ts";
import { account, READ, rule, USE_PRIVILEGED } from "../rbac.ts";
import type { RenderSettings } from "../settings.ts";
import { REFLECTOR, serverFirewall } from "./nfs-firewall.ts";
import { apiClient, daemonSet, waitUntil } from "./shared.ts";

const NAME = COMPONENT.nfsServer;
const TEMPLATES = "linstor-csi-nfs-server-templates";
const NODE_NAME = fieldEnv("NODE_NAME", "spec.nodeName");

/** A Go template, which the server's pod fills in for each volume. */
const GANESHA_CONFIG = `# One NFS-Ganesha process serves one volume, over NFSv4 and TCP alone.
NFS_Core_Param {
  NFS_Port = {{.Port}};
  Dbus_Name_Prefix = "{{.DbusPrefix}}";
  Protocols = 4;
  NFS_Protocols = 4;
  Enable_UDP = false;
  Enable_NLM = false;
  Enable_RQUOTA = false;
  Enable_Metrics = false;
  # A DRBD device has the same number on every node, so file handles survive a fail-over.
  fsid_device = true;
}

NFS_KRB5 {
  Active_krb5 = false;
  CCacheDir = "/var/run/ganesha/{{.Resource}}";
}

# Clients get their locks back from whichever node serves the volume next.
NFSV4 {
  Server_Scope = "{{.Resource}}";
  RecoveryBackend = "fs_ng";
  RecoveryRoot = "/var/lib/nfs/ganesha/{{.Resource}}";
  Grace_Period = 60;
}

EXPORT {
  Export_Id = {{.ExportID}};
  Pseudo = "/{{.Resource}}";
  Path = "/srv/exports/{{.Resource}}";
  Access_Type = RW;
  Squash = {{.Squash}};
  SecType = sys;
  FSAL {
    Name = VFS;
  }
}
`;

/** Runs systemd, which logs to a terminal and expects `container`, a read-only /sys and a /run that it did not make. */
const SERVER: Container = {
  name: "nfs-server",
  image: "nfs-server",
  tty: true,
  securityContext: { privileged: true, capabilities: { drop: ["ALL"] } },
  env: [
    ...env({
      container: "kubernetes",
      SYSTEMD_LOG_TARGET: "console",
      HOST_DEV_PREFIX: "/host",
      REACTOR_CONFIG_MAP: NFS_REACTOR_CONFIG,
    }),
    NODE_NAME,
    fieldEnv("POD_IP", "status.podIP"),
    fieldEnv("POD_NAME", "metadata.name"),
    fieldEnv("POD_NAMESPACE", "metadata.namespace"),
    fieldEnv("POD_UID", "metadata.uid"),
  ],
  volumeMounts: [
    mount(TEMPLATES, "/etc/nfs-helper", READ_ONLY),
    mount("reactor-config", "/etc/drbd-reactor.d"),
    mount("dev", "/host/dev", { mountPropagation: "HostToContainer" }),
    mount("sys", "/sys", { mountPropagation: "HostToContainer", ...READ_ONLY }),
    mount("run", "/run"),
  ],
};

/**
 * The CSI driver adds a port to the Service and a key to the ConfigMap for each volume. A server-side apply leaves
 * those alone as long as it names none of them, so these hold only the one port without which a Service is invalid.
 */
const SHARED_WITH_DRIVER: KubeObject[] = [
  configMap(NFS_REACTOR_CONFIG, NAME),
  {
    apiVersion: "v1",
    kind: "Service",
    metadata: { name: NFS_SERVICE, labels: componentLabel(NFS_SERVICE) },
    spec: { ports: [REFLECTOR] },
  },
];

export function nfsServer(spec: ClusterSpec, settings: RenderSettings): KubeObject[] {
  const firewall = serverFirewall(spec, settings);
  const client = apiClient(spec, NAME, spec.apiTLS?.nfsServerSecretName);
  const wait = waitUntil("linstor-wait-node-online", "satellite-online", "$(NODE_NAME)");
  return [
    ...account({
      name: NAME,
      labels: componentLabel(NAME),
      clusterRules: [rule("", "nodes", READ)],
      rules: [
        rule("discovery.k8s.io", ["endpointslices", "endpointslices/restricted"], ["create", "delete"]),
        rule("", "configmaps", READ, [NFS_REACTOR_CONFIG]),
        USE_PRIVILEGED,
        ...firewall.rules,
      ],
    }),
    configMap(TEMPLATES, NAME, { "default-config.tmpl": GANESHA_CONFIG }),
    ...SHARED_WITH_DRIVER,
    ...client.certificates,
    daemonSet(spec, NAME, {
      // systemd has to be process 1.
      shareProcessNamespace: false,
      initContainers: [client.connect({ ...wait, env: [NODE_NAME] }), ...firewall.containers],
      containers: [SERVER],
      volumes: [
        ...client.volumes,
        emptyDir("run"),
        emptyDir("reactor-config"),
        hostPath("dev", "/dev"),
        hostPath("sys", "/sys"),
        { name: TEMPLATES, configMap: { name: TEMPLATES } },
        ...firewall.volumes,
      ],
    }),
  ];
}
