/** What a removal reads from LINSTOR, and the properties that tell its own changes from a user's. */

import { AUTOPLACE } from "../../../decide/nodes/availability.ts";
import { LAST_APPLIED, readNames } from "../../../decide/properties.ts";
import type { NodeContents } from "../../../decide/removal/step.ts";
import type { CallOptions, LinstorClient } from "../../../linstor/client.ts";
import type { LinstorNode } from "../../../linstor/model/objects.ts";
import type { Context } from "../../manager/context.ts";
import { replicasAround } from "../drain/volumes.ts";

/** Set before the operator flags a node `EVACUATE`. A flag without it was set by a user, and is left alone. */
export const EVACUATING = "Aux/zea.piraeus.io/evacuating";
/** Set together with `AutoplaceTarget=false`, unless that was set already. */
const CLOSED = "Aux/zea.piraeus.io/closed-for-removal";

/**
 * Never from a cache. Undefined only if LINSTOR itself says that it has no such node.
 * With `volumes` set to `own`, only those that have a replica on the node are read.
 */
export async function readNode(
  client: LinstorClient,
  name: string,
  call: CallOptions,
  volumes: "own" | "all" = "all",
): Promise<NodeContents | undefined> {
  const node = await client.getNode(name, call);
  if (!node) return undefined;
  const snapshots = await client.viewSnapshots({ nodes: [name], ...call });
  const nodes = await client.listNodes(call);
  const resources = await (volumes === "own" ? replicasAround(client, [name], call) : client.viewReplicas(call));
  return { node, snapshots, nodes, resources };
}

/** Keeps new replicas off a node that is leaving, or lets them back. A value in the satellite's properties wins. */
export async function setClosed({ linstor, signal }: Context, node: LinstorNode, closed: boolean): Promise<void> {
  const { name, props } = node;
  const configured = readNames(props[LAST_APPLIED])?.includes(AUTOPLACE) ?? false;
  if (closed ? configured || props[AUTOPLACE] === "false" : props[CLOSED] === undefined) return;
  const change = closed
    ? { override_props: { [AUTOPLACE]: "false", [CLOSED]: "true" } }
    : { delete_props: configured ? [CLOSED] : [CLOSED, AUTOPLACE] };
  await linstor.client.modifyNode(name, change, { signal });
  await linstor.reread(name.toLowerCase());
}
