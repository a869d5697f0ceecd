import { unmet } from "../../../decide/findings.ts";
import { type Declared, usersOf } from "../../../decide/nodes/networks.ts";
import { formerInterfaces } from "../../../decide/nodes/registration.ts";
import type { ConditionResult } from "../../../kube/model/conditions.ts";
import { sameName } from "../../../linstor/model/address.ts";
import type { InterfaceRequest } from "../../../linstor/model/requests.ts";
import { messageOf } from "../../../runtime/errors.ts";
import { some } from "../../../runtime/model/words.ts";
import type { Context } from "../../manager/context.ts";
import type { NodeState } from "../../manager/linstor/view.ts";

/**
 * Which of the operator's interfaces stay although they are not among `wanted`: those whose address is missing for now,
 * and those still in use. `declared` is undefined while the satellite's spec cannot be trusted.
 */
export async function keptInterfaces(
  { linstor, signal }: Context,
  { node, pools }: NodeState,
  wanted: InterfaceRequest[],
  declared: Declared | undefined,
): Promise<{ names: string[]; problems: ConditionResult[] }> {
  const former = formerInterfaces(wanted, node);
  const dropped = former.filter((name) => declared?.waiting.every((one) => !sameName(one.name, name)));
  if (dropped.length === 0) return { names: former, problems: [] };
  try {
    const connections = await linstor.client.listNodeConnections({ signal });
    const groups = await linstor.client.listResourceGroups({ signal });
    const uses = dropped.map((name) => ({ name, users: usersOf(name, { node, pools, connections, groups }) }));
    const inUse = uses.filter(({ users }) => users.length > 0);
    return {
      names: former.filter((name) => !dropped.includes(name) || inUse.some((one) => one.name === name)),
      problems: inUse.map(({ name, users }) =>
        unmet(
          "InterfaceInUse",
          `interface ${name} is no longer declared, but is used by ${some(users)}; change that, or declare it again`,
        ),
      ),
    };
  } catch (error) {
    return { names: former, problems: [unmet("Error", messageOf(error))] };
  }
}
