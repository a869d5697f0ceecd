/**
 * Whether a node is available. No single yes or no serves every caller, so this file holds both halves of the answer:
 * the ways in which a node can be down, and which of them count for what (`DOWN_FOR`).
 *
 * A fail-over uses none of this. A node that is down here may still be writing, so the agents wait for evidence that it
 * is dead or has lost quorum: see `msUntilDead` in ../failover/liveness.ts.
 */
import type { LinstorCluster } from "../../api/cluster.ts";
import type { Removal } from "../../api/removal.ts";
import type { LinstorSatellite } from "../../api/satellite.ts";
import { conditionOf, isTrue } from "../../kube/model/conditions.ts";
import type { Node, Pod } from "../../kube/model/types.generated.ts";
import type { LinstorNode } from "../../linstor/model/objects.ts";
import { LABEL } from "../../render/names.ts";
import { drainedNodesOf, drainsBeside, waveOf } from "../disruption/claims.ts";
import { requestFor } from "../removal/intent.ts";

/** The cluster autoscaler and Karpenter taint a node in place of cordoning it. */
const SCALE_DOWN_TAINTS = ["ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted"];
/** With the last two, a different machine answers at the node's address. */
const UNREACHABLE = ["OFFLINE", "UNKNOWN", "NO_STLT_CONN", "DUPLICATE_UNAME", "HOSTNAME_MISMATCH"];

export const isNodeReady = (node: Node | null | undefined): boolean => isTrue(node, "Ready");

export function isCordoned({ spec }: Node): boolean {
  return spec?.unschedulable === true || (spec?.taints ?? []).some(({ key }) => SCALE_DOWN_TAINTS.includes(key));
}

/** LINSTOR can work on the node. */
export const isOnline = (node: LinstorNode | undefined): boolean => node?.connection_status === "ONLINE";

/** The satellite runs, although LINSTOR may be unable to use it, as when their versions differ. */
export const isReachable = ({ connection_status }: LinstorNode): boolean => !UNREACHABLE.includes(connection_status);

export const isEvicted = (node: LinstorNode | undefined): boolean => node?.flags.includes("EVICTED") ?? false;

export const AUTOPLACE = "AutoplaceTarget";

/** LINSTOR may choose the node for a new replica. */
export const takesReplicas = (node: LinstorNode): boolean =>
  isOnline(node) && !node.flags.includes("EVACUATE") && node.props[AUTOPLACE] !== "false";

/** A removal has announced in the satellite's status that it stops the pod. */
export const isStopping = (satellite: LinstorSatellite | undefined): boolean =>
  satellite?.status?.removal?.phase === "Stopping";

/** One machine as Kubernetes, Zea and LINSTOR know it. `node` is null if the Node is known to have been deleted. */
export type StorageNode = {
  node: Node | null | undefined;
  satellite: LinstorSatellite | undefined;
  linstorNode: LinstorNode | undefined;
};

export type NodeStatus = "Gone" | "NotReady" | "Evicted" | "Offline" | "Evacuating" | "Cordoned" | "Ready" | "Unknown";

/** One word for people: the worst that applies. */
export function nodeStatusOf({ node, satellite, linstorNode }: StorageNode): NodeStatus {
  if (node === null) return "Gone";
  if (node && !isNodeReady(node)) return "NotReady";
  if (isEvicted(linstorNode)) return "Evicted";
  if (linstorNode ? !isOnline(linstorNode) : conditionOf(satellite, "Available", "False")) return "Offline";
  if (linstorNode?.flags.includes("EVACUATE") || satellite?.status?.removal) return "Evacuating";
  if (node?.spec?.unschedulable) return "Cordoned";
  // A node without a satellite has only local volumes, and needs nothing from LINSTOR.
  return linstorNode || (node && !satellite) ? "Ready" : "Unknown";
}

/** The parts of the cluster's state that show which nodes are down. A part that is left out shows none. */
export type NodeSources = {
  cluster: LinstorCluster | null | undefined;
  satellites?: readonly LinstorSatellite[] | undefined;
  linstorNodes?: readonly LinstorNode[] | undefined;
  nodes?: readonly Node[] | undefined;
  ownPods?: readonly Pod[] | undefined;
  /** From a caller that follows the drain guards itself. Without it, what the operator last recorded is used. */
  drained?: Iterable<string> | undefined;
};

