import { isError } from "../../../api/problem.ts";
import type { SatelliteStatus } from "../../../api/satellite.ts";
import { met, unknown } from "../../../decide/findings.ts";
import { isStopping } from "../../../decide/nodes/availability.ts";
import { backendOf } from "../../../decide/pools/pools.ts";
import type { ConditionResult } from "../../../kube/model/conditions.ts";
import { type KubeObject, refOf } from "../../../kube/model/object.ts";
import type { Stored } from "../../../kube/resources.ts";
import { traceProblem } from "../../../render/configurations.ts";
import { directoryOf, type FileMount, mountsIn } from "../../../render/file-mounts.ts";
import { withTemplateDigest } from "../../../render/pod-template.ts";
import type { RenderProblem } from "../../../render/rendered.ts";
import { renderSatellite } from "../../../render/satellite.ts";
import { isWorkload } from "../../../render/unstructured.ts";
import type { Satellite, State } from "../../manager/context.ts";
import { judgeProblems, problemsOf } from "../../manager/objects.ts";
import type { StatusPart } from "../../manager/status.ts";
import { versionOf } from "../../manager/watch.ts";
import { withCertificates } from "../certificates/digests.ts";
import { awaitedSecrets, switchSatellite } from "../certificates/switch-over.ts";
import { followingController } from "../rollout/companions.ts";
import { holdHostNetwork } from "./host-network.ts";
import type { SatelliteResult } from "./results.ts";

type SatellitePlan = {
  apply: KubeObject[];
  /** Deleted only if every apply has succeeded. */
  prune: Stored<KubeObject>[];
  /** Why the satellite is not given the LINSTOR version that its spec asks for. */
  unfit?: ConditionResult | undefined;
  hostNetwork?: StatusPart<SatelliteStatus>;
  /** As it stands if every write succeeds, and without `unfit`. */
  result: SatelliteResult;
};

/** Undefined while it is not known whether an external LINSTOR controller answers, or a new satellite awaits its certificate. */
export function planSatellite(state: State, satellite: Satellite): SatellitePlan | undefined {
  const { caches, applier, settings, linstor } = state;
  const { name, uid } = satellite.metadata;
  const version = versionOf(satellite);
  const trace = (problems: RenderProblem[]): RenderProblem[] =>
    problems.map((problem) => traceProblem(problem, satellite, caches.configurations.list()));
  const running = caches.daemonSets.indexed(uid).map(refOf);
  const untouched = (applied: ConditionResult, valid: boolean): SatellitePlan => ({
    apply: [],
    prune: [],
    result: { version, applied, valid, problems: [], workloads: running },
  });

  if (isStopping(satellite))
    return untouched(met("nothing is written while the satellite stops for its removal"), true);
  const invalid = trace(problemsOf(satellite).filter(isError));
  if (invalid.length > 0) return untouched(judgeProblems(invalid, satellite, ""), false);
  const node = caches.nodes.get(name);
  if (!node) return untouched(unknown("NodeGone", `Node ${name} does not exist`), false);
  if (satellite.spec?.clusterRef.externalController && !settings.current.externalVersion) {
    if (linstor.reach.is === "unknown") return undefined;
    const why = "waiting for the external controller, whose version the satellite has to run";
    return untouched(unknown("Waiting", why), true);
  }

  const awaited = awaitedSecrets(state, caches.cluster());
  // For a new satellite, this passes too soon to be worth a status. The cluster's says it.
  if (awaited) return running.length > 0 ? untouched(awaited, true) : undefined;

  const { kept, unconfigured } = keptMounts(state, satellite);
  const rendered = renderSatellite(satellite, node, settings.current, kept);
  switchSatellite(state, satellite, rendered);
  const hostNetwork = holdHostNetwork(state, satellite, node, rendered.objects);
  const wanted = rendered.objects.map(refOf);
  const surplus = rendered.blocked.length > 0 ? [] : applier.surplus(uid, wanted);
  const retired = surplus.find(isWorkload);
  // Two satellites must never run on one node, so a DaemonSet under a new name waits until the old pod is gone.
  const oldPodRuns = caches
    .satellitePods(satellite)
    .some(({ metadata }) => !wanted.some((ref) => ref.name === metadata.ownerReferences?.[0]?.name));
  const mustWait = (object: KubeObject): boolean =>
    isWorkload(object) && (retired !== undefined || oldPodRuns) && !applier.cached(refOf(object));
  const { objects, unfit } = followingController(state, satellite, rendered.objects);
  const problems = trace(rendered.problems);
  return {
    apply: objects
      .filter((object) => !mustWait(object))
      .map((object) =>
        isWorkload(object) ? withTemplateDigest(withCertificates(state, object, rendered.objects)) : object,
      ),
    prune: retired ? [] : surplus,
    unfit,
    hostNetwork,
    result: {
      version,
      applied: judgeProblems(problems, satellite, "all objects are written"),
      valid: true,
      unconfiguredMounts: unconfigured,
      problems,
      workloads: rendered.blocked.some(isWorkload) ? running : wanted.filter(isWorkload),
      retired: !objects.some(isWorkload) && unfit ? undefined : retired?.metadata.name,
    },
  };
}

/** A directory stays mounted while LINSTOR has a pool in it, or may have: without it, the pool's volumes are gone. */
function keptMounts(
  { caches, linstor }: State,
  { metadata, spec }: Satellite,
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
