import type { SatelliteStatus } from "../../../api/satellite.ts";
import { allOf, met, readiness, unknown, unmet } from "../../../decide/findings.ts";
import { isOnline } from "../../../decide/nodes/availability.ts";
import { judgePools, reportedCapacity } from "../../../decide/pools/capacity.ts";
import { type ConditionResult, conditionOf, isTrue } from "../../../kube/model/conditions.ts";
import type { Next } from "../../../kube/queue.ts";
import type { ReasonCode } from "../../../reasons/catalogue.ts";
import type { Context, Satellite } from "../../manager/context.ts";
import { satelliteStatus, writeStatus } from "../../manager/status.ts";
import { versionOf } from "../../manager/watch.ts";
import { placementResults } from "../placement/results.ts";
import { isLeaving } from "../removal/retain.ts";
import { moduleStatus } from "../rollout/module.ts";
import { satellitePod } from "../satellite/pod.ts";
import { satelliteResults } from "../satellite/results.ts";
import { usageResult } from "../usage/results.ts";
import { reconcileDisks, setAsideBeforeConnecting } from "./disks/reconcile.ts";
import type { Subject } from "./plan.ts";
import { judgePod, type LastPass, type Registration, register } from "./register.ts";
import { connectedPods } from "./results.ts";

const FIRST_STATUS_MS = 2_000;
const GOOD_NEWS_MS = 500;

/** Does one satellite's work in LINSTOR, then writes all that is known of it to its status. */
export function satelliteStatusReconciler(
  context: Context,
  isSpreading: () => boolean,
): (name: string) => Promise<Next> {
  const { caches, linstor } = context;
  const lastPasses = new Map<string, LastPass & { firstSeenAt: number }>();

  return async (name) => {
    const satellite = caches.satellites.get(name);
    if (!satellite || isLeaving(satellite)) {
      lastPasses.delete(name);
      if (!satellite) satelliteStatus(context).forget(name);
      connectedPods(context).delete(name);
      return "onChange";
    }
    const result = satelliteResults(context).get(name);
    const placement = placementResults(context).get(name);
    if (result?.version !== versionOf(satellite) || !placement || linstor.reach.is === "unknown") return "onChange";

    const { pod, revision } = satellitePod(context, satellite, result) ?? {};
    const podIsCurrent = revision === "current" && result.applied.status === "True";
    const subject = { satellite, pod, podIsCurrent, valid: result.valid };
    const last = lastPasses.get(name) ?? { firstSeenAt: context.clock.now() };
    lastPasses.set(name, last);
    const registration = await registerIfPossible(context, subject, last);
    if (!registration) return "onChange";
    const { available, configured, retry } = registration;
    last.retrying = retry;
    if (pod && available.status === "True") connectedPods(context).set(name, pod.metadata.uid);
    else connectedPods(context).delete(name);

    const isUp = pod && subject.valid && available.status === "True" && linstor.reach.is === "up";
    const disks = isUp ? await reconcileDisks(context, { ...subject, pod }) : undefined;
    const pools = poolsHealthy(context, satellite, registration);

    // A new satellite's pod is often ready in a moment, and then the status that says it is not is a wasted write.
    const patienceMs = last.firstSeenAt + FIRST_STATUS_MS - context.clock.now();
    const isFine = !placement.held && result.applied.status === "True";
    if (!satellite.status && isFine && available.reason === "PodNotReady" && patienceMs > 0)
      return { afterMs: patienceMs };

    const applied = allOf([placement.held ?? met(""), result.applied], result.applied);
    const restart =
      pod && revision !== "current"
        ? [unmet("RestartPending", "the pod waits for its turn to restart with the new settings")]
        : [];
    // If the satellite is not available, that is the cause, and the wait for its pools is left out.
    const steps = [
      applied,
      available,
      ...(configured.status === "Unknown" && available.status !== "True" ? [] : [configured]),
    ];
    const extra = satelliteStatus(context).merged(name);
    const findings: Record<string, ConditionResult | undefined> = {
      ...extra.findings,
      Ready: readiness(
        [...extra.unready, ...steps, ...restart],
        "the satellite is connected, and its pools are set up",
      ),
      Applied: applied,
      Available: available,
      Configured: configured,
      PoolsHealthy: allOf([pools, ...(disks?.problems ?? [])], pools),
      Selected: placement.selected,
    };
    // While a change is still being written to other satellites, a status that only says Ready again can wait.
    const wasReady = isTrue(satellite, "Ready");
    if (wasReady && findings.Ready?.status === "True" && isSpreading()) return { afterMs: GOOD_NEWS_MS };
    await writeStatus(context, caches.satellites, satellite, findings, {
      ...observed(context, satellite),
      ...moduleStatus(context, satellite),
      ...disks?.fields,
      ...extra.fields,
    });
    if (disks?.afterMs && (!retry || disks.fields.refills)) return { afterMs: disks.afterMs };
    return retry ? "retry" : "onChange";
  };
}

/** Undefined while it is not known whether LINSTOR answers. */
async function registerIfPossible(
  context: Context,
  subject: Subject,
  last: LastPass,
): Promise<Registration | undefined> {
  const { caches, linstor } = context;
  const blocked = (reason: ReasonCode, message: string): Registration => {
    const why = unknown(reason, message);
    return { available: judgePod(subject) ?? why, configured: why, retry: false };
  };
  const clusterName = subject.satellite.spec?.clusterRef.name;
  if (clusterName !== caches.cluster()?.metadata.name)
    return blocked("NoCluster", `the operator runs no LinstorCluster named ${clusterName}; correct spec.clusterRef`);
  try {
    if (linstor.reach.is === "up") await setAsideBeforeConnecting(context, subject);
    if (linstor.reach.is === "up") return await register(context, subject, last);
  } catch (error) {
    if (linstor.reach.is === "up") throw error;
  }
  if (linstor.reach.is === "unknown") return undefined;
  return blocked("ControllerUnreachable", `the LINSTOR controller does not answer; see LinstorCluster ${clusterName}`);
}

/** No part of `Ready`: a full pool must not hold up a rollout, which may be what brings it another disk. */
function poolsHealthy({ linstor }: Context, satellite: Satellite, found: Registration): ConditionResult {
  const { name } = satellite.metadata;
  const state = linstor.reach.is === "up" && found.available.status === "True" ? linstor.node(name) : undefined;
  if (!state || !isOnline(state.node)) return unknown("Waiting", "the satellite is not connected");
  const finding = judgePools(
    state.pools,
    linstor.gauge.silent.has(name),
    conditionOf(satellite, "PoolsHealthy")?.message,
  );
  const isGone = found.configured.reason === "BackendMissing" && linstor.gauge.failedDisks.has(name);
  return isGone ? unmet("PoolFailed", found.configured.message) : finding;
}

/** Fields that cannot be seen at present keep their last value. */
function observed(context: Context, { metadata, status }: Satellite): SatelliteStatus {
  const { linstor } = context;
  const usage = usageResult(context).current;
  const state = linstor.reach.is === "up" ? linstor.node(metadata.name) : undefined;
  const held = usage?.nodes.get(metadata.name);
  return {
    ...(usage && {
      numberOfVolumes: held?.volumes.length ?? 0,
      numberOfSnapshots: held?.snapshots.length ?? 0,
    }),
    ...(state &&
      isOnline(state.node) && {
        ...reportedCapacity(state.pools, status),
        storageProviders: state.node.storage_providers.toSorted(),
        deviceLayers: state.node.resource_layers.toSorted(),
      }),
  };
}
