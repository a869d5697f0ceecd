/** Which versions work together. Finished objects are judged, so it makes no difference who chose an image. */
import type { LinstorCluster } from "../api/cluster.ts";
import { error, type Problem, warning } from "../api/problem.ts";
import type { Releases } from "../api/rules/since.ts";
import { type KubeObject, type Named, refOf } from "../kube/model/object.ts";
import { imageRelease, isOlder } from "../kube/model/release.ts";
import { some } from "../runtime/model/words.ts";
import { type HeldImages, splitImage } from "./held-images.ts";
import { COMPONENT } from "./names.ts";
import { MODULE_LOADER } from "./platform.ts";
import type { Rendered, RenderProblem } from "./rendered.ts";
import { containersOf } from "./unstructured.ts";

/** The container of linstor-csi, in the CSI controller and in the node plugin. */
export const DRIVER = "linstor-csi";

/** From this release, linstor-csi does not start against an older LINSTOR. `before` is the last one that does. */
const NEEDS = { csi: "1.13.0", linstor: "1.35.0", before: "v1.12.0" };

/** These take a volume that was restored from a snapshot for a new one, on the node where its source began. */
const BROKEN_RESTORE = { from: "1.33.2", mended: "1.34.0" };

/** From `drbd` on, a resync is safe only with an option that LINSTOR passes on from `linstor`. `before` needs none. */
const SAFE_RESYNC = { drbd: "9.3.0", linstor: "1.33.0", before: "9.2.20" };

/** What is wrong with this pair of releases, if anything is. */
export function unsafeResync(drbd?: string, linstor?: string): { message: string; remedy: string } | undefined {
  if (!drbd || !linstor || isOlder(drbd, SAFE_RESYNC.drbd) || !isOlder(linstor, SAFE_RESYNC.linstor)) return undefined;
  return {
    message: `DRBD ${drbd} can lose acknowledged writes in a resync, since LINSTOR ${linstor} cannot turn resync-without-replication off`,
    remedy: `upgrade LINSTOR to ${SAFE_RESYNC.linstor} or later, or load DRBD ${SAFE_RESYNC.before}`,
  };
}

function unsafeResyncIn(workload: KubeObject): ReturnType<typeof unsafeResync> {
  return unsafeResync(releaseIn(workload, MODULE_LOADER), releaseIn(workload, COMPONENT.satellite));
}

/** A satellite's workload, with an older DRBD if its LINSTOR needs that. */
export function withSafeModule(workload: KubeObject): KubeObject {
  if (!unsafeResyncIn(workload)) return workload;
  const copy = structuredClone(workload);
  const { base, name } = splitImage(imageIn(copy, MODULE_LOADER) ?? "");
  for (const one of containersOf(copy))
    if (one.name === MODULE_LOADER) one.image = `${base}${name}:v${SAFE_RESYNC.before}`;
  return copy;
}

/** Changes `rendered`: a workload with such a pair is blocked, unless its loader is one that ran before a take-over. */
export function refuseUnsafeModule(rendered: Rendered, satellite: Named, held: HeldImages | undefined): void {
  const workload = rendered.objects.find(unsafeResyncIn);
  const fault = workload && unsafeResyncIn(workload);
  if (!fault) return;
  const [path, source] = [["spec", "imageSource"], refOf(satellite)];
  if (held?.loaders.some(({ image }) => imageRelease(image) === releaseIn(workload, MODULE_LOADER))) {
    rendered.problems.push({ ...warning(path, fault.message, fault.remedy), source });
    return;
  }
  rendered.objects = rendered.objects.filter((object) => object !== workload);
  rendered.blocked.push(refOf(workload));
  const remedy = `${fault.remedy}. Until then, the satellite is not installed or changed`;
  rendered.problems.push({ ...error(path, fault.message, remedy), source, incompatible: true });
}

export function knownFaults({ linstor }: Releases): Problem[] {
  const { from, mended } = BROKEN_RESTORE;
  if (!linstor || isOlder(linstor, from) || !isOlder(linstor, mended)) return [];
  const message = `with LINSTOR ${linstor}, restoring a snapshot can fail, or leave the new volume in split brain`;
  return [warning(["spec", "imageSource"], message, `upgrade LINSTOR to ${mended} or later before you restore one`)];
}

export function imageIn(workload: KubeObject | undefined, container: string): string | undefined {
  const image = containersOf(workload).find(({ name }) => name === container)?.image;
  return typeof image === "string" ? image : undefined;
}

export function releaseIn(workload: KubeObject | undefined, container: string): string | undefined {
  return imageRelease(imageIn(workload, container));
}

export function controllerRelease(objects: readonly KubeObject[]): string | undefined {
  return objects.map((object) => releaseIn(object, COMPONENT.controller)).find(Boolean);
}

/** What the cluster's workloads run. An external controller is not among them. */
export function releasesIn(objects: readonly KubeObject[]): Releases {
  return { linstor: controllerRelease(objects), csi: objects.map((one) => releaseIn(one, DRIVER)).find(Boolean) };
}

/** What the driver needs, if it needs anything. */
export function needOf(csi: string | undefined): string | undefined {
  return csi && !isOlder(csi, NEEDS.csi) ? `linstor-csi ${csi} needs LINSTOR ${NEEDS.linstor} or later` : undefined;
}

/** What the driver needs, if this LINSTOR falls short of it. */
export function unmetNeed(csi: string | undefined, linstor: string | undefined): string | undefined {
  return linstor && isOlder(linstor, NEEDS.linstor) ? needOf(csi) : undefined;
}

function incompatible(cluster: LinstorCluster, message: string, remedy: string): RenderProblem {
  return { ...error(["spec", "imageSource"], message, remedy), source: refOf(cluster), incompatible: true };
}

/** Changes `rendered`: if the driver cannot work with the controller, both are blocked. */
export function refuseIncompatibleDriver(
  rendered: Rendered,
  cluster: LinstorCluster,
  linstor: string | undefined,
): void {
  const external = cluster.spec?.externalController;
  const need = rendered.objects.map((object) => unmetNeed(releaseIn(object, DRIVER), linstor)).find(Boolean);
  if (!need) return;
  const refused = rendered.objects.filter((one) => imageIn(one, DRIVER) ?? imageIn(one, COMPONENT.controller));
  rendered.objects = rendered.objects.filter((object) => !refused.includes(object));
  rendered.blocked.push(...refused.map(refOf));
  rendered.problems.push(
    incompatible(
      cluster,
      `${need}, but the ${external ? "external controller is" : "controller's image is"} ${linstor}`,
      `Choose a newer LINSTOR, or an older driver, as with spec.imageSource.tags.${DRIVER}: ${NEEDS.before}. Until then, neither is installed or changed.`,
    ),
  );
}

export const SAME_VERSION =
  "Give both one version, as spec.imageSource.tag does, and remove what overrides it for either";

/** A controller talks only to satellites of its own version. `objects` hold the workloads of both. */
export function incompatibleSatellites(cluster: LinstorCluster, objects: readonly KubeObject[]): RenderProblem[] {
  const controller = controllerRelease(objects);
  const others = objects.flatMap((object) => {
    const release = releaseIn(object, COMPONENT.satellite);
    return controller && release && release !== controller ? [`${object.metadata.name} has ${release}`] : [];
  });
  if (others.length === 0) return [];
  const message = `a controller of LINSTOR ${controller} needs satellites of that version, but ${some(others.sort(), ", ", 3)}`;
  return [incompatible(cluster, message, `${SAME_VERSION}. Until then, the controller is not installed or changed.`)];
}
