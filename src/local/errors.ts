/** The gRPC status codes that CSI, lvmd and `LogicalVolume.status.code` share. */
export const CODE = {
  cancelled: 1,
  unknown: 2,
  invalidArgument: 3,
  deadlineExceeded: 4,
  notFound: 5,
  alreadyExists: 6,
  resourceExhausted: 8,
  failedPrecondition: 9,
  aborted: 10,
  outOfRange: 11,
  unimplemented: 12,
  internal: 13,
  unavailable: 14,
} as const;

/** A refusal or failure whose message is fit for a claim's event: it says what failed, why, and the remedy. */
export class StorageError extends Error {
  readonly code: number;

  constructor(code: number, message: string) {
    super(message);
    this.code = code;
  }
}

export function codeOf(error: unknown): number {
  return error instanceof StorageError ? error.code : CODE.internal;
}
