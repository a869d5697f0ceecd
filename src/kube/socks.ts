// A bundle of its own, so that only those who use a SOCKS proxy load it.
import type { Socket } from "node:net";
import { SocksClient } from "socks";

/** Asks the SOCKS 5 proxy at the other end of `socket` for a connection. The proxy resolves the name. */
export async function socksConnect(
  socket: Socket,
  destination: { host: string; port: number },
  proxy: { host: string; port: number; userId: string; password: string },
): Promise<void> {
  await SocksClient.createConnection({
    command: "connect",
    existing_socket: socket,
    destination,
    proxy: { ...proxy, type: 5 },
  });
}
