import { perTerm } from "../../manager/context.ts";
import type { AppliedResult } from "../../manager/objects.ts";

export type SatelliteResult = AppliedResult & {
  /** A DaemonSet that is no longer wanted. Deleting it stops a satellite, so that is left to the rollout. */
  retired?: string | undefined;
  valid: boolean;
  /** The pod still mounts the directory of a pool that is no longer configured. */
  unconfiguredMounts?: boolean;
};

/** By node. A node that is missing has not been reconciled yet. */
export const satelliteResults = perTerm(() => new Map<string, SatelliteResult>());

/** Whether the satellite's objects may change when LINSTOR begins or ceases to answer. */
export function waitsForLinstor(result: SatelliteResult | undefined): boolean {
  return !result || Boolean(result.unconfiguredMounts);
}
