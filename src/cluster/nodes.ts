import type { StorageNode } from "../decide/nodes/availability.ts";
import type { ClusterState } from "./state.ts";

/** Joins Nodes, LinstorSatellites and LINSTOR's nodes by name. `others` are names that only a volume may still carry. */
export function joinNodes(
  state: ClusterState<"clusters" | "nodes" | "satellites" | "linstorNodes">,
  others: Iterable<string> = [],
): Map<string, StorageNode> {
  const nodes = new Map(state.nodes?.map((one) => [one.metadata.name, one]));
  const satellites = new Map(state.satellites?.map((one) => [one.metadata.name, one]));
  const withStorage = state.linstorNodes?.filter(({ type }) => ["SATELLITE", "COMBINED"].includes(type.toUpperCase()));
  const linstorNodes = new Map(withStorage?.map((one) => [one.name.toLowerCase(), one]));
  const isExternal = !state.clusters?.length || state.clusters.some(({ spec }) => spec?.externalController);

  const join = (name: string): StorageNode => {
    const linstorNode = linstorNodes.get(name);
    // An external controller also has nodes outside Kubernetes.
    const needsNode = state.nodes !== undefined && !(linstorNode && isExternal);
    return { node: nodes.get(name) ?? (needsNode ? null : undefined), satellite: satellites.get(name), linstorNode };
  };
  const names = new Set([...nodes.keys(), ...satellites.keys(), ...linstorNodes.keys(), ...others]);
  return new Map([...names].map((name) => [name, join(name)]));
}
