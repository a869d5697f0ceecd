import { Status } from "../csi/status.ts";

/** A refusal or failure whose message is fit for a claim's event: it says what failed, why, and the remedy. */
export class StorageError extends Error {
  readonly code: number;

  constructor(code: number, message: string) {
    super(message);
    this.code = code;
  }
}

export function codeOf(error: unknown): number {
  return error instanceof StorageError ? error.code : Status.internal;
}
