import type { LinstorCluster } from "../../../api/cluster.ts";
import type { LinstorSatelliteConfiguration } from "../../../api/configuration.ts";
import { isError } from "../../../api/problem.ts";
import type { LinstorSatellite } from "../../../api/satellite.ts";
import { validate } from "../../../api/validate.ts";
import { met, unmet } from "../../../decide/findings.ts";
import { isBarred, requestFor } from "../../../decide/removal/intent.ts";
import { controllerUid } from "../../../kube/applier.ts";
import { refOf } from "../../../kube/model/object.ts";
import { untoleratedTaints } from "../../../kube/model/scheduling.ts";
import type { Node } from "../../../kube/model/types.generated.ts";
import type { Next } from "../../../kube/queue.ts";
import type { Stored } from "../../../kube/resources.ts";
import { appliedTo, matchingConfigurations, traceProblem } from "../../../render/configurations.ts";
import { placeSatellite } from "../../../render/placement.ts";
import type { RenderProblem } from "../../../render/rendered.ts";
import { renderSatelliteResource } from "../../../render/satellite-resource.ts";
import type { Context } from "../../manager/context.ts";
import { applyEach, describeProblems, problemsOf, reasonFor } from "../../manager/objects.ts";
import type { PlacementReport } from "../../reports.ts";
import { isLeaving, removeSatellite } from "../removal/retain.ts";

type Written = Pick<PlacementReport, "problems" | "held">;

/** Gives one node its LinstorSatellite, or takes it away. */
export async function reconcilePlacement(context: Context, name: string): Promise<Next> {
  const { caches, reports } = context;
  const cluster = caches.cluster();
  const node = caches.nodes.get(name);
  const satellite = caches.satellites.get(name);
  const report = (selected: PlacementReport["selected"]): void =>
    void reports.placements.set(name, { selected, wanted: false, problems: [] });

  if (!node && !satellite) reports.placements.delete(name);
  else if (!cluster) report(unmet("NoCluster", "there is no LinstorCluster"));
  else if (problemsOf(cluster).some(isError)) {
    report(unmet("Waiting", `nothing is changed while LinstorCluster ${cluster.metadata.name} is invalid`));
  } else if (satellite && outlivesItsCluster(context, satellite)) {
    // Adopted, it might yet be deleted for its old owner, and that would look like a person's deletion.
    report(unmet("Waiting", "the satellite of an earlier LinstorCluster is being deleted"));
    if (!satellite.metadata.deletionTimestamp) await context.applier.delete(satellite);
  } else return decide(context, cluster, name, node, satellite);
  return "onChange";
}

function outlivesItsCluster({ caches }: Context, { metadata }: LinstorSatellite): boolean {
  const owner = metadata.ownerReferences?.find(({ kind }) => kind === "LinstorCluster");
  return owner !== undefined && caches.clusters.get(owner.name)?.metadata.uid !== owner.uid;
}

async function decide(
  context: Context,
  cluster: Stored<LinstorCluster>,
  name: string,
  node: Stored<Node> | undefined,
  satellite: Stored<LinstorSatellite> | undefined,
): Promise<Next> {
  const { caches, reports } = context;
  const settle = (report: PlacementReport): Next => {
    reports.placements.set(name, report);
    return report.held?.reason === "ApplyFailed" ? "retry" : "onChange";
  };
  const placement = node && placeSatellite(cluster, node, satellite !== undefined);
  const request = requestFor(cluster, name);
  let why = unmet(placement?.reason ?? "NodeGone", placement?.message ?? `Node ${name} does not exist.`);
  if (node && placement?.selected) {
    if (isBarred(cluster, name) && !satellite) {
      const message = `Node ${name} was removed on request; \`zea node restore ${name}\` brings it back.`;
      return settle({ selected: unmet("Removed", message), wanted: false, problems: [] });
    }
    const written = await write(context, cluster, matchingConfigurations(caches.configurations.list(), node), node);
    if (written) return settle({ ...written, selected: met(placement.message, placement.reason), wanted: true });
    why = unmet(
      "DeletedByPatch",
      `A patch of LinstorCluster ${cluster.metadata.name} deletes the satellite of node ${name}.`,
    );
  }
  const report: PlacementReport = { selected: why, wanted: false, problems: [] };
  if (!satellite || isLeaving(satellite)) return settle(report);
  if (controllerUid(satellite) !== cluster.metadata.uid) {
    const message = `LinstorCluster ${cluster.metadata.name} did not write this satellite, and leaves it be.`;
    return settle({ ...report, selected: met(message, "NotOwned") });
  }

  const lingering = {
    ...report,
    ...(node && (await writeLingering(context, cluster, node, satellite))),
    unwanted: true,
  };
  const current = caches.satellites.get(name) ?? satellite;
  const retained = (current.spec?.deletionPolicy ?? "Retain") === "Retain" && !current.metadata.deletionTimestamp;
  // All else is a removal's business, as is the undoing of one.
  if (!retained || request || lingering.held || current.status?.removal) return settle(lingering);
  const { kept, next } = await removeSatellite(context, current, node !== undefined);
  settle(kept ? { ...lingering, selected: unmet(kept.reason, `${why.message}\n${kept.message}`) } : lingering);
  return next;
}

/**
 * A satellite that outstays its node's welcome still has to run, and to follow the controller's version. So it keeps the
 * configurations that it had, whatever the labels say now, and tolerates the taint that would evict its pod.
 */
async function writeLingering(
  context: Context,
  cluster: Stored<LinstorCluster>,
  node: Stored<Node>,
  satellite: Stored<LinstorSatellite>,
): Promise<Written | undefined> {
  const all = context.caches.configurations.list();
  const configurations = [...new Set([...appliedTo(satellite, all), ...matchingConfigurations(all, node)])];
  const { tolerations = [] } = cluster.spec ?? {};
  const evicting = untoleratedTaints(node, tolerations)
    .filter(({ key, effect }) => effect === "NoExecute" && !key.startsWith("node.kubernetes.io/"))
    .map(({ key, effect }) => ({ key, effect, operator: "Exists" }));
  const tolerant = { ...cluster, spec: { ...cluster.spec, tolerations: [...tolerations, ...evicting] } };
  return write(context, tolerant, configurations, node, satellite.metadata.uid);
}

/** Undefined if a patch deletes the satellite. With `uid`, one that has gone meanwhile is not made again. */
async function write(
  context: Context,
  cluster: Stored<LinstorCluster>,
  chosen: LinstorSatelliteConfiguration[],
  node: Stored<Node>,
  uid?: string,
): Promise<Written | undefined> {
  const { caches, settings } = context;
  const existing = caches.satellites.get(node.metadata.name);
  const hold = (problems: RenderProblem[]): Written => {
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
  return { problems, held: await applyEach(context, [satellite]) };
}
