/** v1 ran a satellite where a set's DaemonSet landed. Zea's cluster chooses the nodes, and configurations only match. */
import type {
  Affinity,
  NodeSelector,
  NodeSelectorRequirement,
  NodeSelectorTerm,
  Toleration,
} from "../../kube/model/types.generated.ts";
import type { Part } from "./draft.ts";
import { compact } from "./fields.ts";

/** Undefined is every node. */
export type Choice = NodeSelector | undefined;
export type Placed = { part: Part; choice: Choice; tolerations: Toleration[] };

export function placementOf(part: Part): Placed {
  const { kind, spec } = part;
  const { nodeAffinity, ...others } = spec.shape<Affinity>("affinity", "Affinity") ?? {};
  const { requiredDuringSchedulingIgnoredDuringExecution: required, ...preferred } = nodeAffinity ?? {};
  const lost = [
    ...Object.keys(others).map((key) => ["affinity", key]),
    ...Object.keys(preferred).map((key) => ["affinity", "nodeAffinity", key]),
  ];
  for (const path of lost) {
    const message = "left out, since only required node affinity decides where satellites run";
    spec.say("warning", path, message, "if it kept satellites off some nodes, say so with spec.nodeAffinity");
  }
  const placed = { part, tolerations: spec.shapes<Toleration>("tolerations", "Toleration") };
  if (required?.nodeSelectorTerms?.length) return { ...placed, choice: required };
  if (!kind.endsWith("NodeSet") || spec.keys().includes("affinity")) return { ...placed, choice: undefined };

  const key = "linstor.linbit.com/piraeus-node";
  const remedy = "compare with the nodes' labels, since some builds used another";
  spec.say("warning", [], `a ${kind} ran only on nodes labelled ${key}=true, and so will the satellites`, remedy);
  return { ...placed, choice: anyOf([{ matchExpressions: [{ key, operator: "In", values: ["true"] }] }]) };
}

function anyOf(terms: NodeSelectorTerm[]): NodeSelector {
  return { nodeSelectorTerms: [...new Map(terms.map((term) => [JSON.stringify(term), term])).values()] };
}

export function union(choices: Choice[]): Choice {
  if (choices.length === 0 || choices.includes(undefined)) return undefined;
  return anyOf(choices.flatMap((choice) => choice?.nodeSelectorTerms ?? []));
}

export function intersection(a: Choice, b: Choice): Choice {
  if (!a || !b) return a ?? b;
  const both = (x: NodeSelectorRequirement[] = [], y: NodeSelectorRequirement[] = []): NodeSelectorRequirement[] => [
    ...new Map([...x, ...y].map((one) => [JSON.stringify(one), one])).values(),
  ];
  const joined = (x: NodeSelectorTerm, y: NodeSelectorTerm): NodeSelectorTerm =>
    compact<NodeSelectorTerm>({
      matchExpressions: both(x.matchExpressions, y.matchExpressions),
      matchFields: both(x.matchFields, y.matchFields),
    }) ?? {};
  return anyOf(a.nodeSelectorTerms.flatMap((x) => b.nodeSelectorTerms.map((y) => joined(x, y))));
}

export function without(choice: Choice, nodes: string[]): Choice {
  // Kubernetes takes one name in each such requirement.
  const matchFields = nodes.map((name) => ({ key: "metadata.name", operator: "NotIn", values: [name] }));
  return nodes.length > 0 ? intersection(choice, anyOf([{ matchFields }])) : choice;
}

/** False only if no node can match both. */
export function mayOverlap(a: Choice, b: Choice): boolean {
  const possible = (all: NodeSelectorRequirement[] = []): boolean =>
    !all.some((x) => all.some((y) => x.key === y.key && excludes(x, y)));
  const terms = intersection(a, b)?.nodeSelectorTerms;
  return terms?.some((term) => possible(term.matchExpressions) && possible(term.matchFields)) ?? true;
}

function excludes(x: NodeSelectorRequirement, y: NodeSelectorRequirement): boolean {
  if (y.operator === "DoesNotExist") return x.operator !== "DoesNotExist" && x.operator !== "NotIn";
  if (x.operator !== "In") return false;
  const shared = (x.values ?? []).filter((value) => y.values?.includes(value));
  return y.operator === "In" ? shared.length === 0 : y.operator === "NotIn" && shared.length === x.values?.length;
}
