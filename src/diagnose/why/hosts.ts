/** The ends of every chain: a node, its satellite and pools, and Zea's own pods. */

import { isLocalDriver } from "../../api/local-names.ts";
import { isEvicted, isOnline } from "../../decide/nodes/availability.ts";
import { describeUnready, isReady } from "../../decide/pods.ts";
import { FULL_PERCENT } from "../../decide/pools/capacity.ts";
import { conditionOf } from "../../kube/model/conditions.ts";
import type { Lease } from "../../kube/model/types.generated.ts";
import { isThin, type LinstorPool } from "../../linstor/model/objects.ts";
import { describeReturnCodes } from "../../linstor/model/return-codes.ts";
import { fromCondition } from "../../reasons/catalogue.ts";
import { COMPONENT, CSI_DRIVER, LABEL, perNodeName } from "../../render/names.ts";
import { sizeText } from "../words.ts";
import { type Cause, cause, causeFrom, kubectl, kubectlOn, linstor, zea } from "./cause.ts";
import { componentPods, LOCAL_CONTROLLER, LOCAL_NODE, type Scene } from "./scene.ts";

/** Far more than a Lease lasts, since this computer's clock may be off. */
const STALE_LEASE_MS = 120_000;

export function nodeFault(scene: Scene, name: string): Cause | undefined {
  const node = scene.nodes.get(name);
  if (node === null) {
    const lost = { ...zea("node", "lost", name), warning: "Only if it is gone for good: this DESTROYS its replicas." };
    const steps = scene.linstor?.nodes.has(name) ? [lost] : [];
    return cause("NodeDeleted", `node/${name}`, { name }, ...steps);
  }
  const ready = conditionOf(node, "Ready");
  if (!ready || ready.status === "True") return undefined;
  return cause(
    "NodeNotReady",
    `node/${name}`,
    { name, detail: ready.message ?? ready.reason ?? ready.status },
    kubectl("describe", "node", name),
  );
}

function unmet(scene: Scene, node: string, type: string): { reason: string; message: string } | undefined {
  return conditionOf(scene.satellites.get(node), type, "False");
}

/** Why LINSTOR cannot work on a node. */
export function satelliteFault(scene: Scene, name: string): Cause | undefined {
  const down = nodeFault(scene, name);
  if (down) return down;
  const object = `linstorsatellite/${name}`;
  const known = scene.linstor?.nodes.get(name);
  const told = unmet(scene, name, "Available");
  const workload = `daemonset/${perNodeName(COMPONENT.satellite, name)}`;
  if (told?.reason === "ModuleLoaderFailed") {
    const logs = kubectl("logs", "-n", scene.namespace, workload, "-c", "drbd-module-loader");
    return cause("ModuleLoaderFailed", object, { detail: `On ${name}, ${told.message}` }, logs);
  }
  if (told?.reason === "Evicted" || isEvicted(known)) {
    return cause("NodeEvicted", object, { name }, zea("node", "restore", name));
  }
  if (isOnline(known) && told?.reason !== "WrongMachine") return undefined;
  if (scene.satellites.get(name) === null && (known || scene.linstor) && scene.cluster) {
    const edit = kubectl("edit", "linstorcluster", scene.cluster.metadata.name);
    return cause("NoSatellite", object, { name }, edit);
  }
  if (!told && !known) return undefined;
  const detail = told?.message ?? `LINSTOR has it as ${known?.connection_status}`;
  const steps = [kubectl("logs", "-n", scene.namespace, workload), kubectl("describe", "linstorsatellite", name)];
  return cause("SatelliteOffline", object, { name, detail }, ...steps);
}

/** For a replica that does not report. A satellite whose device manager has failed stays ONLINE, and brings nothing up. */
export function idleSatellite(scene: Scene, name: string): Cause | undefined {
  if (!isOnline(scene.linstor?.nodes.get(name))) return undefined;
  const reports = linstor(scene, "error-reports", "list", "--nodes", name);
  const workload = `daemonset/${perNodeName(COMPONENT.satellite, name)}`;
  const restart = kubectl("rollout", "restart", "-n", scene.namespace, workload);
  const pod = ["-l", `${LABEL.component}=${COMPONENT.satellite}`, "--field-selector", `spec.nodeName=${name}`];
  const warning = `Only if the restart is held up. This skips every check, and can PAUSE or fail the I/O of volumes that need ${name}.`;
  const force = { ...kubectl("delete", "pod", "-n", scene.namespace, ...pod), warning };
  return cause("VolumesNotUp", `linstorsatellite/${name}`, { name }, reports, restart, force);
}

export function poolsOn(scene: Scene, node: string): LinstorPool[] {
  const all = scene.linstor?.pools ?? [];
  return all.filter((pool) => pool.node_name.toLowerCase() === node && pool.provider_kind !== "DISKLESS");
}

/** What the operator says of the node's pools: of one, or of them all. */
export function setupFault(scene: Scene, node: string, pool?: string): Cause | undefined {
  const told = unmet(scene, node, "Configured");
  const lines = told?.message.split("\n").filter((line) => !pool || line.split(/[^\w-]+/).includes(pool)) ?? [];
  if (!told || lines.length === 0) return undefined;
  const found = fromCondition({ reason: told.reason, message: `On ${node}, ${lines.join("\n")}` });
  return causeFrom(found, `linstorsatellite/${node}`, kubectl("describe", "linstorsatellite", node));
}

