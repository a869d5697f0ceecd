import { imageRelease, releaseOf } from "../kube/model/release.ts";
import type { Container, PodSpec } from "../kube/model/types.generated.ts";

export function containersOf(spec: PodSpec | undefined): Container[] {
  return [...(spec?.containers ?? []), ...(spec?.initContainers ?? [])];
}

export function imageOf(spec: PodSpec | undefined, container: string): string | undefined {
  return containersOf(spec).find(({ name }) => name === container)?.image;
}

/** Whether going from one image to another may change the version. Where the tags name none, any new tag may. */
export function changesVersion(from: string | undefined, to: string | undefined): boolean {
  const [before, after] = [imageRelease(from), imageRelease(to)];
  if (before && after) return before !== after;
  const reference = (image: string | undefined): string | undefined => image?.replace(/^.*\//, "");
  return reference(from) !== reference(to);
}

export type ImageFacts = {
  running: string | undefined;
  wanted: string | undefined;
  /** What the controller reports, unless it is silent or about to be replaced. */
  controllerVersion: string | undefined;
  /** LINSTOR says that this satellite's version differs, or the image of a swap cannot be pulled. */
  mismatch: boolean;
};

/** What to do about a satellite's LINSTOR image: see `RolloutNode.image`. Undefined if a wave can take care of it. */
export function judgeImage({ running, wanted, controllerVersion, mismatch }: ImageFacts): "swap" | "early" | undefined {
  if (running === wanted) return mismatch ? "early" : undefined;
  if (!mismatch && !changesVersion(running, wanted)) return undefined;
  const [release, controller] = [imageRelease(wanted), releaseOf(controllerVersion)];
  if (!controller || (release && release !== controller)) return "early";
  return mismatch || (release && imageRelease(running)) ? "swap" : undefined;
}
