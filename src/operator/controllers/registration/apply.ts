import { reroutes } from "../../../decide/nodes/networks.ts";
import { interfaceRecord, interfaceSteps, movesSatellite } from "../../../decide/nodes/registration.ts";
import { propertyDifference, recorded } from "../../../decide/properties.ts";
import type { LinstorNode, Properties } from "../../../linstor/model/objects.ts";
import type { InterfaceRequest } from "../../../linstor/model/requests.ts";
import type { Context } from "../../manager/context.ts";
import { refusesProperty, writeProperties } from "../../manager/linstor/properties.ts";
import { restartLeases } from "../restart-leases/leases.ts";

export async function registerNode(
  { linstor, log, signal }: Context,
  name: string,
  interfaces: InterfaceRequest[],
  properties: Properties,
): Promise<void> {
  const record = interfaceRecord(interfaces, undefined);
  const create = (props: Properties): Promise<unknown> =>
    linstor.client.createNode({ name, net_interfaces: interfaces, props: recorded(props) }, { signal });
  // A refused property must not keep the node out. The next step finds out which one it is.
  await create({ ...properties, ...record }).catch((error: unknown) =>
    refusesProperty(error) ? create(record) : Promise.reject(error),
  );
  log.info({ node: name, addresses: interfaces.map(({ address }) => address) }, "registered a node");
}

/** The writes that the node needs, or undefined if it is as wanted. What is undefined is left as it is. */
export function nodeUpdate(
  context: Context,
  node: LinstorNode,
  interfaces: InterfaceRequest[] | undefined,
  properties: Properties | undefined,
  kept: string[] = [],
): (() => Promise<void>) | undefined {
  const { linstor, log, signal } = context;
  const { name } = node;
  const steps = interfaces ? interfaceSteps(interfaces, node, kept) : [];
  const difference =
    properties && propertyDifference({ ...properties, ...interfaceRecord(interfaces, node, kept) }, node.props);
  if (steps.length === 0 && !difference) return undefined;

  return async () => {
    // A new interface takes the traffic if its name sorts first.
    if (steps.length > 0 || reroutes(difference)) await restartLeases(context).announceRerouting([name.toLowerCase()]);
    for (const step of steps) {
      if (step.act === "delete") await linstor.client.deleteInterface(name, step.name, { signal });
      else if (step.act === "create") await linstor.client.createInterface(name, step.wanted, { signal });
      else await linstor.client.modifyInterface(name, step.wanted, { signal });
    }
    if (steps.length > 0) {
      log.info({ node: name, addresses: interfaces?.map(({ address }) => address) }, "changed a node's addresses");
      // A change of address alone leaves the controller on the old one.
      if (steps.some((step) => movesSatellite(step, node)) && !node.flags.includes("EVICTED"))
        await linstor.client.reconnectNode(name, { signal });
    }
    if (difference) await writeProperties(difference, (change) => linstor.client.modifyNode(name, change, { signal }));
  };
}
