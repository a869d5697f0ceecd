/** The sidecars of the NFS server and the CSI node plugin that let only nodes mount a ReadWriteMany volume. */
import type { ClusterSpec } from "../../api/cluster.ts";
import { type Problem, warning } from "../../api/problem.ts";
import type { KubeObject } from "../../kube/model/object.ts";
import type { Container, PolicyRule, Volume } from "../../kube/model/types.generated.ts";
import { COMPONENT } from "../names.ts";
import { emptyDir, fieldEnv, mount, PRIVILEGED, READ_ONLY } from "../pod.ts";
import { READ, rule } from "../rbac.ts";
import type { RenderSettings } from "../settings.ts";
import { containersOf, ensureMap, isWorkload, mapAt, mapsIn, podOf, type Unstructured } from "../unstructured.ts";

export const NFS_FIREWALL = "nfs-firewall";
const NAME = NFS_FIREWALL;
const TOKEN = `${NAME}-token`;
const STATE = mount(`${NAME}-state`, "/run/zea");
/** A file, since a port would be one of the node's. */
const READY_FILE = `${STATE.mountPath}/ready`;
/** On the CSI plugin's pods that have the sidecar. Its value is the version of the slices that they publish. */
export const FIREWALL_LABEL = "zea.piraeus.io/nfs-firewall";
/** The port that the NFS Service has besides those of volumes. On it, a server tells callers their address. */
export const REFLECTOR = { name: "metrics", port: 999, protocol: "TCP" };

export type Sidecar = { containers: Container[]; volumes: Volume[]; rules: PolicyRule[]; clusterRules?: PolicyRule[] };

const NONE: Sidecar = { containers: [], volumes: [], rules: [] };
const RULES = [
  rule("discovery.k8s.io", "endpointslices", ["list", "watch", "create", "patch"]),
  // OpenShift asks for this of whoever lists an address of the pod network.
  rule("discovery.k8s.io", "endpointslices/restricted", ["create"]),
  rule("", "pods", READ),
];

/** This is also the way out for a kernel without nftables: there is then no firewall at all. */
export function admitsEverybody({ nfsServer }: ClusterSpec): boolean {
  return ["0.0.0.0/0", "::/0"].every((network) => nfsServer?.allowedCIDRs?.includes(network));
}

/** The pods of a taken-over cluster get it with the upgrade of their images. */
function sidecar(spec: ClusterSpec, settings: RenderSettings | undefined, role: string, owner: string) {
  const isOff = spec.nfsServer?.enabled === false || spec.csiNode?.enabled === false || admitsEverybody(spec);
  if (!settings?.image || isOff || settings.images.inheritance?.held) return undefined;
  return {
    name: NAME,
    image: settings.image,
    command: ["zea", NAME],
    args: [
      `--role=${role}`,
      "--name=$(NAME)",
      `--ready-file=${READY_FILE}`,
      ...(spec.nfsServer?.allowedCIDRs ?? []).map((one) => `--allow=${one}`),
    ],
    env: [fieldEnv("NAME", owner), fieldEnv("NAMESPACE", "metadata.namespace")],
    securityContext: { ...PRIVILEGED, runAsUser: 0 },
    readinessProbe: { exec: { command: ["test", "-e", READY_FILE] }, timeoutSeconds: 5 },
    volumeMounts: [STATE],
  } satisfies Container;
}

/** A native sidecar. The NFS server starts only once its startup probe has passed, so it never runs without rules. */
export function serverFirewall(spec: ClusterSpec, settings: RenderSettings): Sidecar {
  const base = sidecar(spec, settings, "server", "metadata.name");
  if (!base) return NONE;
  const container = {
    ...base,
    args: [...base.args, "--host-ip=$(HOST_IP)"],
    env: [...base.env, fieldEnv("HOST_IP", "status.hostIP")],
    restartPolicy: "Always",
    startupProbe: { tcpSocket: { port: REFLECTOR.port }, periodSeconds: 1, failureThreshold: 300 },
  };
  return { containers: [container], volumes: [emptyDir(STATE.name)], rules: RULES };
}

/** The token is mounted in this container alone: the plugin has never had one. */
export function nodeFirewall(spec: ClusterSpec, settings: RenderSettings | undefined): Sidecar {
  const base = sidecar(spec, settings, "node", "spec.nodeName");
  if (!base) return NONE;
  const sources = [
    { serviceAccountToken: { path: "token" } },
    { configMap: { name: "kube-root-ca.crt", optional: true } },
    {
      downwardAPI: { items: [{ path: "namespace", fieldRef: { apiVersion: "v1", fieldPath: "metadata.namespace" } }] },
    },
  ];
  return {
    containers: [
      { ...base, volumeMounts: [STATE, mount(TOKEN, "/var/run/secrets/kubernetes.io/serviceaccount", READ_ONLY)] },
    ],
    volumes: [{ name: TOKEN, projected: { sources } }, emptyDir(STATE.name)],
    rules: RULES,
    clusterRules: [rule("", "nodes", ["get"])],
  };
}

/**
 * The plugin's containers wait for the node's satellite, which can take long. A node that has mounts must not wait with
 * them to be let in. This follows the patches, since those for Piraeus count on the order of init containers.
 */
function startFirst(pod: Unstructured): void {
  const containers = mapsIn(pod.containers);
  const own = containers.filter(({ name }) => name === NAME).map((one) => ({ ...one, restartPolicy: "Always" }));
  pod.initContainers = [...own, ...mapsIn(pod.initContainers)];
  pod.containers = containers.filter(({ name }) => name !== NAME);
}

/**
 * If the user has set resources on every other container, one without them would make a quota refuse the pod, or lower
 * its QoS class.
 */
function matchResources(containers: Unstructured[]): void {
  const own = containers.find(({ name }) => name === NAME);
  if (!own || own.resources) return;
  for (const [resource, amount] of Object.entries({ cpu: "100m", memory: "128Mi" })) {
    const allHave = (...fields: string[]): boolean =>
      containers.every((one) => one === own || fields.some((field) => mapAt(one, "resources", field)?.[resource]));
    if (allHave("requests", "limits")) ensureMap(own, "resources", "requests")[resource] = amount;
    if (allHave("limits")) ensureMap(own, "resources", "limits")[resource] = amount;
  }
}

/** Changes `objects`, after the patches. If those leave the firewall unable to work, volumes must still mount. */
export function fitFirewall(objects: KubeObject[]): Problem[] {
  const [plugin, server] = [COMPONENT.csiNode, COMPONENT.nfsServer].map((name) =>
    objects.find((object) => isWorkload(object) && object.metadata.name === name),
  );
  const hasSidecar = (object: KubeObject): boolean => containersOf(object).some(({ name }) => name === NAME);
  for (const object of [plugin, server]) matchResources(containersOf(object));
  if (plugin && hasSidecar(plugin)) {
    ensureMap(plugin, "spec", "template", "metadata", "labels")[FIREWALL_LABEL] = "v1";
    startFirst(ensureMap(plugin, "spec", "template", "spec"));
  }
  const pod = server && podOf(server);
  if (!server || !pod || !hasSidecar(server)) return [];
  const cause = pod.hostNetwork
    ? "the NFS server is on the host network"
    : plugin && !hasSidecar(plugin) && `the CSI plugin has no container ${NAME}`;
  if (!cause) return [];
  pod.initContainers = mapsIn(pod.initContainers).filter(({ name }) => name !== NAME);
  const message = `any pod can mount any ReadWriteMany volume, because ${cause}`;
  return [warning(["spec", "nfsServer"], message, "Remove the patch that causes this.")];
}
