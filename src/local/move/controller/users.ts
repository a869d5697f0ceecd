/** The pods of a claim, and what they need of the node that its volume moves to. */
import { homeOf } from "../../../api/local-names.ts";
import { claimsOf, hasFinished } from "../../../decide/pods.ts";
import type { KubeClient } from "../../../kube/client.ts";
import { hasLabels, matchesRequirements } from "../../../kube/model/labels.ts";
import { formatTaint, matchesAffinity, matchesNode, untoleratedTaints } from "../../../kube/model/scheduling.ts";
import type { Node, PersistentVolume, Pod } from "../../../kube/model/types.generated.ts";
import { kinds, type Stored } from "../../../kube/resources.ts";

export type Users = {
  /** The pods that have the claim, and have not finished. */
  pods: Stored<Pod>[];
  /** The other pods of the namespace. */
  neighbours: Stored<Pod>[];
  /** The volumes of those pods' other claims. */
  otherVolumes: Stored<PersistentVolume>[];
};

type ClaimName = { namespace: string; name: string };

export async function readPods(
  client: KubeClient,
  { namespace, name }: ClaimName,
  signal?: AbortSignal,
): Promise<Omit<Users, "otherVolumes">> {
  const all = (await client.list(kinds.Pod, { namespace }, { signal })).filter((pod) => !hasFinished(pod));
  const uses = (pod: Stored<Pod>): boolean => claimsOf(pod).includes(name);
  return { pods: all.filter(uses), neighbours: all.filter((pod) => !uses(pod)) };
}

export async function readUsers(client: KubeClient, claim: ClaimName, signal?: AbortSignal): Promise<Users> {
  const { pods, neighbours } = await readPods(client, claim, signal);
  const otherVolumes: Stored<PersistentVolume>[] = [];
  for (const name of new Set(pods.flatMap((pod) => claimsOf(pod)).filter((other) => other !== claim.name))) {
    const other = await client.get(kinds.PersistentVolumeClaim, { namespace: claim.namespace, name }, { signal });
    const bound = other?.spec?.volumeName;
    const pv = bound && (await client.get(kinds.PersistentVolume, { name: bound }, { signal }));
    if (pv && !pods.some((pod) => isEphemeralIn(pod, name))) otherVolumes.push(pv);
  }
  return { pods, neighbours, otherVolumes };
}

/** Such a claim is deleted with its pod. */
export function isEphemeralIn({ metadata, spec }: Stored<Pod>, claim: string): boolean {
  return spec?.volumes?.some(({ name, ephemeral }) => ephemeral && `${metadata.name}-${name}` === claim) ?? false;
}

export const hasController = ({ metadata }: Stored<Pod>): boolean =>
  metadata.ownerReferences?.some(({ controller, kind }) => controller && kind !== "Node") ?? false;

/** Why the pods would not be scheduled on a node. It does not know whether the node has the processors and memory. */
export function whyPodsCannotRun(
  { pods, neighbours, otherVolumes }: Users,
  node: Stored<Node>,
  nodeNamed: (name: string) => Node | undefined,
): string | undefined {
  const { name, labels } = node.metadata;
  if (node.spec?.unschedulable) return `node ${name} is cordoned`;
  for (const { metadata, spec } of pods) {
    const pod = `pod ${metadata.name}`;
    const nodeAffinity = spec?.affinity?.nodeAffinity?.requiredDuringSchedulingIgnoredDuringExecution;
    if (!matchesNode({ nodeSelector: spec?.nodeSelector, nodeAffinity }, node))
      return `the node selector or affinity of ${pod} rules out node ${name}`;
    const [taint] = untoleratedTaints(node, spec?.tolerations ?? []);
    if (taint) return `${pod} does not tolerate the taint ${formatTaint(taint)} of node ${name}`;
    const apart = spec?.affinity?.podAntiAffinity?.requiredDuringSchedulingIgnoredDuringExecution ?? [];
    for (const { labelSelector, topologyKey, namespaces } of apart) {
      if (
        !labelSelector ||
        !labels?.[topologyKey] ||
        (namespaces?.length && !namespaces.includes(metadata.namespace ?? ""))
      )
        continue;
      const rival = neighbours.find(
        (other) =>
          hasLabels(labelSelector.matchLabels, other.metadata.labels) &&
          matchesRequirements(labelSelector.matchExpressions ?? [], other.metadata.labels) &&
          nodeNamed(other.spec?.nodeName ?? "")?.metadata?.labels?.[topologyKey] === labels[topologyKey],
      );
      if (rival) return `${pod} has to keep away from pod ${rival.metadata.name}, which rules out node ${name}`;
    }
  }
  const bound = otherVolumes.find(
    (pv) => !homeOf(pv) && pv.spec?.nodeAffinity?.required && !matchesAffinity(pv.spec.nodeAffinity.required, node),
  );
  return bound && `its pod also uses the claim ${bound.spec?.claimRef?.name}, which node ${name} cannot reach`;
}

/** For a claim that no pod uses now. Its next pod may tolerate no more than the old node's taints. */
export function whyLaterPodsMayNotRun(node: Stored<Node>, home: Node | undefined): string | undefined {
  const known = (home?.spec?.taints ?? []).map(({ key, value, effect }) => ({ key, value, effect }));
  const [taint] = untoleratedTaints(node, known);
  return (
    taint &&
    `node ${node.metadata.name} has the taint ${formatTaint(taint)}, and the claim has no pod that shows it to be tolerated (name that node to use it anyway)`
  );
}
