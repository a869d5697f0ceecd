import type { Socket } from "node:net";
import { Duplex } from "node:stream";
import { text } from "node:stream/consumers";
import type { WebSocket } from "ws";
import type { KubeClient } from "./client.ts";
import { KubeError } from "./errors.ts";
import type { Status } from "./model/types.generated.ts";
import { kinds, pathOf } from "./resources.ts";

export type PodRef = { name: string; namespace: string };
export type ExecResult = { code: number; stdout: string; stderr: string };
type Limits = { signal?: AbortSignal; timeoutMs?: number };

// Every supported kubelet speaks it, and the API server passes it through unchanged.
const PROTOCOL = "v4.channel.k8s.io";
const MAX_OUTPUT_BYTES = 16 << 20;
const DEFAULT_TIMEOUT_MS = 30_000;

/** Each message starts with the number of its channel. */
async function dial(
  client: KubeClient,
  pod: PodRef,
  subresource: string,
  query: [string, string][],
  timeoutMs: number,
  guard?: () => void,
): Promise<WebSocket> {
  const { transport } = client;
  // On demand, as it loads much of Node.js that is otherwise not needed.
  const { WebSocket } = await import("ws");
  const { tls, headers } = await transport.credentials();
  const path = transport.target(pathOf(kinds.Pod, { ...pod, subresource }));
  const url = `${transport.server.origin.replace("http", "ws")}${path}?${new URLSearchParams(query)}`;
  guard?.();
  const connection = await transport.dial(tls);
  try {
    // Connecting took time, and nothing has been sent yet.
    guard?.();
  } catch (error) {
    connection.destroy();
    throw error;
  }
  const createConnection = (): Socket => connection;
  const socket = new WebSocket(url, PROTOCOL, { headers, createConnection, handshakeTimeout: timeoutMs });
  socket.on("unexpected-response", async (_, response) => {
    const body = await text(response).catch(() => "");
    socket.emit("error", KubeError.from(response.statusCode ?? 0, body, `${subresource} in pod ${pod.name}`));
    socket.terminate();
  });
  return socket;
}

/** Runs a program in a container. It throws unless the program ran and its exit code is known. */
export async function exec(
  client: KubeClient,
  target: PodRef & { container: string },
  command: string[],
  { signal, timeoutMs = DEFAULT_TIMEOUT_MS }: Limits = {},
): Promise<ExecResult> {
  signal?.throwIfAborted();
  const query = command.map((word): [string, string] => ["command", word]);
  query.push(["container", target.container], ["stdout", "true"], ["stderr", "true"]);
  const socket = await dial(client, target, "exec", query, timeoutMs, () => {
    signal?.throwIfAborted();
    client.requireMayWrite();
  });
  const describe = (problem: string): Error => new Error(`${command[0]} in pod ${target.name} ${problem}`);

  const channels: Buffer[][] = [[], [], [], []];
  let size = 0;
  const abort = (): void => void socket.emit("error", signal?.reason);
  const timer = setTimeout(() => socket.emit("error", describe(`did not end in ${timeoutMs / 1000} s`)), timeoutMs);
  signal?.addEventListener("abort", abort);
  try {
    await new Promise((resolve, reject) => {
      socket.on("error", reject).on("close", resolve);
      socket.on("message", (message: Buffer) => {
        size += message.length;
        if (size > MAX_OUTPUT_BYTES) reject(describe(`printed more than ${MAX_OUTPUT_BYTES} bytes`));
        else channels[message[0] ?? 0]?.push(message.subarray(1));
      });
    });
  } finally {
    clearTimeout(timer);
    signal?.removeEventListener("abort", abort);
    socket.terminate();
  }

  const [, stdout = "", stderr = "", ending] = channels.map((chunks) => Buffer.concat(chunks).toString());
  // Without the closing status, the output may be cut short, and short output must not pass for complete.
  if (!ending) throw describe("was cut off");
  const status = JSON.parse(ending) as Status;
  if (status.status === "Success") return { code: 0, stdout, stderr };
  const code = status.details?.causes?.find(({ reason }) => reason === "ExitCode")?.message;
  if (code === undefined) throw describe(`could not run: ${status.message}`);
  return { code: Number(code), stdout, stderr };
}

/** One TCP connection to a port of a pod, through the API server. */
export async function portForward(
  client: KubeClient,
  pod: PodRef,
  port: number,
  { timeoutMs = DEFAULT_TIMEOUT_MS }: Pick<Limits, "timeoutMs"> = {},
): Promise<Duplex> {
  const socket = await dial(client, pod, "portforward", [["ports", String(port)]], timeoutMs);
  const stream = new Duplex({
    read: () => socket.resume(),
    write: (chunk: Buffer, _, done) => socket.send(Buffer.concat([Buffer.of(0), chunk]), done),
    final(done) {
      socket.close();
      done();
    },
    destroy(error, done) {
      socket.terminate();
      done(error);
    },
  });
  // The first two bytes of the data channel (0) and of the error channel (1) repeat the port.
  const unread = [2, 2];
  socket.on("message", (message: Buffer) => {
    const [channel] = message;
    if (channel === undefined) return;
    const skipped = Math.min(unread[channel] ?? 0, message.length - 1);
    unread[channel] = (unread[channel] ?? 0) - skipped;
    const data = message.subarray(1 + skipped);
    if (data.length === 0) return;
    if (channel !== 0) stream.destroy(new Error(`port ${port} of pod ${pod.name}: ${data}`));
    else if (!stream.push(data)) socket.pause();
  });
  socket.on("close", () => stream.push(null));
  await new Promise((resolve, reject) => socket.on("open", resolve).on("error", reject));
  socket.on("error", (error) => stream.destroy(error));
  return stream;
}
