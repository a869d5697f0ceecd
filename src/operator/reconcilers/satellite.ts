import { isError } from "../../api/problem.ts";
import type { LinstorSatellite } from "../../api/satellite.ts";
import { allOf, met, unknown } from "../../decide/findings.ts";
import { backendOf } from "../../decide/pools.ts";
import { isStopping } from "../../decide/removal-progress.ts";
import type { Finding } from "../../kube/model/conditions.ts";
import { type KubeObject, refOf } from "../../kube/model/object.ts";
import type { Next } from "../../kube/queue.ts";
import type { Stored } from "../../kube/resources.ts";
import { traceProblem } from "../../render/configurations.ts";
import { directoryOf, type FileMount, mountsIn } from "../../render/file-mounts.ts";
import { isWorkload } from "../../render/loose.ts";
import type { RenderProblem } from "../../render/rendered.ts";
import { renderSatellite } from "../../render/satellite.ts";
import { withTemplateDigest } from "../../render/stamps.ts";
import { withCertificates } from "../certificates.ts";
import type { Context } from "../context.ts";
import { holdHostNetwork } from "../hosts/host-network.ts";
import { applyEach, deleteEach, INCOMPATIBLE, judgeProblems, problemsOf } from "../objects.ts";
import { type SatelliteReport, versionOf } from "../reports.ts";
import { followingController } from "../rollout/companions.ts";
import { awaitedSecrets, switchSatellite } from "../tls/switch-over.ts";
import { isLeaving } from "./removal.ts";

/** Writes the objects of one satellite. Nothing here restarts its pod. */
export async function reconcileSatellite(context: Context, name: string): Promise<Next> {
  const { caches, reports } = context;
  const satellite = caches.satellites.get(name);
  const report = satellite && !isLeaving(satellite) ? await writeObjects(context, satellite) : undefined;
  if (report) reports.satellites.set(name, report);
  else reports.satellites.delete(name);
  const reason = report?.applied.reason;
  return reason === "ApplyFailed" || reason === INCOMPATIBLE ? "retry" : "onChange";
}

async function writeObjects(
  context: Context,
  satellite: Stored<LinstorSatellite>,
): Promise<SatelliteReport | undefined> {
  const { caches, applier, settings, linstor } = context;
  const { name, uid } = satellite.metadata;
  const version = versionOf(satellite);
  const trace = (problems: RenderProblem[]): RenderProblem[] =>
    problems.map((problem) => traceProblem(problem, satellite, caches.configurations.list()));
  const running = caches.daemonSets.indexed(uid).map(refOf);
  const untouched = (applied: Finding, valid: boolean): SatelliteReport => ({
    version,
    applied,
    valid,
    problems: [],
    workloads: running,
  });

  if (isStopping(satellite))
    return untouched(met("nothing is written while the satellite stops for its removal"), true);
  const invalid = trace(problemsOf(satellite).filter(isError));
  if (invalid.length > 0) return untouched(judgeProblems(invalid, satellite, ""), false);
  const node = caches.nodes.get(name);
  if (!node) return untouched(unknown("NodeGone", `Node ${name} does not exist`), false);
  if (satellite.spec?.clusterRef.externalController && !settings.current.externalVersion) {
    if (linstor.reach.is === "unknown") return undefined;
    return untouched(
      unknown("Waiting", "waiting for the external controller, whose version the satellite has to run"),
      true,
    );
  }

  const awaited = awaitedSecrets(context, caches.cluster());
  // For a new satellite, this passes too soon to be worth a status. The cluster's says it.
  if (awaited) return running.length > 0 ? untouched(awaited, true) : undefined;

  const { kept, unconfigured } = keptMounts(context, satellite);
  const rendered = renderSatellite(satellite, node, settings.current, kept);
  switchSatellite(context, satellite, rendered);
  holdHostNetwork(context, satellite, node, rendered.objects);
  const wanted = rendered.objects.map(refOf);
  const surplus = rendered.blocked.length > 0 ? [] : applier.surplus(uid, wanted);
  const retired = surplus.find(isWorkload);
  // Two satellites must never run on one node, so a DaemonSet under a new name waits until the old pod is gone.
  const oldPodRuns = caches
    .satellitePods(satellite)
    .some(({ metadata }) => !wanted.some((ref) => ref.name === metadata.ownerReferences?.[0]?.name));
  const mustWait = (object: KubeObject): boolean =>
    isWorkload(object) && (retired !== undefined || oldPodRuns) && !applier.cached(refOf(object));
  const { objects, unfit } = followingController(context, satellite, rendered.objects);
  const failure = await applyEach(
    context,
    objects
      .filter((object) => !mustWait(object))
      .map((object) =>
        isWorkload(object) ? withTemplateDigest(withCertificates(context, object, rendered.objects)) : object,
      ),
  );
  const refusal = failure ?? (retired ? undefined : await deleteEach(context, surplus));

  const problems = trace(rendered.problems);
  const judged = judgeProblems(problems, satellite, "all objects are written");
  return {
    version,
    applied: allOf([judged, refusal ?? judged, unfit ?? judged], judged),
    valid: true,
    unconfiguredMounts: unconfigured,
    problems,
    workloads: rendered.blocked.some(isWorkload) ? running : wanted.filter(isWorkload),
    retired: failure || (!objects.some(isWorkload) && unfit) ? undefined : retired?.metadata.name,
  };
}

/** A directory stays mounted while LINSTOR has a pool in it, or may have: without it, the pool's volumes are gone. */
function keptMounts(
  { caches, linstor }: Context,
  { metadata, spec }: Stored<LinstorSatellite>,
): { kept: FileMount[]; unconfigured: boolean } {
  const configured = new Set(spec?.storagePools?.map(directoryOf));
  const pools = linstor.reach.is === "up" ? (linstor.node(metadata.name)?.pools ?? []) : undefined;
  const [daemonSet] = caches.daemonSets.indexed(metadata.uid);
  const kept = mountsIn(daemonSet?.spec?.template.spec).filter(
    ({ directory }) =>
      configured.has(directory) || (pools?.some((pool) => backendOf(pool.props) === directory) ?? true),
  );
  return { kept, unconfigured: kept.some(({ directory }) => !configured.has(directory)) };
}
