import { deploymentGap } from "../../../decide/pods.ts";
import { imageRelease, releaseOf } from "../../../kube/model/release.ts";
import { unmetNeed } from "../../../render/compatibility.ts";
import type { HeldImages, Inheritance } from "../../../render/held-images.ts";
import { chooseImages } from "../../../render/images.ts";
import { COMPONENT } from "../../../render/names.ts";
import type { Cluster, State } from "../../manager/context.ts";
import { versionOf } from "../../manager/watch.ts";
import { clusterResult } from "../cluster/results.ts";
import { controllerImage } from "../rollout/upgrade.ts";

export const LINSTOR_FIRST = "LINSTOR is upgraded first, and the other images follow once it answers";

/** Why the images other than LINSTOR's are still held. */
export function whyImagesAreHeld(state: State, cluster: Cluster): string | undefined {
  const { caches, linstor, settings } = state;
  const written = clusterResult(state).current;
  const { reach } = linstor;
  const applied = written?.version === versionOf(cluster) && written.applied.status === "True";
  if (!applied || reach.is !== "up") return LINSTOR_FIRST;
  const version = releaseOf(reach.version);
  const deployment = caches.deployments.get(COMPONENT.controller);
  const wanted = imageRelease(controllerImage(deployment)) ?? version;
  if (deployment && (deploymentGap(deployment) || wanted !== version)) return LINSTOR_FIRST;

  const images = { ...settings.current.images, inheritance: undefined };
  const need = unmetNeed(imageRelease(chooseImages(images, cluster.spec ?? {}).resolve("linstor-csi")), version);
  const remedy = "upgrade the controller, or set spec.imageSource.tags.linstor-csi";
  return need && `the other images wait, since ${need} and the controller is ${version}; ${remedy}`;
}

/** `held` are the images that ran under Piraeus Operator, until they are released. */
export function planImages({ caches }: State, held: HeldImages | undefined): Inheritance {
  return { held, upgrade: !held || caches.cluster()?.spec?.takeOver?.upgradeImages === true };
}
