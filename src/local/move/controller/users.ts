/** The pods of a claim, and what they need of the node that its volume moves to. */
import { homeOf } from "../../../api/local-names.ts";
import { claimsOf, hasFinished } from "../../../decide/pods.ts";
import type { KubeClient } from "../../../kube/client.ts";
import { formatTaint, matchesAffinity, untoleratedTaints } from "../../../kube/model/scheduling.ts";
import type { Node, PersistentVolume, Pod } from "../../../kube/model/types.generated.ts";
import { kinds, type Stored } from "../../../kube/resources.ts";
import type { Volumes } from "../../controller/volumes.ts";
import { whyPodsDoNotFit } from "./fit.ts";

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

/** Why the pods would not be scheduled on a node, as far as that can be told while they run. */
export async function whyPodsCannotRunOn(
  { options: { client }, nodes }: Volumes,
  { pods, neighbours, otherVolumes }: Users,
  name: string,
  signal?: AbortSignal,
): Promise<string | undefined> {
  const cached = nodes.get(name);
  if (!cached) return `node ${name} does not exist`;
  const site = { node: cached, nodes: nodes.list(), others: neighbours };
  // A pod that is stopping has a successor, which stands for it.
  const staying = pods.filter(({ metadata }) => !metadata.deletionTimestamp);
  const coming = staying.length > 0 ? staying : pods;
  const early = whyPodsDoNotFit(coming, site);
  if (early || pods.length === 0) return early;

  // The cache has neither the node's resources nor its pods.
  const [node = cached, residents] = await Promise.all([
    client.get(kinds.Node, { name }, { signal }),
    client.list(kinds.Pod, { fieldSelector: `spec.nodeName=${name}` }, { signal }),
  ]);
  const strangers = residents.filter(
    (pod) => !hasFinished(pod) && pod.metadata.namespace !== pods[0]?.metadata.namespace,
  );
  const refusal = whyPodsDoNotFit(coming, { ...site, node, others: [...neighbours, ...strangers] });
  if (refusal) return refusal;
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
