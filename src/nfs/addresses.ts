/** How a node or a server learns its own addresses. */
import { once } from "node:events";
import { connect, createServer, isIP } from "node:net";
import { networkInterfaces } from "node:os";
import { REFLECTOR } from "../render/components/nfs-firewall.ts";
import { MARKED_PORT } from "./rules.ts";

const ANSWER_TIMEOUT_MS = 2_000;
/** Loopback and link-local addresses mean nothing to another machine, and an EndpointSlice may not hold them. */
const isShareable = (address: string): boolean =>
  isIP(address) > 0 && !/^(127\.|169\.254\.|::1$|fe[89ab])/i.test(address);

/** Those of tunnels and bridges too. kube-proxy puts the address of every Service on its IPVS device. */
export function interfaceAddresses(): string[] {
  return Object.entries(networkInterfaces())
    .flatMap(([name, entries = []]) => (name === "kube-ipvs0" ? [] : entries.map(({ address }) => address)))
    .filter(isShareable);
}

/** Tells each caller the address that its connection came from, and whether it was marked, until `signal` aborts. */
export async function reflectAddresses(signal: AbortSignal): Promise<void> {
  for (const port of [MARKED_PORT, REFLECTOR.port]) {
    const server = createServer((socket) => {
      const address = socket.remoteAddress?.replace(/^::ffff:(?=\d+\.)/, "") ?? "";
      socket.on("error", () => {}).end(`${address}${port === MARKED_PORT ? " marked" : ""}\n`, () => socket.destroy());
    });
    await once(server.listen({ port, signal }), "listening");
  }
}

export type Reflection = { addresses: string[]; isMarked: boolean };

/**
 * How a server behind the Service sees this node, if one answers. Some networks, such as OVN-Kubernetes, translate its
 * address to one that is on no interface.
 */
export async function reflection(host: string): Promise<Reflection | undefined> {
  const signal = AbortSignal.timeout(ANSWER_TIMEOUT_MS);
  const socket = connect({ host, port: REFLECTOR.port }).on("error", () => {});
  try {
    const [chunk] = await once(socket, "data", { signal });
    const [, address, marked] = /^([\da-f:.]+)( marked)?\n$/.exec(String(chunk)) ?? [];
    return address ? { addresses: [address].filter(isShareable), isMarked: Boolean(marked) } : undefined;
  } catch {
    return undefined;
  } finally {
    socket.destroy();
  }
}
