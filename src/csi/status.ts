/** gRPC's status codes, which CSI, lvmd and `LogicalVolume.status.code` share. */
export const Status = {
  ok: 0,
  cancelled: 1,
  unknown: 2,
  invalidArgument: 3,
  deadlineExceeded: 4,
  notFound: 5,
  alreadyExists: 6,
  permissionDenied: 7,
  resourceExhausted: 8,
  failedPrecondition: 9,
  aborted: 10,
  outOfRange: 11,
  unimplemented: 12,
  internal: 13,
  unavailable: 14,
  dataLoss: 15,
  unauthenticated: 16,
} as const;

export class RpcError extends Error {
  readonly code: number;

  constructor(code: number, message: string) {
    super(message);
    this.code = code;
  }
}

/** Any error whose `code` is one of gRPC's keeps it. All else is INTERNAL. */
export function statusOf(error: unknown): number {
  // A DOMException, as from an aborted signal, has numeric codes of its own.
  if (!(error instanceof Error) || error instanceof DOMException || !("code" in error)) return Status.internal;
  return Object.values(Status).find((code) => code !== Status.ok && code === error.code) ?? Status.internal;
}
