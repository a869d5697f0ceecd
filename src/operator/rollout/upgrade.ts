/**
 * The start of a change of LINSTOR's version. Once the controller has the new one, the satellites report nothing until
 * they follow, so health has to be checked before the controller moves, and the satellites' templates wait for it.
 */
import type { LinstorCluster } from "../../api/cluster.ts";
import { isReady } from "../../decide/pods.ts";
import { degradation } from "../../decide/safety.ts";
import { changesVersion, imageOf } from "../../decide/versions.ts";
import { type KubeObject, refOf } from "../../kube/model/object.ts";
import { imageRelease, isOlder, releaseOf } from "../../kube/model/release.ts";
import { COMPONENT } from "../../render/names.ts";
import { type Workload, withSatelliteImage } from "../../render/stamps.ts";
import { some } from "../../runtime/model/words.ts";
import type { Context } from "../context.ts";
import { readLayout, withoutIgnored } from "./health.ts";

/** The turn that `heldUpgrade` takes for an upgrade that may start. It ends once the Deployment is written. */
export const UPGRADE = "the upgrade of LINSTOR";

export function controllerImage(workload: Workload | undefined): string | undefined {
  return imageOf(workload?.spec?.template?.spec, COMPONENT.controller);
}

/** The controller's Deployment and why it may not be applied yet, if that is so. */
export async function heldUpgrade(
  context: Context,
  cluster: LinstorCluster,
  objects: KubeObject[],
): Promise<{ object: KubeObject; why: string } | undefined> {
  const object = objects.find((one) => one.kind === "Deployment" && controllerImage(one as Workload));
  const running = object && controllerImage(context.applier.cached(refOf(object)) as Workload | undefined);
  const wanted = controllerImage(object as Workload | undefined);
  if (!object || !running || !changesVersion(running, wanted)) return undefined;
  const why = downgrade(cluster, wanted) ?? (await obstacle(context, cluster));
  return why ? { object, why: `the upgrade to ${wanted} has not started: ${why}` } : undefined;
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
  if (faults.length === 0) return context.reports.turns.take(cluster, UPGRADE);
  return `${some(faults, ", ", 3)}; it starts once they are healthy, or are listed in spec.rollout.ignoreVolumes`;
}

/** Keeps a satellite's template on the controller's version, so that a pod made meanwhile can still connect. */
export function followingController({ caches, applier }: Context, daemonSet: Workload): Workload {
  const release = imageRelease(controllerImage(caches.deployments.get(COMPONENT.controller) as Workload | undefined));
  const satelliteImage = (workload: Workload | undefined): string | undefined =>
    imageOf(workload?.spec?.template?.spec, COMPONENT.satellite);
  const present = satelliteImage(applier.cached(refOf(daemonSet)) as Workload | undefined);
  const wanted = imageRelease(satelliteImage(daemonSet));
  const leaves =
    release !== undefined && wanted !== undefined && wanted !== release && imageRelease(present) === release;
  return leaves && present ? withSatelliteImage(daemonSet, present) : daemonSet;
}