function satellitesThat({ satellites = [] }: NodeSources, test: (one: LinstorSatellite) => unknown): string[] {
  return satellites.filter(test).map(({ metadata }) => metadata.name);
}

/** Each way of being down, and the nodes to which it applies. */
const OUTAGES = {
  /** LINSTOR has the node, and is not connected to it. */
  Offline: ({ linstorNodes = [] }) => linstorNodes.flatMap((one) => (isOnline(one) ? [] : one.name.toLowerCase())),
  /** LINSTOR has the node, and its Node is not ready or has been deleted. */
  NotReady: ({ linstorNodes = [], nodes }) => {
    const ready = new Set(nodes?.filter(isNodeReady).map(({ metadata }) => metadata?.name));
    return nodes ? linstorNodes.map(({ name }) => name.toLowerCase()).filter((name) => !ready.has(name)) : [];
  },
  /** A drain was allowed, so the node may go down at any moment. It counts until it is uncordoned and up to date. */
  Drained: (sources) =>
    sources.drained ?? [
      ...drainedNodesOf(sources.cluster).keys(),
      ...satellitesThat(sources, (one) => isTrue(one, "Drained")),
    ],
  /** The rollout's current wave restarts its satellite. */
  InWave: ({ cluster }) => waveOf(cluster),
  /** A removal is about to stop its satellite. */
  Stopping: (sources) => satellitesThat(sources, isStopping),
  /** Its satellite's pod is being deleted, by anyone. */
  PodTerminating: (sources) => {
    const terminating = sources.ownPods?.filter(({ metadata }) => metadata?.deletionTimestamp);
    const owners = new Set(terminating?.flatMap(({ metadata }) => metadata?.labels?.[LABEL.satellite] ?? []));
    return satellitesThat(sources, ({ metadata: { uid = "" } }) => owners.has(uid));
  },
  /** Its evacuation was cancelled, but LINSTOR cannot stop the moves that had begun. */
  StillMoving: (sources) => satellitesThat(sources, ({ status }) => status?.restoration?.moving?.length),
} satisfies Record<string, (sources: NodeSources) => Iterable<string>>;

/**
 * Which outages count when Zea decides whether to begin something. Each replica's own state is judged as well, and
 * already shows a node that has failed. So these lists are mostly about nodes whose replicas still look healthy.
 */
const DOWN_FOR = {
  drain: ["Drained", "InWave", "Stopping"],
  // The rollout adds the satellites that do not serve, which covers its own last wave.
  wave: ["Drained", "Stopping"],
  // Every satellite has to follow the controller to the new version at once.
  upgrade: ["Offline", "NotReady"],
  // A removal cannot be undone, so it relies on no node that is in any doubt.
  removal: ["Offline", "Drained", "InWave", "Stopping", "PodTerminating"],
  // `deletionPolicy: Delete` drops replicas with no replacement, so the copies that it relies on have to stay.
  deletion: ["Offline", "Drained", "InWave", "Stopping", "PodTerminating", "StillMoving"],
} satisfies Record<string, (keyof typeof OUTAGES)[]>;

/** The nodes that count as down, or as about to be, for one purpose. */
export function downNodes(purpose: keyof typeof DOWN_FOR, sources: NodeSources): Set<string> {
  return new Set(DOWN_FOR[purpose].flatMap((outage) => [...OUTAGES[outage](sources)]));
}

export const isDrained = (node: string, sources: NodeSources): boolean => [...OUTAGES.Drained(sources)].includes(node);

/** The other nodes that the removal of `node` cannot rely on. */
export function downNodesForRemoval(
  node: string,
  action: Removal["action"] | undefined,
  sources: NodeSources,
): Set<string> {
  const { cluster, satellites } = sources;
  const drained = new Set(OUTAGES.Drained(sources));
  const evacuating = satellites
    ? satellitesThat(sources, ({ status }) => status?.removal?.action === "Evacuate")
    : [...drained].filter((other) => cluster && requestFor(cluster, other) === "evacuate");
  const down = downNodes(action === "Delete" ? "deletion" : "removal", {
    ...sources,
    drained: drainsBeside(node, drained, new Set(action === "Evacuate" ? evacuating : [])),
  });
  down.delete(node);
  return down;
}
