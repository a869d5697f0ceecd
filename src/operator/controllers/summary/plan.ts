import type { ClusterStatus } from "../../../api/cluster.ts";
import type { LinstorSatelliteConfiguration } from "../../../api/configuration.ts";
import { isError } from "../../../api/problem.ts";
import { allOf, met, readiness, unknown, unmet } from "../../../decide/findings.ts";
import { daemonSetGap, deploymentGap, describeUnready, isReady } from "../../../decide/pods.ts";
import { reportedCapacity } from "../../../decide/pools/capacity.ts";
import { type ConditionResult, currentCondition, isTrue } from "../../../kube/model/conditions.ts";
import { byName, compareText, type Named, type ObjectRef } from "../../../kube/model/object.ts";
import { matchingConfigurations } from "../../../render/configurations.ts";
import { ANNOTATION, COMPONENT, LABEL } from "../../../render/names.ts";
import type { RenderProblem } from "../../../render/rendered.ts";
import { unmatchedConfigurationPatches } from "../../../render/unmatched.ts";
import { groupBy } from "../../../runtime/model/group.ts";
import { counted, some } from "../../../runtime/model/words.ts";
import type { Cluster, Satellite, State } from "../../manager/context.ts";
import { ALL } from "../../manager/manager.ts";
import {
  type AppliedResult,
  describeProblems,
  isAbout,
  isInvalid,
  judgeProblems,
  problemsOf,
} from "../../manager/objects.ts";
import { clusterStatus } from "../../manager/status.ts";
import { versionOf } from "../../manager/watch.ts";
import { judgeTls } from "../certificates/switch-over.ts";
import { clusterResult } from "../cluster/results.ts";
import { placementResults } from "../placement/results.ts";
import { propertiesResult } from "../properties/results.ts";
import { rolloutResult } from "../rollout/results.ts";
import { satelliteResults } from "../satellite/results.ts";
import { topologyProblems } from "../topology/results.ts";
import { usageResult } from "../usage/results.ts";

type StatusPlan<Fields> = { findings: Record<string, ConditionResult | undefined>; fields: Fields };

/** Undefined while the status is to stay as it is. While `settling`, work is under way that could yet spoil `Ready`. */
export function planClusterStatus(
  state: State,
  cluster: Cluster,
  settling: boolean,
): StatusPlan<ClusterStatus> | undefined {
  const { caches, linstor } = state;
  const active = caches.cluster();
  if (cluster.metadata.uid !== active?.metadata.uid) {
    const why = `LinstorCluster ${active?.metadata.name} is older, and there can be only one; delete one of them`;
    const second = unmet("AnotherCluster", why);
    return active && !cluster.metadata.deletionTimestamp
      ? { findings: { Ready: second, Applied: second }, fields: {} }
      : undefined;
  }
  const [written, controller] = [clusterResult(state).current, propertiesResult(state).current];
  const { reach } = linstor;
  const version = versionOf(cluster);
  if (written?.version !== version || reach.is === "unknown") return;
  const unreachable = unknown("ControllerUnreachable", "waiting for the LINSTOR controller");
  const properties = reach.is === "down" ? unreachable : controller?.version === version && controller.configured;
  if (!properties) return;

  const satellites = caches.satellites
    .list()
    .filter(({ metadata }) => !metadata.deletionTimestamp)
    .sort(byName);
  const applied = judgeApplied(state, cluster, written);
  const available = reach.is === "up" ? met(`LINSTOR ${reach.version} answers`) : judgeUnreachable(state, reach.why);
  const plugins = [...topologyProblems(state)].sort(([a], [b]) => compareText(a, b)).map(([, finding]) => finding);
  const configured = allOf([properties, ...plugins], properties);
  const workloads = written.workloads.flatMap((ref) => judgeWorkload(state, ref) ?? []);
  // What only waits for something else is left out, so that the message names causes.
  const causes = reach.is === "up" ? [properties, ...judgeSatellites(state, satellites), ...workloads] : [];
  const extra = clusterStatus(state).merged(ALL);
  const parts = [...extra.unready, applied, available, ...causes];
  const ready = readiness(
    parts.every(({ status }) => status === "True") ? plugins : parts,
    `the controller, ${counted(satellites.length, "satellite")} with their pools, and the CSI driver are working`,
  );
  if (settling && ready.status === "True") return;

  // While objects are being written, a port that is about to be closed would be given a wrong reason.
  const tls = settling || written.problems.some(isError) ? {} : { TLS: judgeTls(state, cluster) };
  return {
    findings: {
      Ready: ready,
      Applied: applied,
      Available: available,
      Configured: configured,
      ...extra.findings,
      ...tls,
    },
    fields: { ...figures(state, cluster, satellites), ...extra.fields },
  };
}

function judgeApplied(state: State, cluster: Named, { applied }: AppliedResult): ConditionResult {
  const placements = [...placementResults(state)].sort(([a], [b]) => compareText(a, b)).map(([, result]) => result);
  const warnings = placements
    .flatMap(({ problems }) => problems)
    .filter((one) => !isError(one) && isAbout(one, cluster));
  const fine =
    warnings.length > 0 ? met(`${applied.message}\n${describeProblems(warnings, cluster)}`, "HasWarnings") : applied;
  return allOf([applied, ...placements.flatMap(({ held }) => held ?? [])], fine);
}

function judgeUnreachable({ caches }: State, why: string): ConditionResult {
  const pods = caches.componentPods(COMPONENT.controller).sort(byName);
  const [pod] = pods;
  if (pod && !pods.some(isReady))
    return unmet("PodNotReady", `the LINSTOR controller does not run: ${describeUnready(pod)}`);
  return unmet("ControllerUnreachable", `the LINSTOR controller does not answer: ${why}`);
}

