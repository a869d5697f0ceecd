import type { KubeClient } from "../kube/client.ts";
import type { Named } from "../kube/model/object.ts";
import type { Pod } from "../kube/model/types.generated.ts";
import { exec } from "../kube/streams.ts";
import { COMPONENT, LABEL } from "../render/names.ts";
import type { Run } from "./disks/devices.ts";

/** Runs programs in the container of a node's satellite. */
export function inSatellites(client: KubeClient, pods: (Named & Pod)[], signal?: AbortSignal): (node: string) => Run {
  return (node) => async (command) => {
    const pod = pods.find(
      ({ metadata, spec }) =>
        spec?.nodeName === node &&
        metadata.labels?.[LABEL.component] === COMPONENT.satellite &&
        !metadata.deletionTimestamp,
    );
    if (!pod) throw new Error("it has no satellite pod");
    const { name, namespace = "" } = pod.metadata;
    return exec(client, { name, namespace, container: COMPONENT.satellite }, command, signal && { signal });
  };
}
