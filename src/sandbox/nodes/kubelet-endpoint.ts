import { once } from "node:events";
import type { IncomingMessage } from "node:http";
import { createServer } from "node:https";
import type { Duplex } from "node:stream";
import { type WebSocket, WebSocketServer } from "ws";
import type { ExecResult } from "../../kube/streams.ts";
import { messageOf } from "../../runtime/errors.ts";
import type { KeyPair } from "../../runtime/x509.ts";
import { listen } from "../loopback.ts";

export type PodName = { namespace: string; name: string };

/** The first two may throw, which the caller sees as a failure of the kubelet. */
export type Streams = {
  exec(pod: PodName, container: string, command: string[]): Promise<ExecResult>;
  connect(pod: PodName, port: number): Promise<Duplex>;
  logs?(pod: PodName, container: string): string | undefined;
};

const protocol = "v4.channel.k8s.io";
const notice = "This pod is simulated: it runs no program, so it has no logs and no shell.\n";

/** The part of the kubelet's API that the operator reaches through the API server. One serves all nodes. */
export async function startKubeletEndpoint(
  serving: KeyPair,
  streams: Streams,
): Promise<{ port: number; stop(): Promise<void> }> {
  const sockets = new WebSocketServer({
    noServer: true,
    handleProtocols: (offered) => offered.has(protocol) && protocol,
  });
  const server = createServer(serving, (request, response) => {
    const { action, pod, container } = targetOf(request);
    if (action === "containerLogs") response.end(streams.logs?.(pod, container) ?? notice);
    else response.writeHead(404).end(notice);
  });
  server.on("upgrade", (request: IncomingMessage, connection: Duplex, head: Buffer) => {
    const { action, pod, container, searchParams } = targetOf(request);
    // kubectl's own exec and port-forward arrive as SPDY.
    if (request.headers.upgrade?.toLowerCase() !== "websocket" || (action !== "exec" && action !== "portForward")) {
      connection.on("error", () => {}).end(`HTTP/1.1 501 Not Implemented\r\nConnection: close\r\n\r\n${notice}`);
      return;
    }
    sockets.handleUpgrade(request, connection, head, (socket) => {
      socket.on("error", () => socket.terminate());
      if (action === "exec") void answerExec(socket, streams.exec(pod, container, searchParams.getAll("command")));
      else void forward(socket, Number(searchParams.get("port")), (port) => streams.connect(pod, port));
    });
  });
  return {
    port: await listen(server),
    async stop() {
      for (const socket of sockets.clients) socket.terminate();
      server.close().closeAllConnections();
      await once(server, "close");
    },
  };
}

type Target = { action: string; pod: PodName; container: string; searchParams: URLSearchParams };

function targetOf({ url = "" }: IncomingMessage): Target {
  const { pathname, searchParams } = new URL(url, "https://kubelet");
  const [, action = "", namespace = "", name = "", container = ""] = pathname.split("/");
  return { action, pod: { namespace, name }, container, searchParams };
}

function send(socket: WebSocket, channel: number, data: string | Buffer): void {
  socket.send(Buffer.concat([Buffer.of(channel), Buffer.from(data)]));
}

/** Channel 1 is the standard output, 2 the standard error, and 3 tells how the program ended. */
async function answerExec(socket: WebSocket, running: Promise<ExecResult>): Promise<void> {
  try {
    const { code, stdout, stderr } = await running;
    send(socket, 1, stdout);
    send(socket, 2, stderr);
    const failure = {
      status: "Failure",
      reason: "NonZeroExitCode",
      message: `exit code ${code}`,
      details: { causes: [{ reason: "ExitCode", message: String(code) }] },
    };
    send(socket, 3, JSON.stringify(code === 0 ? { status: "Success" } : failure));
  } catch (error) {
    send(socket, 3, JSON.stringify({ status: "Failure", reason: "InternalError", message: messageOf(error) }));
  }
  socket.close();
}

/** Channel 0 carries the data and 1 an error. Both begin with the port. */
async function forward(socket: WebSocket, port: number, connect: (port: number) => Promise<Duplex>): Promise<void> {
  const fail = (error: unknown): void => {
    send(socket, 1, messageOf(error));
    socket.close();
  };
  for (const channel of [0, 1]) send(socket, channel, Buffer.of(port & 0xff, port >> 8));
  socket.pause();
  try {
    const target = await connect(port);
    target.on("data", (data: Buffer) => send(socket, 0, data));
    target.on("error", fail).on("close", () => socket.close());
    socket.on("message", (message: Buffer) => target.write(message.subarray(1)));
    socket.on("close", () => target.destroy());
  } catch (error) {
    fail(error);
  }
  socket.resume();
}
