/** The DRBD kernel module: which one is loaded, and loading another without a reboot. */

import type { SatelliteStatus } from "../../../api/satellite.ts";
import { output, type Run } from "../../../cluster/disks/devices.ts";
import { imageOf } from "../../../decide/versions.ts";
import { imageRelease, releaseOf } from "../../../kube/model/release.ts";
import type { Pod } from "../../../kube/model/types.generated.ts";
import type { Stored } from "../../../kube/resources.ts";
import { messageOf } from "../../../runtime/errors.ts";
import type { Cluster, Context, Satellite, State } from "../../manager/context.ts";
import { patchMetadata, runInSatellite } from "../../manager/requests.ts";

/** On a LinstorSatellite: the version that was tried, and the UID of the pod in which the old one was unloaded. */
const RELOAD = "zea.piraeus.io/module-reload";

function versions({ caches }: State, satellite: Satellite): Record<"loaded" | "wanted", string | undefined> {
  const [pod] = caches.satellitePods(satellite);
  const [daemonSet] = caches.daemonSets.indexed(satellite.metadata.uid);
  // This init container runs after the loader, and ends by saying what the kernel has.
  const reporter = pod?.status?.initContainerStatuses?.find(({ name }) => name === "setup-lvm-configuration");
  return {
    loaded: releaseOf(reporter?.state?.terminated?.message),
    wanted: imageRelease(imageOf(daemonSet?.spec?.template.spec, "drbd-module-loader")),
  };
}

function lastReload({ metadata }: Satellite): { version: string | undefined; podUid: string | undefined } {
  const [version, podUid] = metadata.annotations?.[RELOAD]?.split(" ") ?? [];
  return { version, podUid };
}

export function reloadBegun(satellite: Satellite, pod: Stored<Pod>): boolean {
  return lastReload(satellite).podUid === pod.metadata.uid;
}

/** Each version is tried once: a module that the host itself provides would otherwise be reloaded for ever. */
export function wantsReload(context: State, cluster: Cluster, satellite: Satellite): boolean {
  if (cluster.spec?.moduleUpgrade !== "WhenCordoned") return false;
  if (!context.caches.nodes.get(satellite.metadata.name)?.spec?.unschedulable) return false;
  const { loaded, wanted } = versions(context, satellite);
  return loaded !== undefined && wanted !== undefined && loaded !== wanted && lastReload(satellite).version !== wanted;
}

/** While no pod has reported, what the status says stands. */
export function moduleStatus(context: Context, satellite: Satellite): Pick<SatelliteStatus, "drbdModule"> {
  const { loaded, wanted } = versions(context, satellite);
  if (!loaded) return {};
  if (!wanted || loaded === wanted) return { drbdModule: { loaded, wanted } };
  let message = "it is loaded at the next reboot, or with spec.moduleUpgrade: WhenCordoned on the LinstorCluster";
  if (lastReload(satellite).version === wanted) {
    message = `it was tried once; reboot the node, or remove the annotation ${RELOAD} to try again`;
  } else if (context.caches.cluster()?.spec?.moduleUpgrade === "WhenCordoned") {
    message = "it is loaded when the node is cordoned and has no volume open";
  }
  return { drbdModule: { loaded, wanted, message } };
}

/** Takes the node's replicas down and unloads DRBD. Whatever comes of that, the pod has to be replaced afterwards. */
export async function unloadModule(context: Context, satellite: Satellite, pod: Stored<Pod>): Promise<void> {
  const { caches, events, log, signal } = context;
  const { name, uid } = satellite.metadata;
  // Recorded first, so that an operator that is killed in between still brings the replicas back.
  const metadata = { uid, annotations: { [RELOAD]: `${versions(context, satellite).wanted} ${pod.metadata.uid}` } };
  caches.satellites.note(await patchMetadata(context, caches.satellites.resource, { name }, metadata));

  const inPod: Run = (command) => runInSatellite(context, pod, command, 120_000);
  const run = (...command: string[]): Promise<string> => output(inPod, command);
  try {
    await run("drbdsetup", "down", "all");
    const transports = (await run("cat", "/proc/modules")).match(/^drbd_transport_[\w-]+/gm) ?? [];
    for (const module of [...transports, "drbd"]) await run("rmmod", module);
    log.info({ node: name }, "unloaded the DRBD module");
  } catch (error) {
    signal.throwIfAborted();
    log.warn({ node: name, error: messageOf(error) }, "cannot unload the DRBD module");
    events.record(satellite, { type: "Warning", reason: "ModuleNotUnloaded", message: messageOf(error) }, signal);
  }
}
