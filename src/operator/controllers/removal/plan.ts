import type { Removal } from "../../../api/removal.ts";
import { downNodesForRemoval, isReachable, isStopping } from "../../../decide/nodes/availability.ts";
import { confirmationFor, type Intent, intentOf, requestFor } from "../../../decide/removal/intent.ts";
import { judgeRemoval, type NodeContents, type RemovalCase, type Verdict } from "../../../decide/removal/step.ts";
import { hasFinalizer, type KubeObject, type Named } from "../../../kube/model/object.ts";
import type { Stored } from "../../../kube/resources.ts";
import { SATELLITE_FINALIZER } from "../../../render/names.ts";
import { currentState } from "../../cluster-state.ts";
import type { Cluster, Satellite, State } from "../../manager/context.ts";
import { isInvalid } from "../../manager/objects.ts";
import { type PlacementResult, placementResults } from "../placement/results.ts";
import type { RemovalState, RemovalSubject } from "./context.ts";
import { FOREGROUND } from "./metadata.ts";
import { registeredNodes } from "./results.ts";

/** `placement` is undefined until the node has been placed. `removal` is the one on record. */
type RemovalFacts = Pick<RemovalSubject, "name" | "satellite"> & {
  cluster: Cluster | undefined;
  placement: Pick<PlacementResult, "unwanted" | "held"> | undefined;
  removal: Removal | undefined;
};

export function factsOf(state: RemovalState, name: string): RemovalFacts {
  const [cluster, satellite] = [state.caches.cluster(), state.caches.satellites.get(name)];
  return {
    name,
    cluster,
    satellite,
    placement: placementResults(state).get(name),
    removal: state.records.get(name).removal,
  };
}

export type RemovalAction =
  | { act: "none" }
  /** Let a deleted satellite go, and leave LINSTOR as it is. With `unlessDeleted`, check that cluster first. */
  | { act: "release"; satellite: Satellite; unlessDeleted?: Cluster }
  /** Keep the garbage collector from deleting the satellite's objects before its removal is done. */
  | { act: "dropForeground"; satellite: Satellite }
  /** The whole cluster is being deleted. */
  | { act: "pause"; cluster: Cluster }
  /** The settings that would decide the removal are invalid. */
  | { act: "wait"; why: string }
  | { act: "remove"; subject: RemovalSubject; intent: Intent }
  /** `undoes` says that there is a removal or a request to undo. */
  | { act: "keep"; subject: RemovalSubject; undoes: boolean };

/** Decides whether a node is to be removed. LINSTOR may know a node that has no satellite. */
export function planRemoval(facts: RemovalFacts, machineDeleted = false): RemovalAction {
  const { name, cluster, satellite, placement, removal } = facts;
  const deleted = satellite?.metadata.deletionTimestamp !== undefined;
  if (satellite && deleted && !hasFinalizer(satellite, SATELLITE_FINALIZER)) return { act: "none" };
  // A satellite that goes with its cluster says nothing about its node, so no policy applies.
  if (!cluster || (satellite && !belongsTo(satellite, cluster)))
    return satellite && deleted ? { act: "release", satellite } : { act: "none" };

  const request = requestFor(cluster, name);
  const policy = satellite?.spec?.deletionPolicy ?? "Retain";
  if (satellite && deleted) {
    if (policy === "Retain" && !request && !cluster.metadata.deletionTimestamp)
      return { act: "release", satellite, unlessDeleted: cluster };
    if (hasFinalizer(satellite, FOREGROUND)) return { act: "dropForeground", satellite };
  }
  if (cluster.metadata.deletionTimestamp) return { act: "pause", cluster };

  if (satellite && !placement) return { act: "none" };
  const unwanted = placement?.unwanted ?? false;
  const intent = intentOf({ request, policy, satelliteDeleted: deleted, unwanted, machineDeleted });
  const undoes = request !== undefined || removal !== undefined;
  const invalid = isInvalid(cluster) && `nothing is changed while LinstorCluster ${cluster.metadata.name} is invalid`;
  const why = placement && (invalid || (!request && placement.held?.message));
  if (why && (intent || undoes)) return { act: "wait", why };
  const subject = { name, cluster, satellite, unwanted, machineDeleted };
  return intent ? { act: "remove", subject, intent } : { act: "keep", subject, undoes };
}

function belongsTo({ metadata, spec }: Satellite, cluster: Named): boolean {
  const owner = metadata.ownerReferences?.find(({ kind }) => kind === cluster.kind);
  return owner ? owner.uid === cluster.metadata.uid : spec?.clusterRef.name === cluster.metadata.name;
}

/** Decides the next step of a removal from what LINSTOR shows. `alsoOut` are nodes that a dry run has removed before. */
export function planStep(
  state: RemovalState,
  { name, cluster, satellite }: RemovalSubject,
  action: Removal["action"],
  seen: NodeContents & Pick<RemovalCase, "attached" | "deleted">,
  alsoOut: string[] = [],
): Verdict {
  return judgeRemoval({
    ...seen,
    action,
    satellites: state.caches.satellites.list(),
    out: new Set([...nodesOut(state, name, action), ...alsoOut]),
    stopped: isStopping(satellite),
    confirmation: confirmationFor(cluster, name),
  });
}

/** The other nodes whose replicas cannot be counted on, although LINSTOR may still show them as healthy. */
export function nodesOut(state: RemovalState, name: string, action?: Removal["action"]): Set<string> {
  const { caches, records, linstor } = state;
  const satellites = caches.satellites.list().map((one) => {
    // What is about to be written counts already, and a stored `Stopping` counts until it is overwritten.
    const { removal, restoration } = records.get(one.metadata.name);
    return { ...one, status: { restoration, removal: isStopping(one) ? one.status?.removal : removal } };
  });
  const out = downNodesForRemoval(name, action, { ...currentState(state), satellites });
  // Adds those that have left LINSTOR. It throws while LINSTOR does not answer, so that no node passes for online then.
  for (const other of registeredNodes(state)) if (!linstor.node(other)) out.add(other);
  out.delete(name);
  return out;
}

export type Judged = { contents: NodeContents; verdict: Verdict };

type StopAction =
  | { act: "wait"; why?: string }
  /** `hasReplicas` says that this takes replicas down. */
  | { act: "stop"; daemonSets: Stored<KubeObject>[]; running: Named[]; hasReplicas: boolean }
  | { act: "drop" };

/** For a node that may leave LINSTOR. Nothing is stopped before the satellite's status has announced it. */
export function planStop({ caches }: State, { name, satellite }: RemovalSubject, judged: Judged): StopAction {
  if (satellite && !isStopping(satellite)) return { act: "wait" };
  const pods = satellite ? caches.satellitePods(satellite) : [];
  const daemonSets = satellite ? caches.daemonSets.indexed(satellite.metadata.uid) : [];
  const running = pods.filter(({ metadata }) => !metadata.deletionTimestamp);
  const connected = isReachable(judged.contents.node);
  const hasReplicas = connected && judged.verdict.remaining.length > 0;
  if (daemonSets.length + running.length > 0) return { act: "stop", daemonSets, running, hasReplicas };
  if (connected && pods.length > 0) return { act: "wait" };
  const why = `LINSTOR is still connected to a satellite on ${name}, and drops replicas only once that has stopped`;
  return hasReplicas ? { act: "wait", why } : { act: "drop" };
}
