/**
 * The start of a change of LINSTOR's version. Once the controller has the new one, the satellites report nothing until
 * they follow, so health has to be checked before the controller moves, and the satellites' templates wait for it.
 */
import type { LinstorCluster } from "../../api/cluster.ts";
import { isError } from "../../api/problem.ts";
import { unmet } from "../../decide/findings.ts";
import { isReady } from "../../decide/pods.ts";
import { degradation } from "../../decide/safety.ts";
import { changesVersion } from "../../decide/versions.ts";
import type { Finding } from "../../kube/model/conditions.ts";
import { type KubeObject, type ObjectRef, refOf } from "../../kube/model/object.ts";
import { imageRelease, isOlder, releaseOf } from "../../kube/model/release.ts";
import { renderAll } from "../../render/all.ts";
import { DRIVER, imageIn, releaseIn, unfitSatellites, unmetNeed } from "../../render/compatibility.ts";
import { COMPONENT } from "../../render/names.ts";
import { some } from "../../runtime/model/words.ts";
import { claim } from "../claims.ts";
import type { Context } from "../context.ts";
import { describeProblems, INCOMPATIBLE, problemsOf } from "../objects.ts";
import { readLayout, withoutIgnored } from "./health.ts";

/** Claimed for an upgrade that may start, until the Deployment is written. From then on that holds waves back. */
export const UPGRADE = "the upgrade of LINSTOR";
const CLAIM_MS = 60_000;

export function controllerImage(workload: KubeObject | undefined): string | undefined {
  return imageIn(workload, COMPONENT.controller);
}

/** A workload that may not be written yet, and why. */
export type Held = { object: KubeObject; finding: Finding };

/** The controller's Deployment, if it may not be applied yet. `blocked` are the objects that stay as they are. */
export async function heldUpgrade(
  context: Context,
  cluster: LinstorCluster,
  objects: KubeObject[],
  blocked: readonly ObjectRef[],
): Promise<Held | undefined> {
  const object = objects.find((one) => one.kind === "Deployment" && controllerImage(one));
  const running = object && controllerImage(context.applier.cached(refOf(object)));
  const wanted = controllerImage(object);
  if (!object || !changesVersion(running, wanted)) return undefined;
  const unfit = unfitCompanions(context, cluster, imageRelease(wanted), blocked);
  if (unfit) return { object, finding: unmet(INCOMPATIBLE, unfit) };
  const why = running && (downgrade(cluster, wanted) ?? (await obstacle(context, cluster)));
  if (!why) return undefined;
  return { object, finding: unmet("UpgradeWaiting", `the upgrade to ${wanted} has not started: ${why}`) };
}

/** What would be left on a version that cannot work with a controller of `release`. */
function unfitCompanions(
  { caches, applier, settings }: Context,
  cluster: LinstorCluster,
  release: string | undefined,
  blocked: readonly ObjectRef[],
): string | undefined {
  if (!release) return undefined;
  const need = blocked.map((ref) => unmetNeed(releaseIn(applier.cached(ref), DRIVER), release)).find(Boolean);
  if (need) return `the controller waits with LINSTOR ${release}, since the driver cannot be changed and ${need}`;
  const configurations = caches.configurations.list().filter((one) => !problemsOf(one).some(isError));
  const { objects } = renderAll({ clusters: [cluster], configurations, nodes: caches.nodes.list() }, settings.current);
  return describeProblems(unfitSatellites(cluster, objects), cluster) || undefined;
}

/** Judged against the version that last answered, so that an upgrade which never came up can be taken back. */
function downgrade({ spec, status }: LinstorCluster, image: string | undefined): string | undefined {
  const [wanted, last] = [imageRelease(image), releaseOf(status?.version)];
  if (!wanted || !last || !isOlder(wanted, last) || spec?.rollout?.allowDowngrade) return undefined;
  return `LINSTOR ${last} has run on this database, which an older one may be unable to open; set spec.imageSource.tag to v${last}, or spec.rollout.allowDowngrade`;
}

async function obstacle(context: Context, cluster: LinstorCluster): Promise<string | undefined> {
  const { caches, linstor } = context;
  // A controller that does not run, or that no satellite can talk to, may need this very change.
  if (!caches.componentPods(COMPONENT.controller).some(isReady)) return undefined;
  const states =
    linstor.reach.is === "up"
      ? caches.satellites.list().flatMap(({ metadata }) => linstor.node(metadata.name)?.node.connection_status ?? [])
      : [];
  if (states.includes("VERSION_MISMATCH") && !states.includes("ONLINE")) return undefined;

  if (cluster.spec?.rollout?.paused) return "spec.rollout.paused is set";
  const layout = await readLayout(context);
  if (!layout) return "waiting for LINSTOR to say how the volumes are";
  const volumes = new Set([...withoutIgnored(layout, cluster).values()].flat());
  const faults = [...volumes].flatMap((volume) => degradation(volume) ?? []).sort();
  if (faults.length === 0) return claim(context, UPGRADE, CLAIM_MS);
  return `${some(faults, ", ", 3)}; it starts once they are healthy, or are listed in spec.rollout.ignoreVolumes`;
}
