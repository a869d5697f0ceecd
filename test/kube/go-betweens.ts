// What may stand between a client and the API server. Whatever they are asked for, they connect only to loopback.
import { once } from "node:events";
import { createServer, request } from "node:http";
import { createServer as createSecureServer, request as secureRequest } from "node:https";
import { connect, createServer as createTcpServer } from "node:net";
import { connect as connectTls } from "node:tls";
import { onTestFinished } from "vitest";
import { listen } from "../../src/sandbox/loopback.ts";

export async function serve(server) {
  const sockets = new Set();
  server.on("connection", (socket) => sockets.add(socket.on("error", () => {})));
  onTestFinished(() => {
    for (const socket of sockets) socket.destroy();
    server.close();
  });
  return listen(server);
}

function join(near, far) {
  near.pipe(far).pipe(near);
  for (const socket of [near, far]) socket.on("error", () => {}).on("close", () => near.end() && far.end());
}

function relay(send, options, incoming, outgoing) {
  const { method, headers } = incoming;
  const onward = send({ host: "127.0.0.1", method, headers, ...options }, (answer) => {
    outgoing.writeHead(answer.statusCode, answer.headers).flushHeaders();
    answer.on("error", () => {}).pipe(outgoing);
  });
  outgoing.on("close", () => onward.destroy());
  incoming.pipe(onward.on("error", () => outgoing.destroy()));
}

/** With `login`, as `user:password`, it lets nobody else through. */
export async function startWebProxy({ tls, login } = {}) {
  const asked = [];
  const admits = ({ headers }) => !login || headers["proxy-authorization"] === `Basic ${btoa(login)}`;
  const server = tls ? createSecureServer(tls) : createServer();
  server.on("connect", (incoming, socket) => {
    asked.push(incoming.url);
    if (!admits(incoming)) return void socket.end("HTTP/1.1 407 Log in\r\n\r\n");
    socket.write("HTTP/1.1 200 OK\r\n\r\n");
    join(socket, connect(Number(incoming.url.split(":").at(-1)), "127.0.0.1"));
  });
  server.on("request", (incoming, outgoing) => {
    const { port, pathname, search } = new URL(incoming.url);
    asked.push(incoming.url);
    relay(
      request,
      { port, path: pathname + search, headers: { ...incoming.headers, host: "localhost" } },
      incoming,
      outgoing,
    );
  });
  return { port: await serve(server), asked };
}

/** SOCKS 5, for a destination that is given by name. */
export async function startSocksProxy() {
  const asked = [];
  const server = createTcpServer(async (socket) => {
    await once(socket, "data");
    socket.write(Buffer.of(5, 0));
    const [order] = await once(socket, "data");
    asked.push(order.subarray(5, -2).toString());
    socket.write(Buffer.of(5, 0, 0, 1, 0, 0, 0, 0, 0, 0));
    join(socket, connect(order.readUInt16BE(order.length - 2), "127.0.0.1"));
  });
  return { port: await serve(server), asked };
}

/** Ends TLS, speaks only HTTP/1.1 and serves the API under a prefix, as Rancher behind a load balancer does. */
export function startFront({ url, ca, serving }, prefix) {
  const far = { port: Number(new URL(url).port), ca, servername: "localhost" };
  const server = createSecureServer(serving, (incoming, outgoing) =>
    relay(secureRequest, { ...far, path: incoming.url.slice(prefix.length) }, incoming, outgoing),
  );
  server.on("upgrade", (incoming, socket) => {
    const onward = connectTls({ host: "127.0.0.1", ...far });
    const headers = Object.entries(incoming.headers).map(([name, value]) => `${name}: ${value}\r\n`);
    onward.write(`GET ${incoming.url.slice(prefix.length)} HTTP/1.1\r\n${headers.join("")}\r\n`);
    join(socket, onward);
  });
  return serve(server);
}
