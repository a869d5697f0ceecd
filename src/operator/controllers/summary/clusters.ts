import type { ClusterStatus, LinstorCluster } from "../../../api/cluster.ts";
import { isError } from "../../../api/problem.ts";
import type { LinstorSatellite } from "../../../api/satellite.ts";
import { allOf, met, readiness, unknown, unmet } from "../../../decide/findings.ts";
import { daemonSetGap, deploymentGap, describeUnready, isReady } from "../../../decide/pods.ts";
import { reportedCapacity } from "../../../decide/pools/capacity.ts";
import { type ConditionResult, currentCondition, isTrue } from "../../../kube/model/conditions.ts";
import { byName, compareText, type Named, type ObjectRef } from "../../../kube/model/object.ts";
import type { Stored } from "../../../kube/resources.ts";
import { COMPONENT, LABEL } from "../../../render/names.ts";
import { counted, some } from "../../../runtime/model/words.ts";
import type { Context } from "../../manager/context.ts";
import { ALL } from "../../manager/manager.ts";
import { type AppliedResult, describeProblems, isAbout } from "../../manager/objects.ts";
import { clusterStatus, writeStatus } from "../../manager/status.ts";
import { versionOf } from "../../manager/watch.ts";
import { judgeTls } from "../certificates/switch-over.ts";
import { clusterResult } from "../cluster/results.ts";
import { placementResults } from "../placement/results.ts";
import { propertiesResult } from "../properties/results.ts";
import { rolloutResult } from "../rollout/results.ts";
import { topologyProblems } from "../topology/results.ts";
import { usageResult } from "../usage/results.ts";

/** Writes the status of every LinstorCluster. While `settling`, work is under way that could yet spoil `Ready`. */
export async function summariseClusters(context: Context, settling: boolean): Promise<void> {
  const { caches, metrics } = context;
  const active = caches.cluster();
  if (!active) metrics.ready.set(0);
  metrics.showRollout(active?.status?.rollout?.phase);
  for (const cluster of caches.clusters.list()) {
    if (cluster.metadata.uid === active?.metadata.uid) await summarise(context, cluster, settling);
    else if (active && !cluster.metadata.deletionTimestamp) {
      const second = unmet(
        "AnotherCluster",
        `LinstorCluster ${active.metadata.name} is older, and there can be only one; delete one of them`,
      );
      await writeStatus(context, caches.clusters, cluster, { Ready: second, Applied: second });
    }
  }
}

async function summarise(context: Context, cluster: Stored<LinstorCluster>, settling: boolean): Promise<void> {
  const { caches, linstor, metrics } = context;
  const [written, controller] = [clusterResult(context).current, propertiesResult(context).current];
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
  const applied = judgeApplied(context, cluster, written);
  const available = reach.is === "up" ? met(`LINSTOR ${reach.version} answers`) : judgeUnreachable(context, reach.why);
  const plugins = [...topologyProblems(context)].sort(([a], [b]) => compareText(a, b)).map(([, finding]) => finding);
  const configured = allOf([properties, ...plugins], properties);
  const workloads = written.workloads.flatMap((ref) => judgeWorkload(context, ref) ?? []);
  // What only waits for something else is left out, so that the message names causes.
  const causes = reach.is === "up" ? [properties, ...judgeSatellites(context, satellites), ...workloads] : [];
  const extra = clusterStatus(context).merged(ALL);
  const parts = [...extra.unready, applied, available, ...causes];
  const ready = readiness(
    parts.every(({ status }) => status === "True") ? plugins : parts,
    `the controller, ${counted(satellites.length, "satellite")} with their pools, and the CSI driver are working`,
  );
  if (settling && ready.status === "True") return;

  metrics.showRollout((extra.fields.rollout ?? cluster.status?.rollout)?.phase);
  metrics.ready.set(ready.status === "True" ? 1 : 0);
  // While objects are being written, a port that is about to be closed would be given a wrong reason.
  const tls = settling || written.problems.some(isError) ? {} : { TLS: judgeTls(context, cluster) };
  const findings = {
    Ready: ready,
    Applied: applied,
    Available: available,
    Configured: configured,
    ...extra.findings,
    ...tls,
  };
  await writeStatus(context, caches.clusters, cluster, findings, {
    ...figures(context, cluster, satellites),
    ...extra.fields,
  });
}

function judgeApplied(context: Context, cluster: Named, { applied }: AppliedResult): ConditionResult {
  const placements = [...placementResults(context)].sort(([a], [b]) => compareText(a, b)).map(([, result]) => result);
  const warnings = placements
    .flatMap(({ problems }) => problems)
    .filter((one) => !isError(one) && isAbout(one, cluster));
  const fine =
    warnings.length > 0 ? met(`${applied.message}\n${describeProblems(warnings, cluster)}`, "HasWarnings") : applied;
  return allOf([applied, ...placements.flatMap(({ held }) => held ?? [])], fine);
}

function judgeUnreachable({ caches }: Context, why: string): ConditionResult {
  const pods = caches.componentPods(COMPONENT.controller).sort(byName);
  const [pod] = pods;
  if (pod && !pods.some(isReady))
    return unmet("PodNotReady", `the LINSTOR controller does not run: ${describeUnready(pod)}`);
  return unmet("ControllerUnreachable", `the LINSTOR controller does not answer: ${why}`);
}

function judgeWorkload({ caches }: Context, { kind, name }: ObjectRef): ConditionResult | undefined {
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

function judgeSatellites(context: Context, satellites: Stored<LinstorSatellite>[]): ConditionResult[] {
  const { waitsFor } = rolloutResult(context);
  const byMessage = new Map<string, string[]>();
  const add = (name: string, message: string): void =>
    void byMessage.set(message, [...(byMessage.get(message) ?? []), name]);
  for (const satellite of satellites) {
    const ready = currentCondition(satellite, "Ready");
    const restart = ready?.reason === "RestartPending" && waitsFor && `not restarted yet; ${waitsFor}`;
    if (ready?.status !== "True") add(satellite.metadata.name, restart || (ready?.message ?? "being updated"));
  }
  const present = new Set(satellites.map(({ metadata }) => metadata.name));
  for (const [name, { wanted, held }] of placementResults(context))
    if (wanted && !held && !present.has(name)) add(name, "being created");

  const findings = [...byMessage].map(([message, names]) =>
    unmet("SatelliteNotReady", `satellite ${some(names.sort())}: ${message}`),
  );
  const placements = [...placementResults(context).values()];
  // A cluster that only uses an external controller's storage has its satellites patched away.
  if (
    satellites.length > 0 ||
    placements.some(({ wanted, selected }) => wanted || selected.reason === "DeletedByPatch")
  )
    return findings;
  const [example] = placements.map(({ selected }) => selected.message).sort();
  return [unmet("NoSatellites", `no node has a satellite. ${example ?? "The cluster has no Node."}`)];
}

export function figures(
  context: Context,
  cluster: LinstorCluster,
  satellites: Stored<LinstorSatellite>[],
): ClusterStatus {
  const { caches, linstor } = context;
  // A LINSTOR given by flag can answer before the first Deployment is written, which would then pass for an upgrade.
  const isOurs = cluster.spec?.externalController ?? caches.deployments.get(COMPONENT.controller);
  const [controller, usage] = [propertiesResult(context).current, usageResult(context).current];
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
