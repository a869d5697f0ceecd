import { isIPv6 } from "node:net";
import type { ConditionResult } from "../../kube/model/conditions.ts";
import { sameAddress, sameName } from "../../linstor/model/address.ts";
import type { LinstorNode, Properties } from "../../linstor/model/objects.ts";
import { NODE_UNAME } from "../../linstor/model/properties.ts";
import type { InterfaceRequest } from "../../linstor/model/requests.ts";
import type { ReasonCode } from "../../reasons/catalogue.ts";
import { PORT } from "../../render/names.ts";
import { readNames, writeNames } from "../properties.ts";

/** Lists the interfaces that the operator made. Those made by hand are left alone. */
const CONFIGURED_INTERFACES = "Aux/piraeus.io/configured-interfaces";

const INTERFACE_NAMES = { IPv4: "default-ipv4", IPv6: "default-ipv6" };
const TOPOLOGY_PREFIX = "Aux/topology/";

type Family = keyof typeof INTERFACE_NAMES;

export type InterfaceStep = { act: "create" | "modify"; wanted: InterfaceRequest } | { act: "delete"; name: string };

export function wantedInterfaces(podIps: string[], families: Family[] | undefined, tls: boolean): InterfaceRequest[] {
  const byName = new Map<string, InterfaceRequest>();
  for (const address of podIps) {
    const family = isIPv6(address) ? "IPv6" : "IPv4";
    const name = INTERFACE_NAMES[family];
    if (byName.has(name) || (families?.length && !families.includes(family))) continue;
    byName.set(name, {
      name,
      address,
      satellite_port: tls ? PORT.secureSatellite : PORT.satellite,
      satellite_encryption_type: tls ? "SSL" : "PLAIN",
    });
  }
  return [...byName.values()];
}

/** The record of `interfaces`. While they are not known, the record that the node has is kept. */
export function interfaceRecord(
  interfaces: InterfaceRequest[] | undefined,
  node: LinstorNode | undefined,
  kept: string[] = [],
): Properties {
  const names = interfaces && [...interfaces.map(({ name }) => name), ...kept];
  const record = names ? writeNames(names) : node?.props[CONFIGURED_INTERFACES];
  return record === undefined ? {} : { [CONFIGURED_INTERFACES]: record };
}

/** The interfaces that were made from `networkInterfaces`, and are not among `wanted`. */
export function formerInterfaces(wanted: InterfaceRequest[], node: LinstorNode): string[] {
  return (readNames(node.props[CONFIGURED_INTERFACES]) ?? []).filter(
    (name) =>
      !/^default(-ipv[46])?$/i.test(name) &&
      node.net_interfaces.some((one) => sameName(one.name, name)) &&
      !wanted.some((one) => sameName(one.name, name)),
  );
}

/** In an order that leaves the node an interface to be reached on after every step. `kept` are left as they are. */
export function interfaceSteps(wanted: InterfaceRequest[], node: LinstorNode, kept: string[] = []): InterfaceStep[] {
  // Operator v1 called its interface `default`, and kept no record.
  const managed = [...(readNames(node.props[CONFIGURED_INTERFACES]) ?? ["default"]), ...Object.values(INTERFACE_NAMES)];
  const staying = [...wanted.map(({ name }) => name), ...kept];
  const surplus = node.net_interfaces.filter(
    ({ name }) => managed.some((own) => sameName(own, name)) && !staying.some((one) => sameName(one, name)),
  );
  const keepsActive = node.net_interfaces.some((one) => one.is_active && !surplus.includes(one));

  const steps = wanted.flatMap((one, index): InterfaceStep[] => {
    const current = node.net_interfaces.find(({ name }) => sameName(name, one.name));
    const activate = index === 0 && !keepsActive;
    const request = activate ? { ...one, is_active: true } : one;
    if (!current) return [{ act: "create", wanted: request }];
    const same =
      sameAddress(current.address, one.address) &&
      // A port cannot be taken away again, and one that was given by hand does no harm.
      (one.satellite_port === undefined ||
        (current.satellite_port === one.satellite_port &&
          current.satellite_encryption_type?.toUpperCase() === one.satellite_encryption_type));
    return same && !activate ? [] : [{ act: "modify", wanted: request }];
  });
  return [...steps, ...surplus.map(({ name }): InterfaceStep => ({ act: "delete", name }))];
}

/** Whether a step touches an address at which the controller reaches the satellite, rather than one for DRBD alone. */
export function movesSatellite(step: InterfaceStep, node: LinstorNode): boolean {
  const { name, satellite_port } = step.act === "delete" ? { name: step.name, satellite_port: undefined } : step.wanted;
  return Boolean(satellite_port ?? node.net_interfaces.find((one) => sameName(one.name, name))?.satellite_port);
}

const STATUS_REMEDIES: Record<string, string> = {
  VERSION_MISMATCH: "satellite and controller must run the same LINSTOR version",
  DUPLICATE_UNAME: "another LINSTOR node is connected to this machine; correct or delete that node",
  AUTHENTICATION_ERROR: "check that `internalTLS` is set for both the cluster and the satellite",
  OTHER_CONTROLLER: "a second LINSTOR controller has taken this satellite; stop it",
};

/**
 * Whether the controller is connected to this very machine. ONLINE alone does not say so: when pod addresses are
 * reused, it can be another node's satellite that answers. `redial` says that waiting would not mend it.
 */
export function judgeConnection(node: LinstorNode, hostNames: string[]): ConditionResult & { redial: boolean } {
  const status = node.connection_status;
  const host = node.props[NODE_UNAME];
  const address = (node.net_interfaces.find(({ is_active }) => is_active) ?? node.net_interfaces[0])?.address;
  const not = (reason: ReasonCode, message: string, redial = false): ConditionResult & { redial: boolean } => ({
    status: "False",
    reason,
    message,
    redial,
  });

  if (node.flags.includes("EVICTED")) {
    return not(
      "Evicted",
      `LINSTOR has evicted the node; run \`zea node restore ${node.name.toLowerCase()}\` to take it back`,
    );
  }
  if (status !== "ONLINE") {
    const remedy = STATUS_REMEDIES[status] ?? `check that the controller can reach the satellite at ${address}`;
    const redial = ["DUPLICATE_UNAME", "HOSTNAME_MISMATCH", "FULL_SYNC_FAILED"].includes(status);
    return not("NotConnected", `LINSTOR reports the node as ${status}; ${remedy}`, redial);
  }
  if (host !== undefined && !hostNames.some((name) => sameName(name, host))) {
    return not("WrongMachine", `the satellite that answers at ${address} runs on ${host}, not on ${node.name}`, true);
  }
  return { status: "True", reason: "AsExpected", message: `connected at ${address}`, redial: false };
}

/** Whether the keys that the CSI plugin registered at its start still are those of the node's properties. */
export function topologyIsCurrent(registered: string[], node: LinstorNode): boolean {
  // The plugin adds these by itself, whatever the properties say.
  const fromProperties = (key: string): boolean => key !== "linbit.com/hostname" && !key.startsWith("linbit.com/sp-");
  return (
    writeNames(new Set(registered.filter(fromProperties))) === writeNames(topologyKeys(node).filter(fromProperties))
  );
}

export function topologyKeys({ props }: LinstorNode): string[] {
  const keys = Object.keys(props).filter((key) => key.startsWith(TOPOLOGY_PREFIX));
  return keys.map((key) => key.slice(TOPOLOGY_PREFIX.length)).sort();
}
