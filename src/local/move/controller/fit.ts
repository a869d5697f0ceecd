/**
 * Pure: why the scheduler would not put a claim's pods on a node, once they have left their own. This spares them a stop
 * that is bound to fail. What it cannot see, it lets pass: the scheduler has the last word, after the switch.
 */
import { matchesSelector } from "../../../kube/model/labels.ts";
import { isRecord } from "../../../kube/model/object.ts";
import { parseQuantity } from "../../../kube/model/quantity.ts";
import { formatTaint, matchesNode, untoleratedTaints } from "../../../kube/model/scheduling.ts";
import type {
  Container,
  Node,
  PodAffinityTerm,
  Pod as PodObject,
  TopologySpreadConstraint,
} from "../../../kube/model/types.generated.ts";
import type { Stored } from "../../../kube/resources.ts";

type Pod = Stored<PodObject>;

export type Site = {
  /** With its `allocatable`. */
  node: Stored<Node>;
  nodes: Stored<Node>[];
  /** At least the unfinished pods of that node and of the claim's namespace, less the claim's own. */
  others: Pod[];
};

export function whyPodsDoNotFit(pods: Pod[], site: Site): string | undefined {
  const { name } = site.node.metadata;
  if (site.node.spec?.unschedulable) return `node ${name} is cordoned`;
  const others = site.others.filter(({ spec }) => spec?.nodeName);
  for (const pod of pods) {
    for (const rule of [whyNodeIsRuledOut, whyNoRoom, whyPortIsTaken, whyAffinityFails, whySpreadFails]) {
      const refusal = rule(pod, { ...site, others });
      if (refusal) return refusal;
    }
    others.push({ ...pod, spec: pod.spec && { ...pod.spec, nodeName: name } });
  }
  return undefined;
}

const isChosenBy = ({ spec }: Pod, node: Node): boolean =>
  matchesNode(
    {
      nodeSelector: spec?.nodeSelector,
      nodeAffinity: spec?.affinity?.nodeAffinity?.requiredDuringSchedulingIgnoredDuringExecution,
    },
    node,
  );

/** The scheduler's binding leaves the field without an owner, so an owner means that the pod was made with it. */
const namesItsNode = ({ metadata }: Pod): boolean =>
  metadata.managedFields?.some(
    ({ manager, fieldsV1 }) =>
      manager !== "before-first-apply" &&
      isRecord(fieldsV1) &&
      isRecord(fieldsV1["f:spec"]) &&
      "f:nodeName" in fieldsV1["f:spec"],
  ) ?? false;

export const hasController = ({ metadata }: Pod): boolean =>
  metadata.ownerReferences?.some(({ controller, kind }) => controller && kind !== "Node") ?? false;

function whyNodeIsRuledOut(pod: Pod, { node }: Site): string | undefined {
  const [{ metadata, spec }, { name }] = [pod, node.metadata];
  if (hasController(pod) && namesItsNode(pod) && spec?.nodeName !== name)
    return `the template of pod ${metadata.name} has the nodeName ${spec?.nodeName}`;
  if (!isChosenBy(pod, node)) return `the node selector or affinity of pod ${metadata.name} rules out node ${name}`;
  const [taint] = untoleratedTaints(node, spec?.tolerations ?? []);
  return taint && `pod ${metadata.name} does not tolerate the taint ${formatTaint(taint)} of node ${name}`;
}

/** Those that a pod would have to share the node with. Pods that only reserve room have a negative priority. */
function residentsFor({ spec }: Pod, { node, others }: Site): Pod[] {
  const least = Math.min(0, spec?.priority ?? 0);
  return others.filter((other) => other.spec?.nodeName === node.metadata.name && (other.spec.priority ?? 0) >= least);
}

const isSidecar = ({ restartPolicy }: Container): boolean => restartPolicy === "Always";
const thousandths = (quantity: string | number | undefined): number =>
  Number(parseQuantity(String(quantity ?? 0), 3) ?? 0);

function requestOf({ spec }: Pod, resource: string): number {
  if (resource === "pods") return thousandths(1);
  const of = ({ resources }: Container): number => thousandths(resources?.requests?.[resource]);
  let [running, peak] = [0, 0];
  for (const container of spec?.initContainers ?? []) {
    peak = Math.max(peak, running + of(container));
    if (isSidecar(container)) running += of(container);
  }
  for (const container of spec?.containers ?? []) running += of(container);
  const whole = spec?.resources?.requests?.[resource];
  return (whole === undefined ? Math.max(peak, running) : thousandths(whole)) + thousandths(spec?.overhead?.[resource]);
}

function whyNoRoom(pod: Pod, site: Site): string | undefined {
  const { metadata, status } = site.node;
  const residents = residentsFor(pod, site);
  // A resource that the node does not list may come from a scheduler's extender, or from a device driver.
  const [short] =
    Object.entries(status?.allocatable ?? {}).find(([resource, total]) => {
      const wanted = requestOf(pod, resource);
      return wanted > 0 && residents.reduce((sum, one) => sum + requestOf(one, resource), wanted) > thousandths(total);
    }) ?? [];
  if (short === "pods") return `node ${metadata.name} has as many pods as it may`;
  return short && `node ${metadata.name} has too little free ${short} for pod ${pod.metadata.name}`;
}

function hostPortsOf({ spec }: Pod): { port: string; address: string | undefined }[] {
  return [...(spec?.initContainers?.filter(isSidecar) ?? []), ...(spec?.containers ?? [])]
    .flatMap(({ ports = [] }) => ports.filter(({ hostPort }) => hostPort))
    .map(({ hostPort, protocol = "TCP", hostIP }) => ({
      port: `${hostPort}/${protocol}`,
      address: hostIP === "0.0.0.0" ? undefined : hostIP,
    }));
}

