/** Keeps the CSI driver and the satellites on versions that work with the controller that there is now. */

import { unmet } from "../../../decide/findings.ts";
import type { ConditionResult } from "../../../kube/model/conditions.ts";
import { type KubeObject, refOf } from "../../../kube/model/object.ts";
import { imageRelease, releaseOf } from "../../../kube/model/release.ts";
import { renderCluster } from "../../../render/cluster.ts";
import {
  controllerRelease,
  DRIVER,
  imageIn,
  needOf,
  releaseIn,
  SAME_VERSION,
  unmetNeed,
  withSafeModule,
} from "../../../render/compatibility.ts";
import { COMPONENT } from "../../../render/names.ts";
import { MODULE_LOADER } from "../../../render/platform.ts";
import { withSatelliteImage } from "../../../render/pod-template.ts";
import type { Cluster, Satellite, State } from "../../manager/context.ts";
import { INCOMPATIBLE, isInvalid } from "../../manager/objects.ts";
import type { Held } from "./upgrade.ts";

/** The driver's workloads that would move to a release which LINSTOR is not yet known to be new enough for. */
export function heldDrivers(
  { caches, applier, linstor }: State,
  { spec, status }: Cluster,
  objects: KubeObject[],
  controllerIsHeld: boolean,
): Held[] {
  const deployment = caches.deployments.get(COMPONENT.controller);
  const external = spec?.externalController;
  // On a first installation they are written together, and rendering has compared them.
  if (!external && !deployment && !controllerIsHeld) return [];
  const answered = releaseOf(linstor.reach.is === "up" ? linstor.reach.version : status?.version);
  const written = external ? undefined : releaseIn(deployment, COMPONENT.controller);
  return objects.flatMap((object) => {
    const wanted = releaseIn(object, DRIVER);
    const need = needOf(wanted);
    if (!need || wanted === releaseIn(applier.cached(refOf(object)), DRIVER)) return [];
    const tooOld = [answered, written].find((release) => unmetNeed(wanted, release));
    if (!tooOld && (answered || (deployment && !external))) return [];
    const why = `the CSI driver waits, since ${need} and the controller ${tooOld ? `is ${tooOld}` : "has not answered yet"}`;
    return [{ object, finding: unmet("UpgradeWaiting", why) }];
  });
}

/**
 * A satellite's objects, with its template on the controller's version, so that a pod made meanwhile can connect. A new
 * one borrows another's image. `unfit` is set unless this is only the wait for an upgrade of the controller.
 */
export function followingController(
  state: State,
  satellite: Satellite,
  objects: KubeObject[],
): { objects: KubeObject[]; unfit?: ConditionResult } {
  const { caches, applier, settings } = state;
  const daemonSet = objects.find((object) => releaseIn(object, COMPONENT.satellite));
  if (!daemonSet) return { objects };
  const external = satellite.spec?.clusterRef.externalController;
  const release = external
    ? releaseOf(settings.current.externalVersion)
    : releaseIn(caches.deployments.get(COMPONENT.controller), COMPONENT.controller);
  const wanted = releaseIn(daemonSet, COMPONENT.satellite);
  if (!release || wanted === release) return { objects };
  const present = imageIn(applier.cached(refOf(daemonSet)), COMPONENT.satellite);
  // It is there already: the controller has just moved, or LINSTOR reports the mismatch.
  if (imageRelease(present) === wanted) return { objects };

  const fits = (image: string | undefined): boolean => imageRelease(image) === release;
  const others = () => caches.daemonSets.list().map((one) => imageIn(one, COMPONENT.satellite));
  const image = fits(present) ? present : (others().sort().find(fits) ?? present);
  const following = image ? withSatelliteImage(daemonSet, image) : undefined;
  // A loader that is there already, as after a take-over, is no reason to restart.
  const isSameLoader = imageIn(daemonSet, MODULE_LOADER) === imageIn(applier.cached(refOf(daemonSet)), MODULE_LOADER);
  const safe = following && !isSameLoader ? withSafeModule(following) : following;
  const kept = objects.flatMap((one) => (one === daemonSet ? (safe ?? []) : one));
  const awaited = !external && wanted === wantedController(state);
  if (awaited && image) return { objects: kept };
  const remedy = awaited ? "It is made once the controller is upgraded" : SAME_VERSION;
  const message = `the satellite is not given LINSTOR ${wanted}, since the controller is ${release} and talks to no other version. ${remedy}.`;
  return { objects: kept, unfit: unmet(INCOMPATIBLE, message) };
}

function wantedController({ caches, settings }: State): string | undefined {
  const cluster = caches.cluster();
  if (!cluster || isInvalid(cluster)) return undefined;
  return controllerRelease(renderCluster(cluster, settings.current).objects);
}