/** With `wantedBytes`, also whether that much more fits. A thin pool promises more than it has, until it is full. */
export function poolFault(scene: Scene, pool: LinstorPool, wantedBytes = 0): Cause | undefined {
  const { storage_pool_name: name, free_capacity: freeKib = 0, total_capacity: totalKib = 0 } = pool;
  const node = pool.node_name.toLowerCase();
  const object = `pool/${node}/${name}`;
  const list = linstor(scene, "storage-pool", "list", "--nodes", node);
  const errors = pool.reports.filter(({ severity }) => severity === "error");
  if (errors.length > 0 || totalKib === 0) {
    const detail = describeReturnCodes(errors) || "it reports no capacity";
    return setupFault(scene, node, name) ?? cause("PoolFailed", object, { name, node, detail }, list);
  }
  const thin = isThin(pool);
  // `zea status` calls it an error from here on, although LINSTOR still places volumes on it.
  const leastPercent = wantedBytes > 0 ? 1 : 100 - FULL_PERCENT.error;
  if (thin ? freeKib > (totalKib * leastPercent) / 100 : freeKib * 1024 >= wantedBytes) return undefined;
  const need = thin ? "Writes to its volumes fail once it is full." : `${sizeText(wantedBytes)} are needed.`;
  const sizes = { free: sizeText(freeKib * 1024), total: sizeText(totalKib * 1024) };
  return cause(
    "PoolFull",
    object,
    { name, node, ...sizes, need },
    kubectl("edit", "linstorsatelliteconfigurations"),
    list,
  );
}

type ComponentDown = "ControllerDown" | "ProvisionerDown" | "NodePluginDown" | "NfsServerDown" | "FailOverAgentDown";

/** Undefined if a pod of it is ready, or its pods could not be seen. */
export function componentFault(
  scene: Scene,
  reason: ComponentDown,
  component: string,
  node?: string,
): Cause | undefined {
  const pods = componentPods(scene, component, node);
  if (!pods || pods.some(isReady)) return undefined;
  const [pod] = pods;
  const what = `${component}${node ? ` on ${node}` : ""}`;
  if (pod) {
    const logs = kubectl("logs", "-n", scene.namespace, pod.metadata.name, "--all-containers");
    const steps = [kubectlOn("describe", "pod", pod), logs];
    return cause(reason, `pod/${pod.metadata.name}`, { detail: `${what} is down: ${describeUnready(pod)}` }, ...steps);
  }
  const selector = `${LABEL.component}=${component}`;
  const describe = kubectl("describe", "deployments,daemonsets", "-n", scene.namespace, "-l", selector);
  return cause(`${reason}.noPod`, component, { what, namespace: scene.namespace }, describe);
}

export function isHeld({ now }: Scene, { spec }: Lease): boolean {
  return Boolean(spec?.holderIdentity) && now - Date.parse(spec?.renewTime ?? "") < STALE_LEASE_MS;
}

/** Why no volume of this driver is made, attached or grown. */
export function controllerFault(scene: Scene, driver: string | undefined): Cause | undefined {
  if (isLocalDriver(driver)) {
    const leads = scene.leases?.some((lease) => isHeld(scene, lease));
    const hasPods = componentPods(scene, LOCAL_CONTROLLER)?.length;
    return leads !== false && !hasPods ? undefined : componentFault(scene, "ProvisionerDown", LOCAL_CONTROLLER);
  }
  if (driver !== CSI_DRIVER) return undefined;
  if (scene.cluster === null && !scene.linstor) return cause("NoLinstorCluster", "linstorcluster", {}, zea("doctor"));
  if (!scene.linstor && scene.cluster) {
    const { metadata, spec, status } = scene.cluster;
    const own = spec?.externalController ? undefined : componentFault(scene, "ControllerDown", COMPONENT.controller);
    const told = status?.conditions?.find(({ reason }) => reason === "ControllerUnreachable");
    const describe = kubectl("describe", "linstorcluster", metadata.name);
    const object = `linstorcluster/${metadata.name}`;
    if (own) return own;
    if (told) return cause("ControllerDown.unreachable", object, { detail: told.message }, describe);
  }
  return componentFault(scene, "ProvisionerDown", COMPONENT.csiController);
}

/** Why a node mounts no volume of this driver. */
export function pluginFault(scene: Scene, driver: string, node: string): Cause | undefined {
  const component = isLocalDriver(driver) ? LOCAL_NODE : COMPONENT.csiNode;
  const registered = scene.drivers.get(node)?.includes(driver);
  const hasPod = componentPods(scene, component, node)?.length;
  const down = hasPod || registered === false ? componentFault(scene, "NodePluginDown", component, node) : undefined;
  if (down || registered !== false) return down;
  const pod = componentPods(scene, component, node)?.[0];
  const steps = [kubectl("get", "csinode", node, "-o", "yaml"), ...(pod ? [kubectlOn("delete", "pod", pod)] : [])];
  return cause("DriverNotRegistered", `csinode/${node}`, { node, driver }, ...steps);
}
