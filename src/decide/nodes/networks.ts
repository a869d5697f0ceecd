/** The interfaces that a satellite declares beside its pod's own. */

import { isIPv6 } from "node:net";
import * as z from "zod";
import type { NetworkInterface } from "../../api/host.ts";
import { quote } from "../../api/problem.ts";
import { resolveProperties } from "../../api/properties.ts";
import type { ConditionResult } from "../../kube/model/conditions.ts";
import type { Node, Pod } from "../../kube/model/types.generated.ts";
import { canonicalAddress, sameName } from "../../linstor/model/address.ts";
import type { LinstorNode, LinstorPool, NodeConnection, Properties } from "../../linstor/model/objects.ts";
import type { InterfaceRequest } from "../../linstor/model/requests.ts";
import { MULTUS_STATUS, qualified } from "../../render/networks.ts";
import { unmet } from "../findings.ts";
import type { PropertyDifference } from "../properties.ts";

export const PREFERRED_INTERFACE = "PrefNic";

export type Declared = { found: InterfaceRequest[]; waiting: { name: string; finding: ConditionResult }[] };

/** The addresses of the declared interfaces, and why the others have none. */
export function declaredInterfaces(list: NetworkInterface[], node: Node, pod: Pod, podIsCurrent: boolean): Declared {
  const declared: Declared = { found: [], waiting: [] };
  for (const entry of list) {
    const { name } = entry;
    const result = entry.addressFrom ? fromNode(entry, node, pod) : fromMultus(entry, pod);
    if ("address" in result) declared.found.push({ name, address: result.address });
    else {
      const finding =
        result.blamesPod && !podIsCurrent
          ? unmet("RestartPending", `interface ${name}: waiting for the satellite to restart on its network`)
          : unmet("AddressMissing", `interface ${name}: ${result.why}`);
      declared.waiting.push({ name, finding });
    }
  }
  return declared;
}

type Lookup = { address: string } | { why: string; blamesPod: boolean };

function fromNode({ addressFrom: valueFrom, ipFamily }: NetworkInterface, node: Node, pod: Pod): Lookup {
  const { value } = resolveProperties([{ name: "value", valueFrom }], node);
  const field = `the Node's ${valueFrom?.nodeFieldRef}`;
  if (!value) return { why: `${field} is not set; set it to the address`, blamesPod: false };
  const address = choose(value.split(","), ipFamily);
  if (!address)
    return { why: `${field} is ${quote(value)}; set it to an ${ipFamily ?? "IP"} address`, blamesPod: false };
  // DRBD binds to the address from inside the pod. Told of it too early, it would lose every connection that uses it.
  if (!pod.spec?.hostNetwork)
    return { why: "the pod cannot use an address of the host; set hostNetwork", blamesPod: true };
  return { address };
}

const networkStatus = z.array(z.object({ name: z.string(), ips: z.array(z.string()).nullish() }));

function fromMultus({ networkAttachment = "", ipFamily }: NetworkInterface, { metadata, spec }: Pod): Lookup {
  const not = (why: string): Lookup => ({ why, blamesPod: true });
  if (spec?.hostNetwork) return not("Multus attaches nothing to a pod on the host's network; use addressFrom");
  const text = metadata?.annotations?.[MULTUS_STATUS];
  if (!text) return not(`pod ${metadata?.name} has no annotation ${MULTUS_STATUS}; check that Multus runs on the node`);
  let networks: z.output<typeof networkStatus>;
  try {
    networks = networkStatus.parse(JSON.parse(text));
  } catch {
    return not(`the annotation ${MULTUS_STATUS} of pod ${metadata?.name} cannot be read; check Multus's log`);
  }
  const full = (name: string): string => qualified(name, metadata?.namespace ?? "");
  const attached = networks.filter(({ name }) => full(name) === full(networkAttachment));
  const address = choose(
    attached.flatMap(({ ips }) => ips ?? []),
    ipFamily,
  );
  if (address) return { address };
  const lacking = `Multus reports no ${ipFamily ?? "IP"} address on ${full(networkAttachment)}`;
  return not(`${lacking}; check that the attachment exists and has an ipam section`);
}

/** Addresses are often written with the length of their prefix. A link-local one would need a zone, which LINSTOR lacks. */
function choose(candidates: string[], family: NetworkInterface["ipFamily"]): string | undefined {
  return candidates
    .flatMap((text) => canonicalAddress(text.trim().replace(/\/\d+$/, "")) ?? [])
    .filter((address) => !/^(fe80:|0\.0\.0\.0$|::$)/.test(address))
    .find((address) => !family || isIPv6(address) === (family === "IPv6"));
}

export type InterfaceUsers = {
  node: LinstorNode;
  pools: LinstorPool[];
  connections: NodeConnection[];
  groups: { name: string; props: Properties }[];
};

/** What in LINSTOR names an interface. LINSTOR would delete it all the same. */
export function usersOf(name: string, { node, pools, connections, groups }: InterfaceUsers): string[] {
  const prefers = ({ props }: { props: Properties }): boolean =>
    [PREFERRED_INTERFACE, `NVMe/${PREFERRED_INTERFACE}`].some((key) => sameName(props[key] ?? "", name));
  const paths = connections.flatMap(({ props }) =>
    Object.entries(props).flatMap(([key, value]) => {
      const [root, path, end = ""] = key.split("/");
      return root === "Paths" && sameName(end, node.name) && sameName(value, name) ? [`path ${path}`] : [];
    }),
  );
  return [
    ...(prefers(node) ? [`the node's ${PREFERRED_INTERFACE}`] : []),
    ...pools.filter(prefers).map((pool) => `pool ${pool.storage_pool_name}`),
    ...groups.filter(prefers).map((group) => `resource group ${group.name}`),
    ...new Set(paths),
  ];
}

/** Whether these properties of a node, a pool or a pair of nodes make DRBD connect anew. */
export function reroutes(difference: PropertyDifference | undefined): boolean {
  const keys = [...Object.keys(difference?.override_props ?? {}), ...(difference?.delete_props ?? [])];
  return keys.some((key) => key === PREFERRED_INTERFACE || key.startsWith("Paths/"));
}
