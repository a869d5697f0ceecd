/**
 * The start of a change of LINSTOR's version. Once the controller has the new one, the satellites report nothing until
 * they follow, so health has to be checked before the controller moves, and the satellites' templates wait for it.
 */

import { waveInTheWay } from "../../../decide/disruption/claims.ts";
import { healthObstacle, judgeUpgrade } from "../../../decide/disruption/upgrade.ts";
import { unmet } from "../../../decide/findings.ts";
import { downNodes } from "../../../decide/nodes/availability.ts";
import { isReady } from "../../../decide/pods.ts";
import { changesVersion } from "../../../decide/versions.ts";
import type { ConditionResult } from "../../../kube/model/conditions.ts";
import { type KubeObject, type ObjectRef, refOf } from "../../../kube/model/object.ts";
import { imageRelease } from "../../../kube/model/release.ts";
import { renderAll } from "../../../render/all.ts";
import { DRIVER, imageIn, incompatibleSatellites, releaseIn, unmetNeed } from "../../../render/compatibility.ts";
import { COMPONENT } from "../../../render/names.ts";
import { currentState } from "../../cluster-state.ts";
import type { Cluster, Context } from "../../manager/context.ts";
import { describeProblems, INCOMPATIBLE, isInvalid } from "../../manager/objects.ts";
import { drainResult } from "../drain/results.ts";
import { claim } from "./claims.ts";
import { readLayout, withoutIgnored } from "./health.ts";
import { rolloutResult } from "./results.ts";

/** Claimed for an upgrade that may start, until the Deployment is written. From then on that holds waves back. */
export const UPGRADE = "the upgrade of LINSTOR";
const CLAIM_MS = 60_000;

export function controllerImage(workload: KubeObject | undefined): string | undefined {
  return imageIn(workload, COMPONENT.controller);
}

/** A workload that may not be written yet, and why. */
export type Held = { object: KubeObject; finding: ConditionResult };

/** The controller's Deployment, if it may not be applied yet. `blocked` are the objects that stay as they are. */
export async function heldUpgrade(
  context: Context,
  cluster: Cluster,
  objects: KubeObject[],
  blocked: readonly ObjectRef[],
): Promise<Held | undefined> {
  const object = objects.find((one) => one.kind === "Deployment" && controllerImage(one));
  const running = object && controllerImage(context.applier.cached(refOf(object)));
  const wanted = controllerImage(object);
  if (!object || !wanted || !changesVersion(running, wanted)) return undefined;
  // Nothing may be left on a version that cannot work with the new controller.
  const release = imageRelease(wanted);
  const need = blocked.map((ref) => unmetNeed(releaseIn(context.applier.cached(ref), DRIVER), release)).find(Boolean);
  const driver = need && `the controller waits with LINSTOR ${release}, since the driver cannot be changed and ${need}`;
  const unfit = release && (driver ?? unfitSatellitesOf(context, cluster));
  if (unfit) return { object, finding: unmet(INCOMPATIBLE, unfit) };
  const why = await obstacle(context, cluster, wanted);
  if (!why) return undefined;
  return { object, finding: unmet("UpgradeWaiting", `the upgrade to ${wanted} has not started: ${why}`) };
}

/** By the settings that it was rendered with. */
const lastRendered = new WeakMap<object, { inputs: string; problem: string | undefined }>();

/** Rendering every node is slow, and a waiting upgrade asks again and again. */
function unfitSatellitesOf({ caches, settings }: Context, cluster: Cluster): string | undefined {
  const configurations = caches.configurations.list().filter((one) => !isInvalid(one));
  const nodes = caches.nodes.list();
  const inputs = JSON.stringify([
    [cluster, ...configurations].map(({ metadata, spec }) => [metadata.name, spec]),
    nodes.map(({ metadata, spec }) => [metadata.name, metadata.labels, spec?.taints]),
  ]);
  const last = lastRendered.get(settings.current);
  if (last?.inputs === inputs) return last.problem;
  const { objects } = renderAll({ clusters: [cluster], configurations, nodes }, settings.current);
  const problem = describeProblems(incompatibleSatellites(cluster, objects), cluster) || undefined;
  lastRendered.set(settings.current, { inputs, problem });
  return problem;
}

async function obstacle(context: Context, cluster: Cluster, wanted: string): Promise<string | undefined> {
  const { caches, linstor, settings } = context;
  const hasDeployment = caches.deployments.get(COMPONENT.controller) !== undefined;
  const verdict = judgeUpgrade({
    wanted,
    settings: cluster.spec?.rollout,
    lastVersion: cluster.status?.version,
    inherited: settings.current.images.inheritance?.held !== undefined && hasDeployment,
    controllerReady: caches.componentPods(COMPONENT.controller).some(isReady),
  });
  if (typeof verdict === "object") return verdict.wait;
  // Without LINSTOR, no wave ever ends.
  if (verdict === "start" || (verdict === "force" && linstor.reach.is !== "up")) return undefined;
  if (verdict === "force") return claim(context, UPGRADE, CLAIM_MS);

  const check = async (): Promise<string | undefined> => {
    const layout = await readLayout(context);
    const offline = [...downNodes("upgrade", currentState(context))].filter((name) => caches.satellites.get(name));
    const { draining } = drainResult(context);
    return healthObstacle(wanted, { layout: layout && withoutIgnored(layout, cluster), offline, draining });
  };
  // A wave is named first, since its satellites would otherwise be reported as if they had failed.
  const wave = waveInTheWay(rolloutResult(context).restarting ?? []);
  // The first check spares a waiting upgrade the write. The second sees whatever began before the claim.
  return wave ?? (await check()) ?? (await claim(context, UPGRADE, CLAIM_MS)) ?? (await check());
}
