import { getField } from "./fields.ts";
import { int64 } from "./labels.ts";
import type { Node, NodeSelector, NodeSelectorRequirement, Taint, Toleration } from "./types.generated.ts";

/** A pod's two ways to choose nodes. A node has to satisfy both. */
export type NodeChoice = {
  nodeSelector?: Record<string, string> | null | undefined;
  nodeAffinity?: NodeSelector | null | undefined;
};

function labelOf(node: Node, key: string): string | undefined {
  return getField(node.metadata?.labels, key);
}

/** As in the scheduler, a malformed requirement (such as `NotIn` with no values) matches no node. */
function holds({ operator, values }: NodeSelectorRequirement, value: string | undefined): boolean {
  const listed = values ?? [];
  switch (operator) {
    case "In":
      return value !== undefined && listed.includes(value);
    case "NotIn":
      return listed.length > 0 && (value === undefined || !listed.includes(value));
    case "Exists":
      return listed.length === 0 && value !== undefined;
    case "DoesNotExist":
      return listed.length === 0 && value === undefined;
    case "Gt":
    case "Lt": {
      const [actual, bound] = [int64(value ?? ""), int64(listed[0] ?? "")];
      if (listed.length !== 1 || actual === undefined || bound === undefined) return false;
      return operator === "Gt" ? actual > bound : actual < bound;
    }
    default:
      return false;
  }
}

/** Terms are alternatives. An empty term, like an empty list of terms, matches no node. */
export function matchesAffinity(affinity: NodeSelector, node: Node): boolean {
  return (affinity.nodeSelectorTerms ?? []).some((term) => {
    const [expressions, fields] = [term.matchExpressions ?? [], term.matchFields ?? []];
    return (
      expressions.length + fields.length > 0 &&
      expressions.every((wanted) => holds(wanted, labelOf(node, wanted.key))) &&
      fields.every((wanted) => wanted.key === "metadata.name" && holds(wanted, node.metadata?.name))
    );
  });
}

/** The first entry of `selector` that the node's labels do not satisfy. */
export function unmetLabel(
  selector: NodeChoice["nodeSelector"],
  node: Node,
): { key: string; wanted: string; actual: string | undefined } | undefined {
  for (const [key, wanted] of Object.entries(selector ?? {})) {
    const actual = labelOf(node, key);
    if (actual !== wanted) return { key, wanted, actual };
  }
  return undefined;
}

export function matchesNode({ nodeSelector, nodeAffinity }: NodeChoice, node: Node): boolean {
  return !unmetLabel(nodeSelector, node) && (!nodeAffinity || matchesAffinity(nodeAffinity, node));
}

export function tolerates({ key, operator, value, effect }: Toleration, taint: Taint): boolean {
  if ((effect && effect !== taint.effect) || (key && key !== taint.key)) return false;
  if (operator === "Exists") return true;
  return (!operator || operator === "Equal") && (value ?? "") === (taint.value ?? "");
}

/** The node's taints that keep a pod with these tolerations away. `PreferNoSchedule` keeps nothing away. */
export function untoleratedTaints(node: Node, tolerations: readonly Toleration[]): Taint[] {
  return (node.spec?.taints ?? []).filter(
    (taint) => taint.effect !== "PreferNoSchedule" && !tolerations.some((toleration) => tolerates(toleration, taint)),
  );
}

/** As `kubectl taint` takes it: `key=value:Effect`. */
export function formatTaint({ key, value, effect }: Taint): string {
  return `${key}${value ? `=${value}` : ""}:${effect}`;
}
