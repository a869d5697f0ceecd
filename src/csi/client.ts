import { resolve } from "node:path";
import type { DescMessage, DescMethod, DescService, MessageInitShape, MessageShape } from "@bufbuild/protobuf";
import { Client, credentials, type ServiceError } from "@grpc/grpc-js";
import { RpcError } from "./status.ts";
import { checkSocketPath, definitionOf } from "./wire.ts";

export type CallOptions = { signal?: AbortSignal | undefined; timeoutMs?: number | undefined };

type CallOf<M> = M extends { input: infer I extends DescMessage; output: infer O extends DescMessage }
  ? (
      request: MessageInitShape<I>,
      options?: CallOptions,
    ) => M extends { methodKind: "server_streaming" } ? AsyncIterable<MessageShape<O>> : Promise<MessageShape<O>>
  : never;

/** A call that fails throws an `RpcError` with the server's code and message. */
export type RpcClient<S extends DescService> = { [Name in keyof S["method"]]: CallOf<S["method"][Name]> } & {
  close(): void;
};

/** Connects at the first call, and again whenever the connection was lost. */
export function dial<S extends DescService>(socket: string, service: S): RpcClient<S> {
  const client = new Client(`unix:${checkSocketPath(resolve(socket))}`, credentials.createInsecure(), {
    "grpc.default_authority": "localhost",
    "grpc.enable_channelz": 0,
    "grpc.enable_http_proxy": 0,
    "grpc.use_local_subchannel_pool": 1,
    "grpc.initial_reconnect_backoff_ms": 100,
    "grpc.max_reconnect_backoff_ms": 1000,
  });
  const calls = service.methods.map((method) => [
    method.localName,
    (request: object, options: CallOptions = {}) =>
      (method.methodKind === "unary" ? unary : streaming)(client, method, request, options),
  ]);
  return { ...Object.fromEntries(calls), close: () => client.close() };
}

const deadline = ({ timeoutMs }: CallOptions): { deadline: number } => ({
  deadline: Date.now() + (timeoutMs ?? Number.POSITIVE_INFINITY),
});

function unary(client: Client, method: DescMethod, request: object, options: CallOptions): Promise<unknown> {
  const { path, requestSerialize: encode, responseDeserialize: decode } = definitionOf(method);
  return new Promise((resolve, reject) => {
    options.signal?.throwIfAborted();
    const cancel = (): void => call.cancel();
    const call = client.makeUnaryRequest(path, encode, decode, request, deadline(options), (error, response) => {
      options.signal?.removeEventListener("abort", cancel);
      if (error) reject(new RpcError(error.code, error.details));
      else resolve(response);
    });
    options.signal?.addEventListener("abort", cancel);
  });
}

async function* streaming(
  client: Client,
  method: DescMethod,
  request: object,
  options: CallOptions,
): AsyncIterable<unknown> {
  const { path, requestSerialize: encode, responseDeserialize: decode } = definitionOf(method);
  options.signal?.throwIfAborted();
  const call = client.makeServerStreamRequest(path, encode, decode, request, deadline(options));
  const cancel = (): void => call.cancel();
  options.signal?.addEventListener("abort", cancel);
  // Cancelling raises an error too, by which time nobody may be reading.
  call.on("error", () => {});
  try {
    yield* call;
  } catch (error) {
    const { code, details } = error as ServiceError;
    throw new RpcError(code, details);
  } finally {
    options.signal?.removeEventListener("abort", cancel);
    cancel();
  }
}