function whyPortIsTaken(pod: Pod, site: Site): string | undefined {
  const taken = residentsFor(pod, site).flatMap(hostPortsOf);
  const clash = hostPortsOf(pod).find(({ port, address }) =>
    taken.some((other) => other.port === port && (!address || !other.address || address === other.address)),
  );
  return clash && `the host port ${clash.port} of pod ${pod.metadata.name} is taken on node ${site.node.metadata.name}`;
}

const domainOf = (node: Node | undefined, key: string): string | undefined => node?.metadata?.labels?.[key];

/** Whether `owner`'s term is known to mean `other`. The labels of namespaces are not at hand. */
function means(
  owner: Pod,
  { labelSelector, namespaces = [], namespaceSelector }: PodAffinityTerm,
  other: Pod,
): boolean {
  const { namespace = "", labels } = other.metadata;
  const isAll = namespaceSelector && !namespaceSelector.matchLabels && !namespaceSelector.matchExpressions;
  const isOwn = !namespaceSelector && namespaces.length === 0 && namespace === owner.metadata.namespace;
  const isInScope = Boolean(isAll) || isOwn || namespaces.includes(namespace);
  return isInScope && labelSelector !== undefined && matchesSelector(labelSelector, labels);
}

const termsOf = ({ spec }: Pod, kind: "podAffinity" | "podAntiAffinity"): PodAffinityTerm[] =>
  spec?.affinity?.[kind]?.requiredDuringSchedulingIgnoredDuringExecution ?? [];

function whyAffinityFails(pod: Pod, { node, nodes, others }: Site): string | undefined {
  const byName = new Map(nodes.map((one) => [one.metadata.name, one]));
  const isNear = (other: Pod, { topologyKey }: PodAffinityTerm): boolean =>
    domainOf(node, topologyKey) !== undefined &&
    domainOf(node, topologyKey) === domainOf(byName.get(other.spec?.nodeName ?? ""), topologyKey);
  const [name, there] = [pod.metadata.name, node.metadata.name];
  const rival = others.find(
    (other) =>
      termsOf(pod, "podAntiAffinity").some((term) => isNear(other, term) && means(pod, term, other)) ||
      termsOf(other, "podAntiAffinity").some((term) => isNear(other, term) && means(other, term, pod)),
  );
  // Only the name of a pod of the same namespace is the claim's owner's business.
  const who = rival?.metadata.namespace === pod.metadata.namespace ? `pod ${rival?.metadata.name}` : "another pod";
  if (rival) return `pod ${name} has to keep away from ${who}, which rules out node ${there}`;

  const terms = termsOf(pod, "podAffinity");
  if (terms.some(({ namespaces, namespaceSelector }) => namespaces?.length || namespaceSelector)) return undefined;
  const isWanted = (other: Pod): boolean => terms.every((term) => means(pod, term, other));
  const wanted = others.filter(isWanted);
  // The first of a group that wants to be with its own kind may go anywhere.
  const isFirst = wanted.length === 0 && isWanted(pod);
  const holds = (term: PodAffinityTerm): boolean =>
    isFirst ? domainOf(node, term.topologyKey) !== undefined : wanted.some((other) => isNear(other, term));
  return terms.every(holds) ? undefined : `the pod affinity of pod ${name} rules out node ${there}`;
}

function whySpreadFails(pod: Pod, { node, nodes, others }: Site): string | undefined {
  const { namespace, labels } = pod.metadata;
  const all = pod.spec?.topologySpreadConstraints?.filter((one) => one.whenUnsatisfiable === "DoNotSchedule") ?? [];
  function holds(constraint: TopologySpreadConstraint): boolean {
    const { topologyKey, labelSelector, matchLabelKeys = [], maxSkew, minDomains = 1 } = constraint;
    const own = domainOf(node, topologyKey);
    if (own === undefined) return false;
    // An empty selector counts no pod.
    if (!labelSelector?.matchLabels && !labelSelector?.matchExpressions) return true;
    const isCounted = ({ metadata }: Pod): boolean =>
      metadata.namespace === namespace &&
      matchesSelector(labelSelector, metadata.labels) &&
      matchLabelKeys.every((key) => labels?.[key] === undefined || labels[key] === metadata.labels?.[key]);
    const counted = others.filter((other) => !other.metadata.deletionTimestamp && isCounted(other));
    const counts = new Map<string | undefined, number>();
    for (const one of nodes) {
      const isEligible =
        all.every((other) => domainOf(one, other.topologyKey) !== undefined) &&
        (constraint.nodeAffinityPolicy === "Ignore" || isChosenBy(pod, one)) &&
        (constraint.nodeTaintsPolicy !== "Honor" || untoleratedTaints(one, pod.spec?.tolerations ?? []).length === 0);
      if (!isEligible) continue;
      const [domain, here] = [
        domainOf(one, topologyKey),
        counted.filter(({ spec }) => spec?.nodeName === one.metadata.name),
      ];
      counts.set(domain, (counts.get(domain) ?? 0) + here.length);
    }
    const fewest = counts.size < minDomains ? 0 : Math.min(...counts.values());
    return (counts.get(own) ?? 0) + Number(isCounted(pod)) - fewest <= maxSkew;
  }
  const broken = all.find((constraint) => !holds(constraint));
  return (
    broken && `the spread of pod ${pod.metadata.name} over ${broken.topologyKey} rules out node ${node.metadata.name}`
  );
}
