/** Reads from LINSTOR whose size follows one node's volumes, and not the cluster's. */
import { type Layout, layoutOf } from "../../../decide/volumes/replicas.ts";
import { type CallOptions, type LinstorClient, LinstorError } from "../../../linstor/client.ts";
import type { LinstorResource } from "../../../linstor/model/objects.ts";
import type { ConfiguredResource } from "../../../linstor/model/quorum.ts";
import { Code } from "../../../linstor/model/return-codes.ts";

type Views = Pick<LinstorClient, "viewResources" | "viewReplicas">;

/** The replicas on a node. It has none if LINSTOR itself says that it does not know the node. */
export async function replicasOn(client: Views, node: string, call: CallOptions): Promise<LinstorResource[]> {
  try {
    return await client.viewResources({ ...call, nodes: [node] });
  } catch (error) {
    if (error instanceof LinstorError && (error.has(Code.nodeNotFound) || error.has(Code.invalidNodeName))) return [];
    throw error;
  }
}

/** Every replica of the volumes that are on these nodes. */
export async function replicasAround(client: Views, nodes: string[], call: CallOptions): Promise<ConfiguredResource[]> {
  const own = await Promise.all(nodes.map((node) => replicasOn(client, node, call)));
  return client.viewReplicas({ ...call, resources: own.flat().map(({ name }) => name) });
}

/** The node's volumes with all their replicas. It is not complete for any other node. */
export async function layoutAround(client: Views, node: string, call: CallOptions): Promise<Layout> {
  return layoutOf(await replicasAround(client, [node], call));
}
