/**
 * Mutual TLS with the operator's own certificates. It is added to finished objects, so patches see the same objects
 * with and without it, and one that replaces a whole configuration file does not take it away.
 */
import { parse, stringify, type TomlTable } from "smol-toml";
import type { ClusterSpec } from "../api/cluster.ts";
import { isRecord, type KubeObject } from "../kube/model/object.ts";
import type { Container, EnvVar, PodSpec, Probe, Service, ServicePort, Volume } from "../kube/model/types.generated.ts";
import { apiTls, CLIENT_CONFIG, HTTPS_CONFIG } from "./components/controller.ts";
import { NETCOM_CONFIG } from "./components/satellite.ts";
import { AUTO_TLS, COMPONENT, LABEL, PORT } from "./names.ts";
import type { Workload } from "./pod-template.ts";
import { METRICS_PROXY } from "./scripts.ts";
import { internalTls, SECURE_API_URL } from "./tls.ts";
import { ensureMap, mapAt, mapsIn, podOf } from "./unstructured.ts";

/** Which of the controller's two kinds of connection, to clients and to satellites, use the operator's certificates. */
export type AutoTls = { api: boolean; internal: boolean };

const CONFIG_DIRECTORY = "/etc/linstor";
const LOOPBACK = "127.0.0.1";

/** The kinds of connection, to clients and to satellites, for which the user supplies no certificates. These are issued even while `autoTLS` is off. */
export function issuedFor(spec: ClusterSpec = {}): AutoTls {
  const runsController = !spec.externalController && spec.controller?.enabled !== false;
  return { api: runsController && !spec.apiTLS, internal: runsController && !spec.internalTLS };
}

export function wantedAutoTls(spec: ClusterSpec = {}): AutoTls {
  return spec.autoTLS?.enabled === false ? { api: false, internal: false } : issuedFor(spec);
}

const projects = (volume: Volume, secret: string): boolean =>
  mapsIn(volume.projected?.sources).some((source) => mapAt(source, "secret")?.name === secret);

export const isSatelliteCertificate = (volume: Volume): boolean => projects(volume, AUTO_TLS.internal.peers);

export function mountsSecret(workload: KubeObject | undefined, secret: string): boolean {
  return mapsIn(podOf(workload)?.volumes).some((volume) => projects(volume as Volume, secret));
}

export function autoTlsOf(controller: KubeObject | undefined): AutoTls {
  return {
    api: mountsSecret(controller, AUTO_TLS.api.controller),
    internal: mountsSecret(controller, AUTO_TLS.internal.controller),
  };
}

export function controllerIn(objects: KubeObject[]): KubeObject | undefined {
  return objects.find((object) => object.kind === "Deployment" && isOf(COMPONENT.controller, object));
}

function isOf(component: string, { metadata }: KubeObject): boolean {
  return metadata.labels?.[LABEL.component] === component;
}

type Program = {
  pod: PodSpec;
  container: Container;
  /** Its TOML file, as the patches have left it. */
  config: TomlTable;
  setFiles(files: Record<string, string>): void;
};

/** Undefined if patches have taken the container's configuration out of its ConfigMap, or made it unreadable. */
function programIn(
  objects: KubeObject[],
  workload: Workload | undefined,
  name: string,
  file: string,
): Program | undefined {
  const pod = workload?.spec?.template?.spec;
  // A patch may have removed even what the types take for granted.
  const container = pod?.containers?.find((one) => one.name === name);
  const mountAt = (path: string) => container?.volumeMounts?.find(({ mountPath }) => mountPath === path);
  const source = pod?.volumes?.find((volume) => volume.name === mountAt(CONFIG_DIRECTORY)?.name)?.configMap;
  const configMap = objects.find(({ kind, metadata }) => kind === "ConfigMap" && metadata.name === source?.name);
  if (!pod || !container || !source || !configMap || mountAt(`${CONFIG_DIRECTORY}/${file}`)) return undefined;
  const data = ensureMap(configMap, "data");
  const keys = [...Object.keys(data), ...Object.keys(mapAt(configMap, "binaryData") ?? {})];
  const items = source.items ?? keys.sort().map((key) => ({ key, path: key }));
  const config = parseToml(String(data[items.find(({ path }) => path === file)?.key ?? file] ?? ""));
  // A pod started before TLS was turned on sees changes to its ConfigMap, but has no keystore. So these files get keys
  // of their own.
  const setFiles = (files: Record<string, string>): void => {
    const added = Object.keys(files).map((path) => ({ key: `tls.${path}`, path }));
    for (const { key, path } of added) data[key] = files[path];
    source.items = [...items.filter(({ path }) => !(path in files)), ...added];
  };
  return config && { pod, container, config, setFiles };
}

function parseToml(text: string): TomlTable | undefined {
  try {
    return parse(text);
  } catch {
    return undefined;
  }
}

/** `config` with `settings` added to its tables. */
function merged(config: TomlTable, settings: Record<string, TomlTable>): string {
  const tables = Object.entries(settings).map(([name, table]) => [name, { ...mapAt(config, name), ...table }]);
  return stringify({ ...config, ...Object.fromEntries(tables) });
}

function addMounts({ pod, container }: Program, { volumes, mounts }: ReturnType<typeof internalTls>): void {
  pod.volumes = [...(pod.volumes ?? []), ...volumes];
  container.volumeMounts = [...(container.volumeMounts ?? []), ...mounts];
}

function probesOf({ startupProbe, livenessProbe, readinessProbe }: Container): Probe[] {
  return [startupProbe, livenessProbe, readinessProbe].filter((probe) => probe !== undefined);
}

