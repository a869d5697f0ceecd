import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { lstat, mkdir, rename, rm } from "node:fs/promises";
import { connect } from "node:net";
import { dirname, join, resolve } from "node:path";
import { promisify } from "node:util";
import type { DescMessage, DescService, MessageInitShape, MessageShape } from "@bufbuild/protobuf";
import {
  Server,
  ServerCredentials,
  type ServerUnaryCall,
  type ServerWritableStream,
  type sendUnaryData,
} from "@grpc/grpc-js";
import { messageOf } from "../runtime/errors.ts";
import type { Logger } from "../runtime/log.ts";
import { statusOf } from "./status.ts";
import { checkSocketPath, definitionOf } from "./wire.ts";

type HandlerOf<M> = M extends { input: infer I extends DescMessage; output: infer O extends DescMessage }
  ? M extends { methodKind: "server_streaming" }
    ? (request: MessageShape<I>, signal: AbortSignal) => AsyncIterable<MessageInitShape<O>>
    : (request: MessageShape<I>, signal: AbortSignal) => MessageInitShape<O> | Promise<MessageInitShape<O>>
  : never;

/** One function for each call. The signal aborts when the caller gives up; for a stream, also when the server closes. */
export type Handlers<S extends DescService> = { [Name in keyof S["method"]]: HandlerOf<S["method"][Name]> };

type Handler = (request: unknown, signal: AbortSignal) => unknown;
export type Implementation = { service: DescService; handlers: Record<string, Handler> };

export function implement<S extends DescService>(service: S, handlers: Handlers<S>): Implementation {
  return { service, handlers: handlers as Record<string, Handler> };
}

export type Listener = {
  /** False once the socket has been removed or replaced. */
  intact(): Promise<boolean>;
  /** Removes the socket, ends streams, and resolves once the calls under way have been answered. */
  close(): Promise<void>;
};

/** Whether a process is listening at `path`. */
export async function socketAnswers(path: string): Promise<boolean> {
  const socket = connect({ path });
  try {
    await once(socket, "connect");
    return true;
  } catch (error) {
    const { code } = error as NodeJS.ErrnoException;
    if (code === "ENOENT" || code === "ECONNREFUSED") return false;
    throw error;
  } finally {
    socket.destroy();
  }
}

/** Serves on a unix socket. It replaces one that a dead process left, but neither a live one nor another kind of file. */
export async function listen(socket: string, implementations: Implementation[], log: Logger): Promise<Listener> {
  const path = checkSocketPath(resolve(socket));
  await mkdir(dirname(path), { recursive: true, mode: 0o750 });
  const found = await lstat(path).catch(() => undefined);
  if (found && !found.isSocket()) throw new Error(`${path} exists and is not a socket; move it, or use another path`);
  if (await socketAnswers(path)) throw new Error(`another process serves ${path}; stop it, or use another path`);

  const server = new Server({ "grpc.enable_channelz": 0 });
  const streams = new Set<AbortController>();
  for (const { service, handlers } of implementations) {
    for (const method of service.methods) {
      const handler = handlers[method.localName];
      if (!handler) continue;
      const failure = (error: unknown): Failure => {
        const status = { code: statusOf(error), details: messageOf(error) };
        log.warn({ call: method.name, code: status.code }, status.details);
        return status;
      };
      const call = method.methodKind === "unary" ? unary(handler, failure) : streaming(handler, failure, streams);
      server.addService({ call: definitionOf(method) }, { call });
    }
  }
  // Node removes the path that it bound when it closes, even if that is another process's socket by then.
  const bound = checkSocketPath(join(dirname(path), `.${randomBytes(3).toString("hex")}`));
  await promisify(server.bindAsync.bind(server))(`unix:${bound}`, ServerCredentials.createInsecure());
  const { ino } = await lstat(bound);
  await rename(bound, path);
  const intact = async (): Promise<boolean> => (await lstat(path).catch(() => undefined))?.ino === ino;
  return {
    intact,
    async close() {
      if (await intact()) await rm(path, { force: true });
      for (const stream of streams) stream.abort();
      await new Promise((done) => server.tryShutdown(done));
    },
  };
}

type Failure = { code: number; details: string };

function unary(handler: Handler, failure: (error: unknown) => Failure) {
  return async (call: ServerUnaryCall<unknown, unknown>, reply: sendUnaryData<unknown>): Promise<void> => {
    const gone = new AbortController();
    const abort = (): void => gone.abort(new Error("the caller gave up"));
    call.once("cancelled", abort);
    try {
      reply(null, await handler(call.request, gone.signal));
    } catch (error) {
      reply(failure(error));
    } finally {
      call.off("cancelled", abort);
    }
  };
}

function streaming(handler: Handler, failure: (error: unknown) => Failure, streams: Set<AbortController>) {
  return async (call: ServerWritableStream<unknown, unknown>): Promise<void> => {
    const gone = new AbortController();
    const { signal } = gone;
    streams.add(gone);
    call.once("cancelled", () => gone.abort());
    try {
      for await (const message of handler(call.request, signal) as AsyncIterable<unknown>) {
        if (signal.aborted) break;
        if (!call.write(message)) await once(call, "drain", { signal });
      }
      call.end();
    } catch (error) {
      if (signal.aborted) call.end();
      else call.emit("error", failure(error));
    } finally {
      streams.delete(gone);
    }
  };
}
