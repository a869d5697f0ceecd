/** The map's nodes, and what is said of the one that is picked. */
import { type ClusterState, lookUp } from "../../cluster/state.ts";
import { nodeLossIn } from "../../diagnose/capacity/report.ts";
import { nodeLossText } from "../../diagnose/capacity/text.ts";
import { outageOf } from "../../diagnose/outage.ts";
import { fullnessTone, type NodeEntry, percentOf } from "../../diagnose/status/storage.ts";
import { shellWord } from "../../runtime/model/words.ts";
import type { Host } from "../host.ts";
import type { Look } from "../look.ts";
import { whyOf } from "./why.ts";

const ZONE = "topology.kubernetes.io/zone";

export function poolsOf({ name, pools }: NodeEntry, state: ClusterState) {
  const disks = lookUp(state, "satellites", name)?.status?.disks ?? [];
  return pools.map((pool) => {
    const percent = pool.problem ? undefined : percentOf(pool);
    const own = disks.filter((disk) => pool.kind === "replicated" && disk.pool === pool.name);
    return { ...pool, percent, tone: fullnessTone(percent ?? 0), disks: own };
  });
}

export function nodesOf({ status, state }: Look) {
  return {
    nodes: status.nodes.map((node) => ({
      ...node,
      zone: lookUp(state, "nodes", node.name)?.metadata.labels?.[ZONE],
      pools: poolsOf(node, state),
    })),
    unseen: state.unseen,
  };
}

export async function nodeOf(host: Host, look: Look, name: string) {
  const entry = look.status.nodes.find((node) => node.name === name);
  if (!entry) throw new Error(`there is no storage node ${name}`);
  const loss = nodeLossIn(look.state, name);
  return {
    state: entry.state,
    hasSatellite: Boolean(lookUp(look.state, "satellites", name)),
    hasLocalVolumes: look.volumes.some(
      ({ kind, replicas }) => kind === "local" && replicas.some(({ node }) => node === name),
    ),
    outage: { ...outageOf(look.state, name), command: host.typed(`zea why node ${shellWord(name)} --if-down`) },
    afterLoss: loss && nodeLossText(loss),
    why: await whyOf(host, look, { kind: "Node", name }),
  };
}

export type Nodes = ReturnType<typeof nodesOf>;
export type NodeDetail = Awaited<ReturnType<typeof nodeOf>>;
