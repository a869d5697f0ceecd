/**
 * Kubernetes takes about a minute to replace a pod on a dead node, and a new leader then watches its predecessor's Lease
 * for that Lease's whole duration. Meanwhile no volume can be attached. This cuts both waits short.
 */
import { hasTaint } from "../../../decide/failover/marks.ts";
import { IGNORE_ANNOTATION } from "../../../decide/failover/objects.ts";
import { isNodeReady } from "../../../decide/nodes/availability.ts";
import type { Lease, Node, Pod } from "../../../kube/model/types.generated.ts";
import type { Stored } from "../../../kube/resources.ts";
import { COMPONENT } from "../../../render/names.ts";

/** `PreferNoSchedule`. Kubernetes still calls the node Ready, and it would be the emptiest one for the new pods. */
export const UNRESPONSIVE = "zea.piraeus.io/unresponsive";
export const LEADERS = [COMPONENT.controller, COMPONENT.csiController];

/** `leftMs` is by the API server's clock, and negative once the Lease has run out. */
export type HeldLease = { lease: Stored<Lease>; leftMs: number };

export type Facts = {
  leases: HeldLease[];
  /** Those of `LEADERS`. */
  pods: Stored<Pod>[];
  nodes: Stored<Node>[];
  /** By node, whether its kubelet's Lease is overdue. Only those of `nodesToAsk` are known. */
  silent: ReadonlyMap<string, boolean>;
};

export type Action =
  | { act: "taint" | "untaint"; node: Stored<Node> }
  | { act: "deletePod"; pod: Stored<Pod> }
  | { act: "release"; lease: Stored<Lease> };

const holderOf = ({ spec }: Lease): string => spec?.holderIdentity ?? "";
const isTainted = ({ spec }: Node): boolean => hasTaint(spec?.taints ?? [], UNRESPONSIVE);
const expiredIn = (leases: HeldLease[]): Stored<Lease>[] =>
  leases.flatMap(({ lease, leftMs }) => (leftMs < 0 ? lease : []));

export const isLeadersLease = (lease: Lease): boolean =>
  LEADERS.some((component) => holderOf(lease).startsWith(`${component}-`));

function lapsedPods({ leases, pods }: Omit<Facts, "silent">): Stored<Pod>[] {
  const holders = expiredIn(leases).map(holderOf);
  return pods.filter(({ metadata }) => holders.includes(metadata.name));
}

/** The suspects, and a few others as witnesses. None while all is well. */
export function nodesToAsk(facts: Omit<Facts, "silent">): string[] {
  const suspects = lapsedPods(facts).flatMap(({ spec }) => spec?.nodeName ?? []);
  const others = facts.nodes.filter(({ metadata }) => suspects.length > 0 && !suspects.includes(metadata.name));
  const witnesses = others.filter((node) => isNodeReady(node)).slice(0, 5);
  return [
    ...new Set([...suspects, ...[...witnesses, ...facts.nodes.filter(isTainted)].map(({ metadata }) => metadata.name)]),
  ];
}

/** In the order in which they are to be carried out. */
export function planLostLeaders(facts: Facts): Action[] {
  const { leases, nodes, silent } = facts;
  // If no kubelet gets through, the API server has been away.
  const hasWitness = [...silent.values()].includes(false);
  const lost = lapsedPods(facts).filter(
    ({ metadata, spec }) =>
      hasWitness && silent.get(spec?.nodeName ?? "") && metadata.annotations?.[IGNORE_ANNOTATION] === undefined,
  );
  const staying = facts.pods.filter((pod) => !lost.includes(pod)).map(({ metadata }) => metadata.name);
  return [
    ...nodes.flatMap((node): Action[] => {
      const { name } = node.metadata;
      if (isTainted(node)) return silent.get(name) === false ? [{ act: "untaint", node }] : [];
      return lost.some(({ spec }) => spec?.nodeName === name) ? [{ act: "taint", node }] : [];
    }),
    ...lost.map((pod): Action => ({ act: "deletePod", pod })),
    // A leader stops by itself before its Lease runs out, so any candidate could take these too.
    ...expiredIn(leases).flatMap((lease): Action[] =>
      staying.includes(holderOf(lease)) ? [] : [{ act: "release", lease }],
    ),
  ];
}
