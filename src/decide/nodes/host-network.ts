/**
 * DRBD's connections belong to the network namespace in which they were set up. A satellite on the pod network cannot
 * undo those on the host's, so they stay until the node reboots, and it must not come up on the host's network again.
 */
import type { ConditionResult } from "../../kube/model/conditions.ts";
import type { Node } from "../../kube/model/types.generated.ts";
import { unmet } from "../findings.ts";

/**
 * A Node annotation that allows the switch. It holds the current boot ID, so the permission ends with the next reboot.
 */
export const LEAVE_HOST_NETWORK = "zea.piraeus.io/leave-host-network";

export type HostNetworkVerdict = { hold: boolean; finding?: ConditionResult };

export function judgeHostNetwork(node: Node, network: { onHost: boolean; wantsHost: boolean }): HostNetworkVerdict {
  if (network.wantsHost) return { hold: false };
  const name = node.metadata?.name;
  const boot = node.status?.nodeInfo?.bootID ?? "";
  if (node.metadata?.annotations?.[LEAVE_HOST_NETWORK] === boot) {
    const finding = network.onHost
      ? unmet("RestartPending", "the satellite waits to restart on the pod network; do not reboot the node yet")
      : unmet("RebootRequired", `the satellite has left the host's network; reboot ${name} now, then uncordon it`);
    return { hold: false, finding };
  }
  if (!network.onHost) return { hold: false };
  const procedure = [
    "the satellite stays on the host's network, since DRBD cannot leave it without a reboot. Set hostNetwork again, or, one node at a time:",
    `1. kubectl drain ${name} --ignore-daemonsets`,
    `2. kubectl annotate node ${name} --overwrite ${LEAVE_HOST_NETWORK}=${boot}`,
    "3. when this condition says RebootRequired, reboot the node",
    `4. kubectl uncordon ${name}`,
  ];
  return { hold: true, finding: unmet("HostNetworkHeld", procedure.join("\n")) };
}
