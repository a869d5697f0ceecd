import { once } from "node:events";
import { connect } from "node:net";
import { Duplex, PassThrough, pipeline } from "node:stream";
import { createServer } from "node:tls";
import { isDeepStrictEqual } from "node:util";
import { imageOf } from "../../decide/versions.ts";
import type { Informer } from "../../kube/informer.ts";
import { imageRelease } from "../../kube/model/release.ts";
import type { CSINode, Pod } from "../../kube/model/types.generated.ts";
import { kinds, type Stored } from "../../kube/resources.ts";
import { COMPONENT, CSI_DRIVER, PORT } from "../../render/names.ts";
import { MODULE_LOADER } from "../../render/platform.ts";
import { certificatesIn } from "../../runtime/pem.ts";
import type { Context } from "../context.ts";
import type { Storage } from "../storage.ts";
import type { PodName, Streams } from "./kubelet-endpoint.ts";
import { currentlyReady } from "./pod-status.ts";
import { componentOf, type Program, type Start } from "./pods.ts";

const topologyPrefix = "Aux/topology/";
/** What a module loader loads if its tag names no version. */
const someDrbd = "9.3.4";

/** What the cluster's pods do to the world around them, by component. */
export function programsOf({ client }: Context, storage: Storage): Map<string, Program> {
  const satellite: Program = async (pod, host, addresses) => {
    const port = portOf(pod, "linstor") ?? PORT.satellite;
    const { volumes = [] } = pod.spec ?? {};
    const directories = volumes.flatMap(({ hostPath }) =>
      hostPath?.type === "DirectoryOrCreate" ? hostPath.path : [],
    );
    const loader = imageOf(pod.spec, MODULE_LOADER);
    const { stop, restart, drbdVersion } = storage.startSatellite(host.name, {
      addresses,
      port,
      ssl: port === PORT.secureSatellite,
      version: imageRelease(imageOf(pod.spec, COMPONENT.satellite)),
      directories,
      hostNetwork: pod.spec?.hostNetwork ?? false,
      loads: loader && (imageRelease(loader) ?? someDrbd),
    });
    return {
      stop,
      restart: (container, image) => container === COMPONENT.satellite && restart(imageRelease(image)),
      messages: { "setup-lvm-configuration": drbdVersion && `${drbdVersion}\n` },
    };
  };

  const controller: Program = async ({ spec }) => {
    const restart = (container: string, image: string | undefined): void => {
      const version = container === COMPONENT.controller && imageRelease(image);
      if (version) storage.runController(version);
    };
    restart(COMPONENT.controller, imageOf(spec, COMPONENT.controller));
    return { restart };
  };

  // The plugin tells the kubelet its topology once, when it starts. That is why a change needs a new pod.
  const csiNode: Program = async (_pod, { name }): Promise<Start> => {
    const properties = await storage.onlineProperties(name);
    if (!properties) return { waitingFor: `satellite ${name} to be online` };
    const topologyKeys = Object.keys(properties)
      .filter((key) => key.startsWith(topologyPrefix))
      .map((key) => key.slice(topologyPrefix.length));
    const driver = { name: CSI_DRIVER, nodeID: name, topologyKeys };

    const { apiVersion, kind } = kinds.CSINode;
    let stored: Stored<CSINode> =
      (await client.get(kinds.CSINode, { name })) ??
      (await client.create({ apiVersion, kind, metadata: { name }, spec: { drivers: [driver] } }));
    const drivers = stored.spec.drivers ?? [];
    if (drivers.some((listed) => isDeepStrictEqual(listed, driver))) return {};
    const others = drivers.filter((listed) => listed.name !== CSI_DRIVER);
    // A driver's entry is immutable, so an old one has to go first.
    if (others.length < drivers.length) stored = await client.replace({ ...stored, spec: { drivers: others } });
    await client.replace({ ...stored, spec: { drivers: [...others, driver] } });
    return {};
  };

  return new Map([
    [COMPONENT.satellite, satellite],
    [COMPONENT.controller, controller],
    [COMPONENT.csiNode, csiNode],
  ]);
}

/** Exec reaches a satellite's simulated disks, and a port-forward to the controller's pod reaches LINSTOR. */
export function streamsOf(
  { client }: Context,
  pods: Informer<Pod>,
  storage: Storage,
  beforeProbe: (node: string) => Promise<void>,
): Streams {
  function running({ namespace, name }: PodName, component: string): Stored<Pod> {
    const pod = pods.get(name, namespace);
    if (!pod || !currentlyReady(pod)) throw new Error(`pod ${name} is not running`);
    if (componentOf(pod) !== component) throw new Error(`the sandbox simulates this for ${component} pods only`);
    return pod;
  }

  /** The files of one of the pod's projected volumes, which holds certificates. */
  async function filesOf({ spec, metadata: { namespace } }: Stored<Pod>, volume: string): Promise<Map<string, string>> {
    const files = new Map<string, string>();
    for (const { secret, configMap } of spec?.volumes?.find(({ name }) => name === volume)?.projected?.sources ?? []) {
      const { name = "", items } = secret ?? configMap ?? {};
      const source = await client.get<{ data?: Record<string, string> }>(secret ? kinds.Secret : kinds.ConfigMap, {
        name,
        namespace,
      });
      if (!source) throw new Error(`${secret ? "Secret" : "ConfigMap"} ${name}, which the pod mounts, does not exist`);
      for (const [key, value] of Object.entries(source.data ?? {})) {
        const path = items ? items.find((item) => item.key === key)?.path : key;
        if (path) files.set(path, secret ? Buffer.from(value, "base64").toString() : value);
      }
    }
    return files;
  }

  return {
    async exec(name, _container, command) {
      const node = running(name, COMPONENT.satellite).spec?.nodeName ?? "";
      await beforeProbe(node);
      return storage.probe(node, command);
    },
    async connect(name, port) {
      const pod = running(name, COMPONENT.controller);
      const secure = port === portOf(pod, "secure-api");
      if (!secure && (port !== PORT.api || port !== portOf(pod, "api"))) throw new Error("connection refused");
      const files = secure ? await filesOf(pod, "api-tls") : undefined;
      const socket = connect(storage.address);
      await once(socket, "connect");
      return files ? behindTls(socket.setNoDelay(), files) : socket.setNoDelay();
    },
  };
}

/** Demands mutual TLS with the pod's own certificates, as the real controller would. */
function behindTls(plain: Duplex, files: Map<string, string>): Duplex {
  const [inbound, outbound] = [new PassThrough(), new PassThrough()];
  const server = createServer(
    {
      cert: files.get("tls.crt"),
      key: files.get("tls.key"),
      // LINSTOR's image puts only the first into its trust store.
      ca: certificatesIn(files.get("ca.crt") ?? "").slice(0, 1),
      requestCert: true,
      rejectUnauthorized: true,
    },
    (secured) => pipeline(secured, plain, secured, () => {}),
  );
  server.emit("connection", Duplex.from({ readable: inbound, writable: outbound }));
  return Duplex.from({ readable: outbound, writable: inbound }).on("close", () => plain.destroy());
}

function portOf({ spec }: Pod, name: string): number | undefined {
  return spec?.containers.flatMap(({ ports = [] }) => ports).find((port) => port.name === name)?.containerPort;
}