/** Changes the controller's objects among `objects`. Returns the kinds of connection that now have TLS. */
export function secureController(objects: KubeObject[], sides: AutoTls): AutoTls {
  const deployment = controllerIn(objects);
  const program = programIn(objects, deployment, COMPONENT.controller, "linstor.toml");
  if (program && sides.internal) addMounts(program, internalTls(AUTO_TLS.internal.controller, undefined));
  if (program && sides.api) {
    addMounts(program, apiTls(AUTO_TLS.api.controller, AUTO_TLS.api.peers, undefined));
    // LINSTOR cannot do without its plain port, where it redirects the API but answers everything else.
    const config = merged(program.config, { http: { listen_addr: LOOPBACK }, https: HTTPS_CONFIG });
    program.setFiles({ "linstor.toml": config, "linstor-client.conf": CLIENT_CONFIG });
    movePorts(program);
    for (const object of objects)
      if (object.kind === "Service" && isOf(COMPONENT.controller, object)) moveService(object as Service);
  }
  return autoTlsOf(deployment);
}

function movePorts({ pod, container }: Program): void {
  const others = (container.ports ?? []).filter(({ containerPort }) => containerPort !== PORT.api);
  container.ports = [{ name: "secure-api", containerPort: PORT.secureApi, protocol: "TCP" }, ...others];
  for (const probe of probesOf(container)) {
    const { port } = probe.httpGet ?? probe.tcpSocket ?? {};
    if (port !== "api" && port !== PORT.api) continue;
    const url = `http://${LOOPBACK}:${PORT.api}${probe.httpGet?.path ?? "/health"}`;
    probe.exec = { command: ["curl", "--fail", "--silent", "--show-error", "--noproxy", "*", url] };
    probe.timeoutSeconds ??= 5;
    delete probe.httpGet;
    delete probe.tcpSocket;
  }
  const { image, imagePullPolicy, securityContext, resources } = container;
  const small = { cpu: "100m", memory: "64Mi" };
  pod.containers.push({
    name: "metrics",
    image,
    ...(imagePullPolicy && { imagePullPolicy }),
    command: ["python3", "-c", METRICS_PROXY, String(PORT.controllerMetrics), String(PORT.api)],
    // Monitors, Piraeus's included, find LINSTOR's metrics by this name.
    ports: [{ name: "api", containerPort: PORT.controllerMetrics, protocol: "TCP" }],
    ...(securityContext && { securityContext }),
    // A ResourceQuota admits a pod only if all of its containers say what they need.
    ...(isRecord(resources) && { resources: { requests: small, limits: small } }),
  });
}

function moveService({ spec }: Service): void {
  if (!spec) return;
  const port = (name: string, number: number): ServicePort => ({ name, port: number, protocol: "TCP" });
  const plain = spec.ports?.find(({ name }) => name === "api");
  const others = (spec.ports ?? []).filter((one) => one !== plain && one.port !== PORT.secureApi);
  const secure = spec.ports?.find((one) => one.port === PORT.secureApi) ?? port("secure-api", PORT.secureApi);
  spec.ports = [{ ...secure, name: "secure-api" }, port("api", PORT.controllerMetrics), ...others];
}

const isIssued = ({ valueFrom }: EnvVar): boolean => valueFrom?.secretKeyRef?.name === AUTO_TLS.api.peers;

/** One of the variables that `secureClients` gives a container, if it has them. */
export function issuedVariable({ env }: Container): EnvVar | undefined {
  return env?.find(isIssued);
}

/** Changes each container that is told where the API is. Every release of LINSTOR's clients reads these variables. */
export function secureClients(objects: KubeObject[]): void {
  const files = { LS_ROOT_CA: "ca.crt", LS_USER_CERTIFICATE: "tls.crt", LS_USER_KEY: "tls.key" };
  const credentials = Object.entries(files).map(
    ([name, key]): EnvVar => ({ name, valueFrom: { secretKeyRef: { name: AUTO_TLS.api.peers, key } } }),
  );
  for (const { spec } of objects as Workload[]) {
    const { containers = [], initContainers = [] } = spec?.template?.spec ?? {};
    for (const container of [...initContainers, ...containers]) {
      if (!container.env?.some(({ name }) => name === "LS_CONTROLLERS")) continue;
      const kept = container.env.filter(({ name }) => !(name in files));
      const moved = kept.map((one) =>
        one.name === "LS_CONTROLLERS" ? { name: one.name, value: SECURE_API_URL } : one,
      );
      container.env = [...moved, ...credentials];
    }
  }
}

/** Changes the objects of one satellite, which has no `internalTLS`. */
export function secureSatellite(objects: KubeObject[]): void {
  const file = "linstor_satellite.toml";
  const program = programIn(
    objects,
    objects.find(({ kind }) => kind === "DaemonSet"),
    COMPONENT.satellite,
    file,
  );
  if (!program) return;
  addMounts(program, internalTls(AUTO_TLS.internal.peers, undefined));
  program.setFiles({ [file]: merged(program.config, { netcom: NETCOM_CONFIG }) });
  const { container } = program;
  for (const port of container.ports ?? []) {
    if (port.containerPort !== PORT.satellite) continue;
    port.containerPort = PORT.secureSatellite;
    if (port.hostPort) port.hostPort = PORT.secureSatellite;
  }
  for (const { tcpSocket } of probesOf(container))
    if (tcpSocket?.port === PORT.satellite) tcpSocket.port = PORT.secureSatellite;
}
