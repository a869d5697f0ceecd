import { currentPodLabel } from "../../../decide/pods.ts";
import { imageOf } from "../../../decide/versions.ts";
import { kinds } from "../../../kube/resources.ts";
import { COMPONENT, FIELD_MANAGER } from "../../../render/names.ts";
import { TEMPLATE_ANNOTATION } from "../../../render/pod-template.ts";
import type { Context } from "../../manager/context.ts";
import { daemonSetOf } from "../satellite/pod.ts";
import { satelliteResults } from "../satellite/results.ts";

/** On a pod whose LINSTOR image was changed while it ran. It holds the image before. */
export const SWAPPED = "zea.piraeus.io/swapped-from";

/** Gives a running pod its DaemonSet's LINSTOR image. The pod keeps its addresses, and so DRBD its connections. */
export async function swapImage(context: Context, node: string): Promise<void> {
  const { client, caches, log, signal } = context;
  const [pod, daemonSet] = [caches.satellitePodOn(node), daemonSetOf(caches, satelliteResults(context).get(node))];
  if (!pod || !daemonSet) return;
  const template = daemonSet.spec?.template;
  const [from, image] = [imageOf(pod.spec, COMPONENT.satellite), imageOf(template?.spec, COMPONENT.satellite)];
  const wanted = template?.metadata?.annotations ?? {};
  const isWholeChange =
    TEMPLATE_ANNOTATION.rest in wanted &&
    Object.entries(wanted).every(([key, value]) => pod.metadata.annotations?.[key] === value);
  // With this label, no wave follows.
  const labels = currentPodLabel(daemonSet);
  const patch = {
    metadata: { uid: pod.metadata.uid, annotations: { [SWAPPED]: from }, ...(isWholeChange && { labels }) },
    spec: { containers: [{ name: COMPONENT.satellite, image }] },
  };
  caches.pods.note(await client.patch(kinds.Pod, pod.metadata, "strategic", patch, { manager: FIELD_MANAGER, signal }));
  log.info({ pod: pod.metadata.name, from, image }, "changed the LINSTOR image of a running satellite");
}
