import { resolveProperties } from "../../../api/properties.ts";
import { type Declared, declaredInterfaces } from "../../../decide/nodes/networks.ts";
import {
  type InterfaceStep,
  interfaceRecord,
  interfaceSteps,
  movesSatellite,
  wantedInterfaces,
} from "../../../decide/nodes/registration.ts";
import { hasSecurePort, isReady, podAddresses } from "../../../decide/pods.ts";
import { type WantedPool, wantedPools } from "../../../decide/pools/pools.ts";
import { type PropertyDifference, propertyDifference } from "../../../decide/properties.ts";
import type { Pod } from "../../../kube/model/types.generated.ts";
import type { Stored } from "../../../kube/resources.ts";
import type { LinstorNode, Properties } from "../../../linstor/model/objects.ts";
import type { InterfaceRequest } from "../../../linstor/model/requests.ts";
import type { Satellite, State } from "../../manager/context.ts";

export type Subject = {
  satellite: Satellite;
  pod: Stored<Pod> | undefined;
  podIsCurrent: boolean;
  valid: boolean;
};

/** What a satellite asks of LINSTOR. What is undefined cannot be known now, and is left as it is. */
export type WantedNode = {
  name: string;
  properties: Properties | undefined;
  pools: WantedPool[] | undefined;
  /** The pod's own addresses, and those of `declared` that were found. */
  interfaces: InterfaceRequest[] | undefined;
  declared: Declared | undefined;
};

export type NodeAction =
  | { act: "register"; properties: Properties }
  | { act: "changeInterfaces"; steps: InterfaceStep[]; reconnect: boolean }
  | { act: "setProperties"; difference: PropertyDifference };

/** With `afterRestart`, the pod's own addresses are as they will be once it has been replaced. */
export function wantedNode({ caches }: State, subject: Subject, afterRestart = false): WantedNode {
  const { satellite, pod, podIsCurrent, valid } = subject;
  const { spec, metadata } = satellite;
  const node = valid ? caches.nodes.get(metadata.name) : undefined;
  const own = interfacesOf({ ...subject, podIsCurrent: podIsCurrent || afterRestart });
  const declared = own && node && pod && declaredInterfaces(spec?.networkInterfaces ?? [], node, pod, podIsCurrent);
  return {
    name: metadata.name,
    properties: node && resolveProperties(spec?.properties, node),
    pools: node && wantedPools(spec?.storagePools, node),
    interfaces: own && [...own, ...(declared?.found ?? [])],
    declared,
  };
}

/** `node` is what LINSTOR has. `kept` are interfaces that stay although they are not wanted. */
export function planNode(
  { properties, interfaces }: WantedNode,
  node: LinstorNode | undefined,
  kept: string[] = [],
): NodeAction[] {
  if (!node) return properties ? [{ act: "register", properties }] : [];
  const actions: NodeAction[] = [];
  const steps = interfaces ? interfaceSteps(interfaces, node, kept) : [];
  // After a change of address, the controller stays connected to the old one.
  const reconnect = steps.some((step) => movesSatellite(step, node)) && !node.flags.includes("EVICTED");
  if (steps.length > 0) actions.push({ act: "changeInterfaces", steps, reconnect });
  const difference =
    properties && propertyDifference({ ...properties, ...interfaceRecord(interfaces, node, kept) }, node.props);
  if (difference) actions.push({ act: "setProperties", difference });
  return actions;
}

/** Undefined until the pod is ready and has an address of a wanted family. */
export function interfacesOf({ satellite: { spec }, pod, podIsCurrent }: Subject): InterfaceRequest[] | undefined {
  if (!pod || !isReady(pod)) return undefined;
  // A pod that waits for its restart still uses the old TLS setting.
  const tls = hasSecurePort(pod) || (podIsCurrent && Boolean(spec?.internalTLS));
  const interfaces = wantedInterfaces(podAddresses(pod), spec?.ipFamilies, tls);
  return interfaces.length > 0 ? interfaces : undefined;
}
