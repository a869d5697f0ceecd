import { once } from "node:events";
import { createServer } from "node:http";
import { connect } from "node:net";
import { Duplex } from "node:stream";
import { onTestFinished } from "vitest";
import { LinstorClient } from "../../src/linstor/client.ts";
import { listen } from "../../src/sandbox/loopback.ts";
import { startSimulatedLinstor } from "../../src/sandbox/simulator/server.ts";

export function clientFor(urls, options = {}) {
  const client = new LinstorClient({ urls, qps: 0, ...options });
  onTestFinished(() => client.close());
  return client;
}

export async function simulator(options = {}) {
  const linstor = await startSimulatedLinstor(options);
  onTestFinished(() => linstor.close());
  return linstor;
}

/** A server of the test's own, for answers that no LINSTOR gives. */
export async function serving(handler) {
  const server = createServer({ keepAliveTimeout: 0 }, handler);
  onTestFinished(() => server.close().closeAllConnections());
  return { server, url: `http://127.0.0.1:${await listen(server)}` };
}

export const interfaceAt = (address) => ({
  name: "default-ipv4",
  address,
  satellite_port: 3366,
  satellite_encryption_type: "PLAIN",
});

export const nodeAt = (name, address, props = undefined) => ({ name, net_interfaces: [interfaceAt(address)], props });

/** A simulator with a node for each machine, each with one file pool. */
export async function simulatorWithPools(machines, pool) {
  const linstor = await simulator({ machines });
  const client = clientFor(linstor.url);
  for (const { hostname, addresses } of machines) {
    await client.createNode(nodeAt(hostname, addresses[0]));
    const props = { "StorDriver/StorPoolName": "/pool" };
    await client.createPool(hostname, { storage_pool_name: pool, provider_kind: "FILE", props });
  }
  return { linstor, client };
}

/** The error that a call fails with. */
export const failureOf = (call) =>
  call.then(
    (value) => Promise.reject(new Error(`expected a failure, got ${String(value)}`)),
    (error) => error,
  );

/** A bare stream to a port of loopback, with none of a socket's methods, as a port-forward is. */
export async function tunnelTo(port) {
  const socket = connect(port, "127.0.0.1");
  await once(socket, "connect");
  const tunnel = new Duplex({
    read() {},
    write: (chunk, _, done) => void socket.write(chunk, done),
    destroy: (error, done) => done(socket.destroy() && error),
  });
  socket.on("data", (chunk) => tunnel.push(chunk));
  socket.on("end", () => tunnel.push(null)).on("error", (error) => tunnel.destroy(error));
  return tunnel;
}
