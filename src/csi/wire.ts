import { create, type DescMessage, type DescMethod, fromBinary, toBinary } from "@bufbuild/protobuf";
import type { MethodDefinition } from "@grpc/grpc-js";

/** Linux's limit. Node would cut a longer path short without a word. */
const LONGEST_SOCKET_PATH = 107;

export function checkSocketPath(path: string): string {
  if (Buffer.byteLength(path) <= LONGEST_SOCKET_PATH) return path;
  throw new Error(`the socket path ${path} is longer than ${LONGEST_SOCKET_PATH} bytes; use a shorter one`);
}

/** A generated method in the form that grpc-js takes. */
export function definitionOf(method: DescMethod): MethodDefinition<object, object> {
  const encode = (schema: DescMessage) => (value: object) =>
    Buffer.from(toBinary(schema, create(schema, { ...value })));
  const decode = (schema: DescMessage) => (bytes: Buffer) => fromBinary(schema, bytes, { readUnknownFields: false });
  return {
    path: `/${method.parent.typeName}/${method.name}`,
    requestStream: false,
    responseStream: method.methodKind === "server_streaming",
    requestSerialize: encode(method.input),
    requestDeserialize: decode(method.input),
    responseSerialize: encode(method.output),
    responseDeserialize: decode(method.output),
  };
}
