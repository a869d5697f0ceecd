import { type ObservedResource, shownLayoutOf } from "../../decide/volumes/observed.ts";
import type { Volume } from "../../decide/volumes/replicas.ts";
import type { CallOptions, LinstorClient } from "../../linstor/client.ts";
import type { LinstorNode, LinstorPool } from "../../linstor/model/objects.ts";
import type { Unseen } from "../unseen.ts";
import { currentPools } from "./pools.ts";
import { currentReplicas } from "./replicas.ts";

/** Some of LINSTOR's volumes, with nodes and their pools. Nodes are keyed in lower case, as Kubernetes names them. */
export type LinstorVolumes = {
  nodes: Map<string, LinstorNode>;
  pools: LinstorPool[];
  resources: ObservedResource[];
  volumes: Map<string, Volume>;
};

/** Reads the named volumes, the nodes that hold them, and the nodes in `others`. Without `others`, it reads every node. */
export async function readVolumes(
  client: LinstorClient,
  unseen: Unseen[],
  call: CallOptions,
  names: string[],
  others: string[] | undefined,
): Promise<LinstorVolumes> {
  const resources = await currentReplicas(client, { ...call, resources: [...new Set(names)] }, unseen);
  const layout = shownLayoutOf(resources);
  const nodes = await client.listNodes({ ...call, nodes: others && [...new Set([...others, ...layout.keys()])] });
  return {
    resources,
    nodes: new Map(nodes.map((node) => [node.name.toLowerCase(), node])),
    pools: await currentPools(client, { ...call, nodes: others && nodes.map(({ name }) => name) }, unseen),
    volumes: new Map([...layout.values()].flat().map((volume) => [volume.name, volume])),
  };
}
