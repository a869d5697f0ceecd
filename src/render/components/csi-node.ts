import type { ClusterSpec } from "../../api/cluster.ts";
import type { KubeObject } from "../../kube/model/object.ts";
import type { Container } from "../../kube/model/types.generated.ts";
import { COMPONENT, CSI_DRIVER } from "../names.ts";
import { ON_HOST_NETWORK } from "../networks.ts";
import {
  componentLabel,
  emptyDir,
  fieldEnv,
  flag,
  hostPath,
  literal,
  mount,
  privilegedWith,
  READ_ONLY,
} from "../pod.ts";
import { account, USE_PRIVILEGED } from "../rbac.ts";
import type { RenderSettings } from "../settings.ts";
import { CSI_ADDRESS, csiPlugin, csiProbe, sidecar, TOPOLOGY, VERBOSE } from "./csi.ts";
import { nodeFirewall } from "./nfs-firewall.ts";
import { apiClient, daemonSet, waitUntil } from "./shared.ts";

const NAME = COMPONENT.csiNode;
const SOCKET = mount("plugin-dir", "/csi");
const NODE_NAME = fieldEnv("KUBE_NODE_NAME", "spec.nodeName");

const plugin = (kubelet: string): Container =>
  csiPlugin([flag("node", NODE_NAME), ...TOPOLOGY], {
    securityContext: privilegedWith("SYS_ADMIN"),
    volumeMounts: [
      SOCKET,
      mount("publish-dir", kubelet, { mountPropagation: "Bidirectional" }),
      mount("device-dir", "/dev"),
      mount("run-mount", "/run/mount"),
      mount("run-fsck", "/run/fsck"),
      mount("etc-selinux", "/etc/selinux", READ_ONLY),
      mount("sys", "/sys", READ_ONLY),
    ],
  });

const registrar = (pluginDirectory: string): Container =>
  sidecar(
    "csi-node-driver-registrar",
    [SOCKET, mount("registration-dir", "/registration")],
    [
      VERBOSE,
      CSI_ADDRESS,
      flag("kubelet-registration-path", "KUBELET_REGISTRATION_PATH", literal(`${pluginDirectory}/csi.sock`)),
      flag("health-port", "HEALTH_PORT", "9809"),
    ],
    { ports: [{ name: "reg-healthz", containerPort: 9809 }], livenessProbe: csiProbe("reg-healthz") },
  );

/** Without `settings`, it is the plugin as Piraeus has it. */
export function csiNode(spec: ClusterSpec, settings?: RenderSettings): KubeObject[] {
  const firewall = nodeFirewall(spec, settings);
  const kubelet = spec.kubeletDirectory || "/var/lib/kubelet";
  const pluginDirectory = `${kubelet}/plugins/${CSI_DRIVER}`;
  const client = apiClient(spec, NAME, spec.apiTLS?.csiNodeSecretName);
  const wait = waitUntil("linstor-wait-node-online", "satellite-online", "$(KUBE_NODE_NAME)");
  return [
    ...account({
      name: NAME,
      labels: componentLabel(NAME),
      rules: [USE_PRIVILEGED, ...firewall.rules],
      clusterRules: firewall.clusterRules,
    }),
    ...client.certificates,
    daemonSet(spec, NAME, {
      priorityClassName: "system-node-critical",
      automountServiceAccountToken: false,
      // An NFS mount belongs to the network namespace it was made in, and has to outlive this pod.
      ...ON_HOST_NETWORK,
      initContainers: [client.connect({ ...wait, env: [NODE_NAME] })],
      containers: [
        client.connect(plugin(kubelet)),
        registrar(pluginDirectory),
        sidecar("csi-livenessprobe", [SOCKET], [CSI_ADDRESS]),
        ...firewall.containers,
      ],
      volumes: [
        ...client.volumes,
        hostPath("device-dir", "/dev"),
        hostPath("publish-dir", kubelet),
        hostPath("etc-selinux", "/etc/selinux", "DirectoryOrCreate"),
        hostPath("sys", "/sys"),
        hostPath("registration-dir", `${kubelet}/plugins_registry`),
        hostPath("plugin-dir", pluginDirectory, "DirectoryOrCreate"),
        hostPath("run-mount", "/run/mount"),
        emptyDir("run-fsck"),
        ...firewall.volumes,
      ],
    }),
  ];
}
