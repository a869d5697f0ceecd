/** Opens a socket to a server, through its proxy if it has one. */
import { once } from "node:events";
import { type IncomingMessage, request } from "node:http";
import { connect, isIP, type Socket } from "node:net";
import { unescape as percentDecode } from "node:querystring";
import { checkServerIdentity, connect as connectTls } from "node:tls";
import { messageOf } from "../runtime/errors.ts";
import type { Credentials } from "./access.ts";
import { addressOf } from "./proxy.ts";

export type Route = { server: URL; proxy: URL | undefined; tls: Credentials["tls"] };

export function basicAuthorization(user: string, password: string): string {
  return `Basic ${Buffer.from(`${user}:${password}`).toString("base64")}`;
}

/** For the user and password in an address, if it has them. */
export function authorizationIn({ username, password }: URL): string | undefined {
  return username ? basicAuthorization(percentDecode(username), percentDecode(password)) : undefined;
}

export function proxyHeaders(proxy: URL): Record<string, string> {
  const authorization = authorizationIn(proxy);
  return authorization ? { "proxy-authorization": authorization } : {};
}

/** `signal` ends only the dialling. The socket's later errors are left to whoever uses it. */
export async function dial({ server, proxy, tls }: Route, protocols: string[], signal: AbortSignal): Promise<Socket> {
  signal.throwIfAborted();
  let socket = connect({ ...addressOf(proxy ?? server), noDelay: true, keepAlive: true, keepAliveInitialDelay: 5_000 });
  socket.on("error", () => {});
  const abort = (): void => void socket.destroy(signal.reason);
  const secure = async (name: string, ALPNProtocols: string[]): Promise<void> => {
    socket = connectTls({
      ...tls,
      socket,
      ALPNProtocols,
      servername: isIP(name) ? "" : name,
      checkServerIdentity: (_, certificate) => checkServerIdentity(name, certificate),
      // Go trusts whatever certificate it is given, also one that is not a root.
      allowPartialTrustChain: true,
    }).on("error", () => {});
    await once(socket, "secureConnect", { signal });
  };

  let step = proxy ? `proxy ${proxy.host}: ` : "";
  signal.addEventListener("abort", abort);
  try {
    await once(socket, "connect");
    if (proxy?.protocol === "https:") await secure(addressOf(proxy).host, ["http/1.1"]);
    if (proxy) await tunnel(socket, proxy, server, signal);
    step = "";
    if (server.protocol === "https:") await secure(tls.servername || addressOf(server).host, protocols);
    return socket;
  } catch (error) {
    socket.destroy();
    // A name with several addresses fails with one error for each, and has no message of its own.
    const causes: unknown[] = error instanceof AggregateError ? error.errors : [error];
    throw new Error(step + (signal.aborted ? [signal.reason] : causes).map(messageOf).join(", "));
  } finally {
    signal.removeEventListener("abort", abort);
  }
}

async function tunnel(socket: Socket, proxy: URL, server: URL, signal: AbortSignal): Promise<void> {
  if (proxy.protocol.startsWith("socks")) {
    const { socksConnect } = await import("./socks.ts");
    signal.throwIfAborted();
    const login = { userId: percentDecode(proxy.username), password: percentDecode(proxy.password) };
    return socksConnect(socket, addressOf(server), { ...addressOf(proxy), ...login });
  }
  const path = `${server.hostname}:${addressOf(server).port}`;
  const headers = { host: path, connection: "keep-alive", ...proxyHeaders(proxy) };
  const asking = request({ method: "CONNECT", path, headers, createConnection: () => socket });
  const [{ statusCode }] = (await once(asking.on("error", () => {}).end(), "connect", { signal })) as [IncomingMessage];
  if (statusCode === 200) return;
  const remedy =
    statusCode === 407 ? "put your user and password into its address" : "if the server needs no proxy, set NO_PROXY";
  throw new Error(`it answered ${statusCode} when asked for ${path}; ${remedy}`);
}
