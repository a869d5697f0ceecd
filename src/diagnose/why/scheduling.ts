/** How a pod's volumes, and the taints that fail-over sets, keep it from every node. */

import { lookUp } from "../../cluster/state.ts";
import { FORCE_IO_ERROR, LOST_QUORUM, parseRecord, RECORD_ANNOTATION } from "../../decide/failover/marks.ts";
import { formatTaint, matchesAffinity, matchesNode, untoleratedTaints } from "../../kube/model/scheduling.ts";
import type { Node as NodeObject, PodSpec } from "../../kube/model/types.generated.ts";
import { COMPONENT } from "../../render/names.ts";
import { some } from "../../runtime/model/words.ts";
import { type Cause, cause, kubectl, kubectlOn, leadingTo, zea } from "./cause.ts";
import { claimNames, componentPods, type Facts, type Node, type PersistentVolume, type Pod } from "./facts.ts";
import { componentFault, nodeFault } from "./hosts.ts";

const CORDON = "node.kubernetes.io/unschedulable";
const isFailOverTaint = ({ key }: { key: string }): boolean => key === LOST_QUORUM || key === FORCE_IO_ERROR;
const namesOf = (nodes: Node[]): string => some(nodes.map(({ metadata }) => metadata.name));

/** The PersistentVolumes behind a node's fail-over taints. */
export function taintedFor({ metadata }: Node): string[] {
  const record = parseRecord(metadata.annotations?.[RECORD_ANNOTATION]);
  return [...new Map([...record.noQuorum, ...record.taintedFor]).values()];
}

export function failOverTaint(facts: Facts, node: Node): Cause | undefined {
  const keys = [...new Set(node.spec?.taints?.filter(isFailOverTaint).map(({ key }) => key))];
  if (keys.length === 0) return undefined;
  const { name } = node.metadata;
  const behind = taintedFor(node).map((volume) => ({
    volume,
    claim: lookUp(facts, "pvs", volume)?.spec?.claimRef,
  }));
  const listed = behind.map(({ volume, claim }) =>
    claim ? `${volume} (claim ${claim.namespace}/${claim.name})` : volume,
  );
  const why =
    listed.length > 0
      ? `because of ${some(listed, ", ", 20)}.`
      : "and its agent has recorded no volume; the node's events name them.";
  const hasAgent = componentPods(facts, COMPONENT.haController, name)?.length;
  const agent = hasAgent ? componentFault(facts, "FailOverAgentDown", COMPONENT.haController, name) : undefined;
  const asks = behind.flatMap(({ claim }) =>
    claim?.name ? [zea("why", "pvc", claim.name, "-n", claim.namespace ?? "")] : [],
  );
  const steps = [...asks.slice(0, 3), ...(agent?.steps ?? []), kubectl("events", "-A", "--for", `node/${name}`)];
  const key = agent ? "FailOverTaint.agentDown" : "FailOverTaint";
  return cause(
    key,
    `node/${name}`,
    { name, keys: keys.join(" and "), why, agent_problem: agent?.message ?? "" },
    ...steps,
  );
}

function taintFault(facts: Facts, pod: Pod, node: Node): Cause | undefined {
  const { name } = node.metadata;
  const cordon = node.spec?.unschedulable ? [{ key: CORDON, effect: "NoSchedule" }] : [];
  const all = [...(node.spec?.taints ?? []), ...cordon];
  const taints = untoleratedTaints({ spec: { taints: all } }, pod.spec?.tolerations ?? []);
  const [first] = taints;
  if (!first) return undefined;
  const root = nodeFault(facts, name) ?? (taints.some(isFailOverTaint) ? failOverTaint(facts, node) : undefined);
  if (root) return root;
  if (taints.some(({ key }) => key === CORDON)) {
    return cause("NodeCordoned", `node/${name}`, { name }, kubectl("uncordon", name));
  }
  const values = { name, taint: formatTaint(first) };
  // These stand for a state of the node, and come back or must stay for as long as that lasts.
  if (first.key.startsWith("node.kubernetes.io/")) {
    return cause("NodeTainted.condition", `node/${name}`, values, kubectl("describe", "node", name));
  }
  const remove = {
    ...kubectl("taint", "node", name, `${first.key}:${first.effect}-`),
    warning: `This opens ${name} to every other pod too.`,
  };
  return cause("NodeTainted", `node/${name}`, values, remove);
}

export function selects({ nodeSelector, affinity }: Partial<PodSpec>, node: NodeObject): boolean {
  const nodeAffinity = affinity?.nodeAffinity?.requiredDuringSchedulingIgnoredDuringExecution;
  return matchesNode({ nodeSelector, nodeAffinity }, node);
}

const selectedBy = (pod: Pod, nodes: Node[]): Node[] => nodes.filter((node) => selects(pod.spec ?? {}, node));

export function reaching(volumes: PersistentVolume[], nodes: readonly Node[]): Node[] {
  const required = volumes.flatMap(({ spec }) => spec?.nodeAffinity?.required ?? []);
  return nodes.filter((node) => required.every((affinity) => matchesAffinity(affinity, node)));
}

function boundVolumes(facts: Facts): PersistentVolume[] {
  return claimNames(facts).flatMap(
    (name) => lookUp(facts, "pvs", lookUp(facts, "claims", name)?.spec?.volumeName ?? "") ?? [],
  );
}

/** Where the pod could run, going by labels, taints and the volumes that it has. */
export function nodesFor(facts: Facts, pod: Pod): Node[] {
  return selectedBy(pod, reaching(boundVolumes(facts), facts.nodes ?? [])).filter(
    (node) => !taintFault(facts, pod, node),
  );
}

export function schedulingCauses(facts: Facts, pod: Pod): Cause[] {
  const nodes = facts.allNodes;
  if (!nodes || nodesFor(facts, pod).length > 0) return [];
  const pinned = boundVolumes(facts).filter((volume) => reaching([volume], nodes).length < nodes.length);
  const places = pinned
    .map((volume) => `${volume.spec?.claimRef?.name} can be used on ${namesOf(reaching([volume], nodes)) || "no node"}`)
    .join("; ");
  const object = `pod/${pod.metadata.name}`;
  const show = pinned.map((volume) => kubectlOn("describe", "pv", volume));
  const possible = reaching(pinned, nodes);
  if (pinned.some((volume) => reaching([volume], nodes).length === 0)) {
    return [cause("NoNodeForVolume", object, { places }, ...show)];
  }
  if (possible.length === 0 && pinned.length > 0) {
    return [cause("VolumeAffinityConflict", object, { places }, ...show)];
  }
  const selected = selectedBy(pod, possible);
  if (selected.length === 0 && selectedBy(pod, nodes).length > 0) {
    return [cause("PodSelectsOtherNodes", object, { nodes: namesOf(selectedBy(pod, nodes)), places }, ...show)];
  }
  const taintFaults = selected.flatMap((node) => taintFault(facts, pod, node) ?? []);
  // Tainted nodes are a storage problem only if a volume pins the pod to them, or if fail-over set the taint.
  if (pinned.length === 0) return taintFaults.filter(({ reason }) => reason === "FailOverTaint");
  return taintFaults.map((root) => leadingTo(`claim ${places} only`, root));
}
