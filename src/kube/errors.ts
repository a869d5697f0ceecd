import { parsedOrUndefined } from "../runtime/model/json.ts";
import { isRecord } from "./model/object.ts";

/** The API server answered, and refused. */
export class KubeError extends Error {
  readonly status: number;
  readonly reason: string;

  constructor(status: number, reason: string, message: string) {
    super(message);
    this.status = status;
    this.reason = reason;
  }

  /** From a `Status` object, or from whatever a proxy on the way sent instead. */
  static from(status: number, body: string, action: string): KubeError {
    const parsed = parsedOrUndefined(body);
    if (isRecord(parsed) && typeof parsed.message === "string") {
      return new KubeError(status, typeof parsed.reason === "string" ? parsed.reason : "", parsed.message);
    }
    return new KubeError(status, "", `${action} answered ${status}: ${body.trim().slice(0, 200)}`);
  }
}

export function hasStatus(error: unknown, ...statuses: number[]): error is KubeError {
  return error instanceof KubeError && statuses.includes(error.status);
}
