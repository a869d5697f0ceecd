import { LOCAL_DRIVERS, type LocalDriver, localNames } from "../api/local-names.ts";
import { reportOf, type StorageReport } from "../api/storage-report.ts";
import type { StorageNode } from "../decide/nodes/availability.ts";
import type { Node } from "../kube/model/types.generated.ts";
import type { LinstorPool } from "../linstor/model/objects.ts";
import { groupBy } from "../runtime/model/group.ts";
import { isMissingFrom } from "./partial-state.ts";
import type { ClusterState } from "./state.ts";

type NodeParts = ClusterState<"clusters" | "nodes" | "satellites" | "linstorNodes" | "pools" | "attachments">;

/** `pools` are those of LINSTOR's that have disks. */
export type JoinedNode = StorageNode & { pools: LinstorPool[] };

/** Joins Nodes, LinstorSatellites, and LINSTOR's nodes and pools by name. `get` takes any name, in lower case. */
export function nodeIndex(state: NodeParts): { names: string[]; get(name: string): JoinedNode } {
  const nodes = new Map(state.nodes?.map((one) => [one.metadata.name, one]));
  const satellites = new Map(state.satellites?.map((one) => [one.metadata.name, one]));
  const withStorage = state.linstorNodes?.filter(({ type }) => ["SATELLITE", "COMBINED"].includes(type.toUpperCase()));
  const linstorNodes = new Map(withStorage?.map((one) => [one.name.toLowerCase(), one]));
  const withDisks = state.pools?.filter(({ provider_kind }) => provider_kind !== "DISKLESS");
  const pools = groupBy(withDisks, ({ node_name }) => node_name.toLowerCase());
  const attached = new Set(state.attachments?.map(({ spec }) => spec.nodeName));
  const isExternal = !state.clusters?.length || state.clusters.some(({ spec }) => spec?.externalController);

  function get(name: string): JoinedNode {
    const linstorNode = linstorNodes.get(name);
    // An external controller also has nodes outside Kubernetes.
    const mayBeOutside = linstorNode && isExternal && !attached.has(name);
    const node = nodes.get(name) ?? (isMissingFrom(state, "nodes", name) && !mayBeOutside ? null : undefined);
    return { node, satellite: satellites.get(name), linstorNode, pools: pools.get(name) ?? [] };
  }
  return { names: [...new Set([nodes, satellites, linstorNodes, pools].flatMap((map) => [...map.keys()]))], get };
}

/** Every node of the `nodeIndex`. `others` are names that only a volume may still carry. */
export function joinNodes(state: NodeParts, others: Iterable<string> = []): Map<string, JoinedNode> {
  const { names, get } = nodeIndex(state);
  return new Map([...names, ...others].map((name) => [name, get(name)]));
}

export type LocalReport = { driver: LocalDriver; report: StorageReport };

/** A report is large, and is asked for once for each volume of its node. */
const parsed = new WeakMap<object, LocalReport[]>();

/** One for each driver name under which `zea local-node` runs there. It withdraws its report when it stops. */
export function localReports(node: Node | null | undefined): LocalReport[] {
  const annotations = node?.metadata?.annotations;
  if (!node || !annotations) return [];
  const reports =
    parsed.get(annotations) ??
    LOCAL_DRIVERS.flatMap((driver) => {
      const report = reportOf(node, localNames(driver));
      return report ? [{ driver, report }] : [];
    });
  parsed.set(annotations, reports);
  return reports;
}
