import type { LinstorCluster } from "../api/cluster.ts";
import { formatTaint, matchesAffinity, unmetLabel, untoleratedTaints } from "../kube/model/scheduling.ts";
import type { Node, Toleration } from "../kube/model/types.generated.ts";
import { FAILOVER_TOLERATIONS } from "./pod.ts";

export type Placement = {
  selected: boolean;
  reason: "AllNodes" | "MatchesCluster" | "KeptDespiteTaint" | "SelectorMismatch" | "AffinityMismatch" | "Tainted";
  /** One clause, without a full stop. */
  summary: string;
  /** The summary, and a hint about a common mistake. */
  message: string;
};

function tolerating(effect: string, ...names: string[]): Toleration[] {
  return names.map((name) => ({ key: `node.kubernetes.io/${name}`, operator: "Exists", effect }));
}

/** Taints that tell of a node's state, not of what it is for. Every DaemonSet's pods tolerate the first seven. */
const TRANSIENT_TAINTS = [
  ...tolerating("NoExecute", "not-ready", "unreachable"),
  ...tolerating(
    "NoSchedule",
    "disk-pressure",
    "memory-pressure",
    "pid-pressure",
    "unschedulable",
    "network-unavailable",
  ),
  ...FAILOVER_TOLERATIONS,
];

const CONFIGURATIONS_DO_NOT_DECIDE =
  "A selector on a LinstorSatelliteConfiguration only chooses which satellites it configures, not which nodes get one.";

/** For a message that has been through a condition, where the `summary` is no longer at hand. */
export const withoutHint = (message: string): string => message.replace(` ${CONFIGURATIONS_DO_NOT_DECIDE}`, "");

/** Whether `node` is to have a satellite, and why. `hasSatellite` says whether it has one now. */
export function placeSatellite(cluster: LinstorCluster, node: Node, hasSatellite: boolean): Placement {
  const { nodeSelector, nodeAffinity, tolerations } = cluster.spec ?? {};
  const owner = `LinstorCluster ${cluster.metadata.name}`;
  const verdict = (selected: boolean, reason: Placement["reason"], why: string): Placement => {
    const summary = `Node ${node.metadata?.name} ${selected ? "has a" : "gets no"} satellite because ${why}`;
    return { selected, reason, summary, message: `${summary}. ${CONFIGURATIONS_DO_NOT_DECIDE}` };
  };

  const unmet = unmetLabel(nodeSelector, node);
  if (unmet) {
    const has = unmet.actual === undefined ? "no such label" : `${unmet.key}=${unmet.actual}`;
    const why = `spec.nodeSelector of ${owner} asks for ${unmet.key}=${unmet.wanted}, and the node has ${has}`;
    return verdict(false, "SelectorMismatch", why);
  }
  if (nodeAffinity && !matchesAffinity(nodeAffinity, node)) {
    return verdict(false, "AffinityMismatch", `it matches no term in spec.nodeAffinity of ${owner}`);
  }
  const taints = untoleratedTaints(node, [...TRANSIENT_TAINTS, ...(tolerations ?? [])]);
  // Kubernetes' own taints, `out-of-service` among them, come and go with a node's health, and take no satellite away.
  const lasting = taints.filter(({ key }) => !key.startsWith("node.kubernetes.io/"));
  const barring = hasSatellite ? lasting.find(({ effect }) => effect === "NoExecute") : taints[0];
  if (barring) {
    return verdict(false, "Tainted", `spec.tolerations of ${owner} does not cover its taint ${formatTaint(barring)}`);
  }
  if (lasting[0]) {
    const why = `it had one before; its taint ${formatTaint(lasting[0])}, which ${owner} does not tolerate, only keeps a new one away`;
    return verdict(true, "KeptDespiteTaint", why);
  }
  const rules = [
    Object.keys(nodeSelector ?? {}).length > 0 && "spec.nodeSelector",
    nodeAffinity && "spec.nodeAffinity",
  ];
  const matched = rules.filter(Boolean).join(" and ");
  if (matched) return verdict(true, "MatchesCluster", `it matches ${matched} of ${owner}`);
  return verdict(true, "AllNodes", `${owner} has no spec.nodeSelector or spec.nodeAffinity, and so takes every node`);
}
