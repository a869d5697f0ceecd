/** How a node or a server learns its own addresses. */
import { once } from "node:events";
import { connect, createServer, isIP } from "node:net";
import { networkInterfaces } from "node:os";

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

/** Tells each caller the address that its connection came from, until `signal` aborts. */
export async function reflectAddresses(port: number, signal: AbortSignal): Promise<void> {
  const server = createServer((socket) => {
    const address = socket.remoteAddress?.replace(/^::ffff:(?=\d+\.)/, "") ?? "";
    socket.on("error", () => {}).end(`${address}\n`, () => socket.destroy());
  });
  await once(server.listen({ port, signal }), "listening");
}

/**
 * The address that this node has for a server behind the Service, if one answers. Some networks, such as
 * OVN-Kubernetes, translate it to one that is on no interface.
 */
export async function reflectedAddress(host: string, port: number): Promise<string | undefined> {
  const signal = AbortSignal.timeout(ANSWER_TIMEOUT_MS);
  const socket = connect({ host, port }).on("error", () => {});
  try {
    const [chunk] = await once(socket, "data", { signal });
    const address = /^([\da-f:.]+)\n$/.exec(String(chunk))?.[1] ?? "";
    return isShareable(address) ? address : undefined;
  } catch {
    return undefined;
  } finally {
    socket.destroy();
  }
}
