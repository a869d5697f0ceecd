import { perTerm, type State } from "../../manager/context.ts";
import type { AppliedResult } from "../../manager/objects.ts";
import { namesIn } from "../../manager/watch.ts";

export type SatelliteResult = AppliedResult & {
  /** A DaemonSet that is no longer wanted. Deleting it stops a satellite, so that is left to the rollout. */
  retired?: string | undefined;
  valid: boolean;
  /** The pod still mounts the directory of a pool that is no longer configured. */
  unconfiguredMounts?: boolean;
};

/** By node. A node that is missing has not been reconciled yet. */
export const satelliteResults = perTerm(() => new Map<string, SatelliteResult>());

/** The satellites whose objects may change when LINSTOR begins or ceases to answer, or else all others. */
export function waitingForLinstor(state: State, waiting: boolean): string[] {
  const results = satelliteResults(state);
  const waits = (name: string): boolean => !results.has(name) || Boolean(results.get(name)?.unconfiguredMounts);
  return namesIn(state.caches.satellites).filter((name) => waits(name) === waiting);
}
