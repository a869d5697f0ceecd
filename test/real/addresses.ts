/** The bed's network. It lies in namespaces of its own, and has no way out. */
export const CONTROL_PLANE = "10.26.0.1";
export const API_SERVICE = "10.96.0.1";
export const LEDGER_PORT = 9;
export const AGENT_PORT = 1;
export const KUBELET_PORT = 10250;

/** A node and its pods share one subnet, which is routed to the others. */
export function addressesOf(node: string) {
  const host = (last: number) => `10.26.${node.match(/\d+$/)[0]}.${last}`;
  return {
    subnet: `${host(0)}/24`,
    router: host(1),
    guest: host(2),
    /** The half of the node that runs outside its guest. */
    annex: host(3),
    /** Each pod gets the next one, so none has its predecessor's. */
    pod: (count: number) => host(10 + (count % 240)),
  };
}
