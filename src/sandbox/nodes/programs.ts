import { isDeepStrictEqual } from "node:util";
import { imageOf } from "../../decide/versions.ts";
import type { Informer } from "../../kube/informer.ts";
import { imageRelease } from "../../kube/model/release.ts";
import type { CSINode, Pod } from "../../kube/model/types.generated.ts";
import { kinds, type Stored } from "../../kube/resources.ts";
import { COMPONENT, CSI_DRIVER, PORT } from "../../render/names.ts";
import { MODULE_LOADER } from "../../render/platform.ts";
import type { Context } from "../context.ts";
import type { Storage } from "../storage.ts";
import { connectToApi, portOf } from "./controller-ports.ts";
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

  return {
    async exec(name, _container, command) {
      const node = running(name, COMPONENT.satellite).spec?.nodeName ?? "";
      await beforeProbe(node);
      return storage.probe(node, command);
    },
    connect: async (name, port) => connectToApi(client, running(name, COMPONENT.controller), port, storage.address),
  };
}
