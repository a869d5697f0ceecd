import { reroutes } from "../../../decide/nodes/networks.ts";
import { interfaceRecord } from "../../../decide/nodes/registration.ts";
import { recorded } from "../../../decide/properties.ts";
import type { Properties } from "../../../linstor/model/objects.ts";
import type { InterfaceRequest } from "../../../linstor/model/requests.ts";
import type { Context } from "../../manager/context.ts";
import { refusesProperty, writeProperties } from "../../manager/linstor/properties.ts";
import { restartLeases } from "../restart-leases/leases.ts";
import type { NodeAction } from "./plan.ts";

/** `name` is the node as LINSTOR spells it. */
export async function applyNode(
  context: Context,
  name: string,
  interfaces: InterfaceRequest[],
  actions: NodeAction[],
): Promise<void> {
  const { linstor, log, signal } = context;
  const addresses = interfaces.map(({ address }) => address);
  // A new interface takes the traffic if its name sorts first.
  if (
    actions.some((one) => one.act === "changeInterfaces" || (one.act === "setProperties" && reroutes(one.difference)))
  )
    await restartLeases(context).announceRerouting([name.toLowerCase()]);

  for (const action of actions) {
    if (action.act === "register") {
      const record = interfaceRecord(interfaces, undefined);
      const create = (props: Properties): Promise<unknown> =>
        linstor.client.createNode({ name, net_interfaces: interfaces, props: recorded(props) }, { signal });
      // A refused property must not keep the node out. The next plan finds out which one it is.
      await create({ ...action.properties, ...record }).catch((error: unknown) =>
        refusesProperty(error) ? create(record) : Promise.reject(error),
      );
      log.info({ node: name, addresses }, "registered a node");
    } else if (action.act === "changeInterfaces") {
      for (const step of action.steps) {
        if (step.act === "delete") await linstor.client.deleteInterface(name, step.name, { signal });
        else if (step.act === "create") await linstor.client.createInterface(name, step.wanted, { signal });
        else await linstor.client.modifyInterface(name, step.wanted, { signal });
      }
      log.info({ node: name, addresses }, "changed a node's addresses");
      if (action.reconnect) await linstor.client.reconnectNode(name, { signal });
    } else await writeProperties(action.difference, (change) => linstor.client.modifyNode(name, change, { signal }));
  }
}
