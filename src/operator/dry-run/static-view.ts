import type { LinstorParts } from "../../cluster/linstor/parts.ts";
import type { LinstorClient, ViewOptions } from "../../linstor/client.ts";
import { sameName } from "../../linstor/model/address.ts";
import type { LinstorNode, LinstorPool, LinstorResource } from "../../linstor/model/objects.ts";
import type { LinstorView, NodeState, Reach } from "../manager/linstor/view.ts";

/** LINSTOR at one moment. What could not be read is undefined. */
export type LinstorState = Partial<LinstorParts>;

type Reads = Pick<
  LinstorClient,
  "viewResources" | "viewReplicas" | "viewSnapshots" | "listNodeConnections" | "listResourceGroups"
>;

function known<T>(part: T | undefined): T {
  if (part === undefined) throw new Error("the LINSTOR controller does not answer");
  return part;
}

/** Stands in for the `LinstorView`. Its client has no method that writes. */
export class StaticView implements Pick<LinstorView, "reach" | "node" | "nodes" | "pools"> {
  reach: Reach;
  readonly state: LinstorState;
  readonly client: Reads;
  readonly #nodes = new Map<string, NodeState>();

  constructor(state: LinstorState) {
    const { linstorVersion: { version } = {}, linstorNodes: nodes, pools } = state;
    this.state = state;
    this.reach = version && nodes && pools ? { is: "up", version } : { is: "down", why: "it could not be read" };
    for (const node of nodes ?? []) this.#nodes.set(node.name.toLowerCase(), { node, pools: [] });
    for (const pool of pools ?? []) this.#nodes.get(pool.node_name.toLowerCase())?.pools.push(pool);
    const among = (options: ViewOptions | undefined, ...names: string[]): boolean =>
      options?.nodes?.some((node) => names.some((name) => sameName(name, node))) ?? true;
    const viewReplicas: Reads["viewReplicas"] = async (options) =>
      known(state.resources).filter((one) => among(options, one.node_name));
    this.client = {
      viewReplicas,
      viewResources: viewReplicas,
      viewSnapshots: async (options) => known(state.linstorSnapshots).filter((one) => among(options, ...one.nodes)),
      listNodeConnections: async () => known(state.linstorConnections),
      listResourceGroups: async () => known(state.resourceGroups),
    };
  }

  node(name: string): NodeState | undefined {
    known(this.reach.is === "up" || undefined);
    return this.#nodes.get(name.toLowerCase());
  }

  /** The volumes for whose sake LINSTOR would refuse to delete a pool. Undefined if they could not be read. */
  volumesIn(node: string, pool: string): string[] | undefined {
    const isIn = ({ node_name, volumes }: LinstorResource): boolean =>
      sameName(node_name, node) && volumes.some((one) => sameName(one.storage_pool_name ?? "", pool));
    return this.state.resources?.flatMap((one) => (isIn(one) ? one.name : [])).sort();
  }

  nodes(): LinstorNode[] {
    return [...this.#nodes.values()].map(({ node }) => node);
  }

  pools(): LinstorPool[] {
    return [...this.#nodes.values()].flatMap(({ pools }) => pools);
  }

  dropNode(name: string): void {
    this.#nodes.delete(name);
  }

  dropPool(node: string, pool: LinstorPool): void {
    const state = this.#nodes.get(node);
    if (state) state.pools = state.pools.filter((one) => one !== pool);
  }
}
