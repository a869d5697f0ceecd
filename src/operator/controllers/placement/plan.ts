import type { LinstorSatelliteConfiguration } from "../../../api/configuration.ts";
import { isError } from "../../../api/problem.ts";
import type { LinstorSatellite } from "../../../api/satellite.ts";
import { validate } from "../../../api/validate.ts";
import { met, unmet, unmetBecause } from "../../../decide/findings.ts";
import { isBeingRemoved } from "../../../decide/removal/intent.ts";
import { controllerUid } from "../../../kube/applier.ts";
import type { ConditionResult } from "../../../kube/model/conditions.ts";
import { type KubeObject, refOf } from "../../../kube/model/object.ts";
import { untoleratedTaints } from "../../../kube/model/scheduling.ts";
import type { Node } from "../../../kube/model/types.generated.ts";
import type { Stored } from "../../../kube/resources.ts";
import { appliedTo, matchingConfigurations, traceProblem } from "../../../render/configurations.ts";
import { placeSatellite } from "../../../render/placement.ts";
import type { RenderProblem } from "../../../render/rendered.ts";
import { renderSatelliteResource } from "../../../render/satellite-resource.ts";
import type { Cluster, Satellite, State } from "../../manager/context.ts";
import { describeProblems, isInvalid, problemsOf, reasonFor } from "../../manager/objects.ts";
import { isLeaving } from "../removal/retain.ts";
import type { PlacementResult } from "./results.ts";

type PlacementPlan = {
  /** As it stands if the write succeeds. Undefined for a name that has neither a Node nor a satellite. */
  result?: PlacementResult;
  apply?: KubeObject | undefined;
  /** The satellite of an earlier LinstorCluster. */
  delete?: Satellite | undefined;
};

type RenderedSatellite = Pick<PlacementResult, "problems" | "held"> & { apply?: KubeObject };

/** Decides whether a node is to have a LinstorSatellite, and with what spec. */
export function planPlacement(state: State, name: string): PlacementPlan {
  const { caches } = state;
  const [cluster, node, satellite] = [caches.cluster(), caches.nodes.get(name), caches.satellites.get(name)];
  const without = (selected: ConditionResult): PlacementPlan => ({ result: { selected, wanted: false, problems: [] } });

  if (!node && !satellite) return {};
  if (!cluster) return without(unmet("NoCluster", "there is no LinstorCluster"));
  const owner = `LinstorCluster ${cluster.metadata.name}`;
  if (isInvalid(cluster)) return without(unmet("Waiting", `nothing is changed while ${owner} is invalid`));
  if (satellite && outlivesItsCluster(state, satellite)) {
    // If it were adopted, the garbage collector might still delete it, and that would look like a user's deletion.
    const waiting = without(unmet("Waiting", "the satellite of an earlier LinstorCluster is being deleted"));
    return { ...waiting, delete: satellite.metadata.deletionTimestamp ? undefined : satellite };
  }

  const placement = node && placeSatellite(cluster, node, satellite !== undefined);
  let why = placement ? unmetBecause(placement, placement.message) : unmet("NodeGone", `Node ${name} does not exist.`);
  if (node && placement?.selected) {
    if (isBeingRemoved(cluster, name) && !satellite)
      return without(
        unmet("Removed", `Node ${name} was removed on request; \`zea node restore ${name}\` brings it back.`),
      );
    const rendered = render(state, cluster, matchingConfigurations(caches.configurations.list(), node), node);
    if (rendered) {
      const { apply, ...rest } = rendered;
      return { apply, result: { ...rest, selected: met(placement.message, placement.reason), wanted: true } };
    }
    why = unmet("DeletedByPatch", `A patch of ${owner} deletes the satellite of node ${name}.`);
  }
  if (!satellite || isLeaving(satellite)) return without(why);
  if (controllerUid(satellite) !== cluster.metadata.uid)
    return without(met(`${owner} did not write this satellite, and leaves it be.`, "NotOwned"));
  const { apply, ...rest } = (node && renderUnwanted(state, cluster, node, satellite)) ?? { problems: [] };
  return { apply, result: { ...rest, selected: why, wanted: false, unwanted: true } };
}

function outlivesItsCluster({ caches }: State, { metadata }: LinstorSatellite): boolean {
  const owner = metadata.ownerReferences?.find(({ kind }) => kind === "LinstorCluster");
  return owner !== undefined && caches.clusters.get(owner.name)?.metadata.uid !== owner.uid;
}

/**
 * A satellite whose node no longer qualifies still has to run, and to follow the controller's version. So it keeps the
 * configurations that it had, whatever the labels say now, and tolerates the taint that would evict its pod.
 */
function renderUnwanted(
  state: State,
  cluster: Cluster,
  node: Stored<Node>,
  satellite: Satellite,
): RenderedSatellite | undefined {
  const all = state.caches.configurations.list();
  const configurations = [...new Set([...appliedTo(satellite, all), ...matchingConfigurations(all, node)])];
  const { tolerations = [] } = cluster.spec ?? {};
  const evicting = untoleratedTaints(node, tolerations)
    .filter(({ key, effect }) => effect === "NoExecute" && !key.startsWith("node.kubernetes.io/"))
    .map(({ key, effect }) => ({ key, effect, operator: "Exists" }));
  const tolerant = { ...cluster, spec: { ...cluster.spec, tolerations: [...tolerations, ...evicting] } };
  return render(state, tolerant, configurations, node, satellite.metadata.uid);
}

/** Undefined if a patch deletes the satellite. With `uid`, one that has gone meanwhile is not made again. */
function render(
  state: State,
  cluster: Cluster,
  chosen: LinstorSatelliteConfiguration[],
  node: Stored<Node>,
  uid?: string,
): RenderedSatellite | undefined {
  const { caches, settings } = state;
  const existing = caches.satellites.get(node.metadata.name);
  const hold = (problems: RenderProblem[]): RenderedSatellite => {
    const errors = problems.filter(isError);
    return { problems, held: unmet(reasonFor(errors), describeProblems(errors)) };
  };
  // Leaving a broken configuration out would take its pools and patches away, so the satellite stays as it is.
  const broken = chosen.flatMap(problemsOf).filter(isError);
  if (broken.length > 0) return hold(broken);
  const configurations = chosen.map((one) => ({
    ...one,
    spec: { ...one.spec, nodeSelector: undefined, nodeAffinity: undefined },
  }));

  const { objects, blocked, problems } = renderSatelliteResource(cluster, configurations, node, settings.current);
  if (blocked.length > 0) return hold(problems);
  const [satellite] = objects;
  if (!satellite) return undefined;
  // Valid configurations can add up to an invalid satellite, such as one with a device in two pools.
  const clashes = validate(satellite).filter(isError);
  if (clashes.length > 0) {
    return hold(
      clashes.map((clash) => traceProblem({ ...clash, source: refOf(satellite) }, satellite, configurations)),
    );
  }
  // One that is being deleted is made anew once it is gone.
  if (existing && isLeaving(existing)) return { problems };
  const pinned = existing?.metadata.deletionTimestamp ? existing.metadata.uid : uid;
  if (pinned) satellite.metadata.uid = pinned;
  return { problems, apply: satellite };
}
