/** Root causes: a node, its satellite and pools, and Zea's own pods. */

import { isLocalDriver } from "../../api/local-names.ts";
import { lookUp } from "../../cluster/state.ts";
import { diskFailureOf } from "../../decide/disks/failures.ts";
import { isEvicted, isNodeReady, isOnline } from "../../decide/nodes/availability.ts";
import { describeUnready, isReady } from "../../decide/pods.ts";
import { FULL_PERCENT } from "../../decide/pools/capacity.ts";
import { conditionOf } from "../../kube/model/conditions.ts";
import type { Lease } from "../../kube/model/types.generated.ts";
import { isThin, type LinstorPool } from "../../linstor/model/objects.ts";
import { describeReturnCodes } from "../../linstor/model/return-codes.ts";
import { fromCondition } from "../../reasons/catalogue.ts";
import { COMPONENT, CSI_DRIVER, LABEL, perNodeName } from "../../render/names.ts";
import { sizeText } from "../words.ts";
import { type Cause, cause, causeFrom, hasReason, kubectl, kubectlOn, linstor, zea } from "./cause.ts";
import { componentPods, type Facts, LOCAL_CONTROLLER, LOCAL_NODE } from "./facts.ts";

/** Far more than a Lease lasts, since this computer's clock may be off. */
const STALE_LEASE_MS = 120_000;

export function nodeFault(facts: Facts, name: string): Cause | undefined {
  const { node, linstorNode } = facts.storageNode(name);
  if (node === null) {
    const lost = { ...zea("node", "lost", name), warning: "Only if it is gone for good: this DESTROYS its replicas." };
    const steps = linstorNode ? [lost] : [];
    return cause("NodeDeleted", `node/${name}`, { name }, ...steps);
  }
  if (!node || isNodeReady(node)) return undefined;
  const ready = conditionOf(node, "Ready");
  const detail = ready?.message ?? ready?.reason ?? ready?.status ?? "its kubelet has never reported";
  return cause("NodeNotReady", `node/${name}`, { name, detail }, kubectl("describe", "node", name));
}

const satelliteWorkload = (node: string): string => `daemonset/${perNodeName(COMPONENT.satellite, node)}`;

/** Why LINSTOR cannot work on a node. */
export function satelliteFault(facts: Facts, name: string): Cause | undefined {
  const down = nodeFault(facts, name);
  if (down) return down;
  const object = `linstorsatellite/${name}`;
  const { satellite, linstorNode: known } = facts.storageNode(name);
  const reported = conditionOf(satellite, "Available", "False");
  const workload = satelliteWorkload(name);
  if (reported?.reason === "ModuleLoaderFailed") {
    const logs = kubectl("logs", "-n", facts.namespace, workload, "-c", "drbd-module-loader");
    return cause("ModuleLoaderFailed", object, { detail: `On ${name}, ${reported.message}` }, logs);
  }
  if (reported?.reason === "Evicted" || isEvicted(known)) {
    return cause("NodeEvicted", object, { name }, zea("node", "restore", name));
  }
  if (isOnline(known) && reported?.reason !== "WrongMachine") return undefined;
  if (lookUp(facts, "satellites", name) === null && facts.resources && facts.cluster) {
    const edit = kubectl("edit", "linstorcluster", facts.cluster.metadata.name);
    return cause("NoSatellite", object, { name }, edit);
  }
  if (!reported && !known) return undefined;
  const detail = reported?.message ?? `LINSTOR has it as ${known?.connection_status}`;
  const steps = [kubectl("logs", "-n", facts.namespace, workload), kubectl("describe", "linstorsatellite", name)];
  return cause("SatelliteOffline", object, { name, detail }, ...steps);
}

/** For a replica that does not report. A satellite whose device manager has failed stays ONLINE, and brings nothing up. */
export function idleSatellite(facts: Facts, name: string): Cause | undefined {
  if (!isOnline(facts.storageNode(name).linstorNode)) return undefined;
  const reports = linstor(facts, "error-reports", "list", "--nodes", name);
  const restart = kubectl("rollout", "restart", "-n", facts.namespace, satelliteWorkload(name));
  const pod = ["-l", `${LABEL.component}=${COMPONENT.satellite}`, "--field-selector", `spec.nodeName=${name}`];
  const warning = `Only if the restart is held up. This skips every check, and can PAUSE or fail the I/O of volumes that need ${name}.`;
  const force = { ...kubectl("delete", "pod", "-n", facts.namespace, ...pod), warning };
  return cause("VolumesNotUp", `linstorsatellite/${name}`, { name }, reports, restart, force);
}

/** What the operator says against one of the satellite's conditions. */
export function conditionFault(facts: Facts, node: string, type: string): Cause | undefined {
  const reported = conditionOf(facts.storageNode(node).satellite, type, "False");
  if (!reported || reported.reason === "RestartPending") return undefined;
  const message = type === "Configured" ? `On ${node}, ${reported.message}` : reported.message;
  return causeFrom(
    fromCondition({ ...reported, message }),
    `linstorsatellite/${node}`,
    kubectl("describe", "linstorsatellite", node),
  );
}