function judgeWorkload({ caches }: State, { kind, name }: ObjectRef): ConditionResult | undefined {
  const deployment = kind === "Deployment" ? caches.deployments.get(name) : undefined;
  const daemonSet = kind === "DaemonSet" ? caches.daemonSets.get(name) : undefined;
  const gap = deployment ? deploymentGap(deployment) : daemonSet ? daemonSetGap(daemonSet) : "does not exist";
  if (!gap) return undefined;
  const component = (deployment ?? daemonSet)?.metadata.labels?.[LABEL.component] ?? name;
  const [late] = caches
    .componentPods(component)
    .filter((pod) => !isReady(pod))
    .sort(byName);
  return unmet("WorkloadNotReady", `${kind} ${name} ${gap}${late ? `; ${describeUnready(late)}` : ""}`);
}

function judgeSatellites(state: State, satellites: Satellite[]): ConditionResult[] {
  const { waitsFor } = rolloutResult(state);
  const unready = satellites.flatMap((satellite) => {
    const ready = currentCondition(satellite, "Ready");
    const restart = ready?.reason === "RestartPending" && waitsFor && `not restarted yet; ${waitsFor}`;
    return ready?.status === "True"
      ? []
      : { name: satellite.metadata.name, why: restart || (ready?.message ?? "being updated") };
  });
  const present = new Set(satellites.map(({ metadata }) => metadata.name));
  for (const [name, { wanted, held }] of placementResults(state))
    if (wanted && !held && !present.has(name)) unready.push({ name, why: "being created" });
  const findings = [...groupBy(unready, ({ why }) => why)].map(([why, all]) =>
    unmet("SatelliteNotReady", `satellite ${some(all.map(({ name }) => name).sort())}: ${why}`),
  );
  const placements = [...placementResults(state).values()];
  // A cluster that only uses an external controller's storage has its satellites patched away.
  const isMeant = placements.some(({ wanted, selected }) => wanted || selected.reason === "DeletedByPatch");
  if (satellites.length > 0 || isMeant) return findings;
  const [example] = placements.map(({ selected }) => selected.message).sort();
  return [unmet("NoSatellites", `no node has a satellite. ${example ?? "The cluster has no Node."}`)];
}

export function figures(state: State, cluster: Cluster, satellites: Satellite[]): ClusterStatus {
  const { caches, linstor } = state;
  // A LINSTOR given by flag can answer before the first Deployment is written, which would then pass for an upgrade.
  const isOurs = cluster.spec?.externalController ?? caches.deployments.get(COMPONENT.controller);
  const [controller, usage] = [propertiesResult(state).current, usageResult(state).current];
  const { reach } = linstor;
  const running = satellites.filter((satellite) => isTrue(satellite, "Available")).length;
  return {
    runningSatellites: running,
    scheduledSatellites: satellites.length,
    satellites: `${running}/${satellites.length}`,
    ...(reach.is === "up" && isOurs && { version: reach.version }),
    ...(reach.is === "up" && reportedCapacity(linstor.pools(), cluster.status)),
    ...(controller?.linstorID && { linstorID: controller.linstorID }),
    ...(usage && { numberOfVolumes: usage.volumes, numberOfSnapshots: usage.snapshots }),
  };
}

const idlePatches = new WeakMap<LinstorSatelliteConfiguration, RenderProblem[]>();

/** The status of every LinstorSatelliteConfiguration. It holds only when the satellites have been written. */
export function planConfigurationStatuses(state: State): (StatusPlan<object> & { configuration: Named })[] {
  const { caches, settings } = state;
  const satellites = caches.satellites.list().sort(byName);
  const traced = satellites.flatMap(({ metadata }) => satelliteResults(state).get(metadata.name)?.problems ?? []);
  const held = [...placementResults(state)].filter(([, result]) => result.held).sort(([a], [b]) => compareText(a, b));

  return caches.configurations.list().map((configuration) => {
    const { name } = configuration.metadata;
    const appliedTo = satellites
      .filter(({ metadata }) => metadata.annotations?.[ANNOTATION.appliedConfigurations]?.split(",").includes(name))
      .map(({ metadata }) => metadata.name);

    const own = problemsOf(configuration);
    if (!own.some(isError) && !idlePatches.has(configuration))
      idlePatches.set(configuration, unmatchedConfigurationPatches(configuration, settings.current));
    const problems = [
      ...own,
      ...traced.filter((one) => isAbout(one, configuration)),
      ...(idlePatches.get(configuration) ?? []),
    ];
    const judged = judgeProblems(problems, configuration, `applied to ${counted(appliedTo.length, "satellite")}`);

    const blockers = held.flatMap(([node, result]) => {
      const matches = matchingConfigurations([configuration], caches.nodes.get(node) ?? {}).length > 0;
      return matches && result.held && judged.status === "True" ? [result.held] : [];
    });
    const cluster = caches.cluster();
    if (!cluster) blockers.push(unknown("NoCluster", "there is no LinstorCluster"));
    else if (isInvalid(cluster))
      blockers.push(unknown("Waiting", `LinstorCluster ${cluster.metadata.name} is invalid`));

    const fields = { matched: appliedTo.length, appliedTo: appliedTo.length > 0 ? appliedTo : undefined };
    return { configuration, findings: { Applied: allOf([judged, ...blockers], judged) }, fields };
  });
}
