/** csi-snapshotter takes no snapshot at all while it waits for a version of the group snapshot API that is not served. */
import type { KubeObject } from "../kube/model/object.ts";
import { imageRelease, isOlder } from "../kube/model/release.ts";
import { containersOf, mapsIn } from "./unstructured.ts";

export const GROUP_SNAPSHOT = "groupsnapshot.storage.k8s.io";
export const GROUP_SNAPSHOT_GATE = "FEATURE_GATE_CSI_VOLUME_GROUP_SNAPSHOT";

/** Each release watches one version only. Newest first. */
const WATCHED = [
  { since: "8.6.0", api: "v1" },
  { since: "8.4.0", api: "v1beta2" },
  { since: "8.2.0", api: "v1beta1" },
];

export const GROUP_SNAPSHOT_APIS = WATCHED.map(({ api }) => api);

/** An image whose tag names no version may watch any of them. */
function canWatch(release: string | undefined, served: readonly string[]): boolean {
  if (!release) return GROUP_SNAPSHOT_APIS.every((api) => served.includes(api));
  const watched = WATCHED.find(({ since }) => !isOlder(release, since));
  return watched !== undefined && served.includes(watched.api);
}

/** Changes `objects`. It runs after the patches, since one of them may choose the image. */
export function gateGroupSnapshots(objects: KubeObject[], served: readonly string[]): void {
  for (const { image, env } of objects.flatMap(containersOf)) {
    const gate = mapsIn(env).find(({ name }) => name === GROUP_SNAPSHOT_GATE);
    if (gate?.value && !canWatch(imageRelease(String(image)), served)) gate.value = "false";
  }
}