/** With `wantedBytes`, also whether that much more fits. A thin pool promises more than it has, until it is full. */
export function poolFault(facts: Facts, pool: LinstorPool, wantedBytes = 0): Cause | undefined {
  const { storage_pool_name: name, free_capacity: freeKib = 0, total_capacity: totalKib = 0 } = pool;
  const node = pool.node_name.toLowerCase();
  const object = `pool/${node}/${name}`;
  const list = linstor(facts, "storage-pool", "list", "--nodes", node);
  const { satellite } = facts.storageNode(node);
  const failure = diskFailureOf(satellite, name);
  if (failure) return cause("DiskFailed.pool", object, { name, node, detail: failure });
  const stuck = satellite?.status?.refills?.find((one) => one.pool === name && one.reason !== "Refilling");
  if (stuck)
    return causeFrom(fromCondition({ ...stuck, message: `Pool ${name} on ${node}: ${stuck.message}` }), object);
  const errors = pool.reports.filter(({ severity }) => severity === "error");
  if (errors.length > 0 || totalKib === 0) {
    const detail = describeReturnCodes(errors) || "it reports no capacity";
    const reported = conditionFault(facts, node, "Configured");
    if (reported && hasReason(reported, "BackendMissing", "NoCapacity", "PoolConflict", "PoolInUse")) return reported;
    return cause("PoolFailed", object, { name, node, detail }, list);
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
  facts: Facts,
  reason: ComponentDown,
  component: string,
  node?: string,
): Cause | undefined {
  const pods = componentPods(facts, component, node);
  if (!pods || pods.some(isReady)) return undefined;
  const [pod] = pods;
  const what = `${component}${node ? ` on ${node}` : ""}`;
  if (pod) {
    const logs = kubectl("logs", "-n", facts.namespace, pod.metadata.name, "--all-containers");
    const steps = [kubectlOn("describe", "pod", pod), logs];
    return cause(reason, `pod/${pod.metadata.name}`, { detail: `${what} is down: ${describeUnready(pod)}` }, ...steps);
  }
  const selector = `${LABEL.component}=${component}`;
  const describe = kubectl("describe", "deployments,daemonsets", "-n", facts.namespace, "-l", selector);
  return cause(`${reason}.noPod`, component, { what, namespace: facts.namespace }, describe);
}

export function isHeld({ at }: Facts, { spec }: Lease): boolean {
  return Boolean(spec?.holderIdentity) && at.getTime() - Date.parse(spec?.renewTime ?? "") < STALE_LEASE_MS;
}

/** Why no volume of this driver is made, attached or grown. */
export function controllerFault(facts: Facts, driver: string | undefined): Cause | undefined {
  if (isLocalDriver(driver)) {
    const leads = facts.leases?.some((lease) => isHeld(facts, lease));
    const hasPods = componentPods(facts, LOCAL_CONTROLLER)?.length;
    return leads !== false && !hasPods ? undefined : componentFault(facts, "ProvisionerDown", LOCAL_CONTROLLER);
  }
  if (driver !== CSI_DRIVER) return undefined;
  if (facts.cluster === null && !facts.resources) return cause("NoLinstorCluster", "linstorcluster", {}, zea("doctor"));
  if (!facts.resources && facts.cluster) {
    const { metadata, spec, status } = facts.cluster;
    const own = spec?.externalController ? undefined : componentFault(facts, "ControllerDown", COMPONENT.controller);
    const reported = status?.conditions?.find(({ reason }) => reason === "ControllerUnreachable");
    const describe = kubectl("describe", "linstorcluster", metadata.name);
    const object = `linstorcluster/${metadata.name}`;
    if (own) return own;
    if (reported) return cause("ControllerDown.unreachable", object, { detail: reported.message }, describe);
  }
  return componentFault(facts, "ProvisionerDown", COMPONENT.csiController);
}

/** Why a node mounts no volume of this driver. */
export function pluginFault(facts: Facts, driver: string, node: string): Cause | undefined {
  const component = isLocalDriver(driver) ? LOCAL_NODE : COMPONENT.csiNode;
  const csiNode = lookUp(facts, "csiNodes", node);
  const registered =
    csiNode === undefined ? undefined : Boolean(csiNode?.spec.drivers?.some(({ name }) => name === driver));
  const pod = componentPods(facts, component, node)?.[0];
  const down = pod || registered === false ? componentFault(facts, "NodePluginDown", component, node) : undefined;
  if (down || registered !== false) return down;
  const steps = [kubectl("get", "csinode", node, "-o", "yaml"), ...(pod ? [kubectlOn("delete", "pod", pod)] : [])];
  return cause("DriverNotRegistered", `csinode/${node}`, { node, driver }, ...steps);
}
