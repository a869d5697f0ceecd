import type { SatelliteStatus } from "../../../api/satellite.ts";
import { judgeHostNetwork, LEAVE_HOST_NETWORK } from "../../../decide/nodes/host-network.ts";
import type { KubeObject } from "../../../kube/model/object.ts";
import type { Node } from "../../../kube/model/types.generated.ts";
import { LABEL } from "../../../render/names.ts";
import { ON_HOST_NETWORK } from "../../../render/networks.ts";
import { podOf } from "../../../render/unstructured.ts";
import type { Satellite, State } from "../../manager/context.ts";
import type { StatusPart } from "../../manager/status.ts";
import { onChange } from "../../manager/watch.ts";

/** The owner of its part of the satellite's status. */
export const HOST_NETWORK = "host-network";

/**
 * Keeps a satellite that is on the host's network there, by changing the DaemonSet among `objects` before it is written.
 * Holding back only the rollout would not do: any pod that is lost would come back on the pod network.
 */
export function holdHostNetwork(
  { caches }: State,
  satellite: Satellite,
  node: Node,
  objects: KubeObject[],
): StatusPart<SatelliteStatus> {
  const { uid } = satellite.metadata;
  const wanted = podOf(objects.find(({ kind }) => kind === "DaemonSet"));
  const pods = caches.satellitePods(satellite);
  const live = caches.daemonSets.indexed(uid).find(({ spec }) => spec?.template.spec?.hostNetwork)?.spec?.template.spec;
  // The status remembers it while there is neither a pod nor a DaemonSet.
  const ran = pods.length > 0 ? pods.some(({ spec }) => spec?.hostNetwork) : satellite.status?.hostNetwork === true;
  const onHost = ran || (pods.length === 0 && live !== undefined);
  const { hold, finding } = judgeHostNetwork(node, { onHost, wantsHost: !wanted || wanted.hostNetwork === true });
  if (wanted && hold) {
    // With the DNS policy that it has, so that being held restarts nothing. `ClusterFirst` is the server's default.
    const { dnsPolicy } = live ?? ON_HOST_NETWORK;
    Object.assign(wanted, { hostNetwork: true }, dnsPolicy !== "ClusterFirst" && { dnsPolicy });
  }

  return { unready: finding, fields: { hostNetwork: ran || undefined } };
}

/** Calls `listener` for each node on which `holdHostNetwork` may now decide otherwise. */
export function onHostNetworkChange({ caches }: State, listener: (node: string) => void): void {
  const consent = (node: Node): string | undefined => node.metadata?.annotations?.[LEAVE_HOST_NETWORK];
  const isOnHost = (name: string): boolean => caches.satellites.get(name)?.status?.hostNetwork === true;
  onChange(caches.nodes, (name, current, previous) => {
    if (!current || !previous) return;
    const rebooted = current.status?.nodeInfo?.bootID !== previous.status?.nodeInfo?.bootID;
    if (consent(current) !== consent(previous) || (rebooted && (isOnHost(name) || consent(current) !== undefined)))
      listener(name);
  });
  caches.pods.onChange((current, previous) => {
    const name = current?.spec?.nodeName;
    const arrived = name && name !== previous?.spec?.nodeName && current.metadata.labels?.[LABEL.satellite];
    if (arrived && (current.spec?.hostNetwork || isOnHost(name))) listener(name);
  });
}
