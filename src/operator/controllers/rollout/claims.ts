/** Records a step that no wave and no drain may begin beside. `decide/disruption/claims.ts` has the rules. */

import { CLAIMS, isClaimed, waveInTheWay, withClaim } from "../../../decide/disruption/claims.ts";
import { messageOf } from "../../../runtime/errors.ts";
import type { Cluster, Context } from "../../manager/context.ts";
import { annotateCluster } from "../../manager/requests.ts";
import { rolloutResult } from "./results.ts";

const ATTEMPTS = 5;
type Obstacle = (cluster: Cluster) => string | undefined;

/**
 * Holds back waves and drains until `release`, or for `forMs` if that never comes. Gives what is in the way instead, if
 * anything is. Drains that were allowed before show in `drainResult` afterwards, so judge the step only then.
 */
export function claim(context: Context, what: string, forMs: number): Promise<string | undefined> {
  return write(context, what, forMs, ({ status }) =>
    waveInTheWay(rolloutResult(context).restarting ?? status?.rollout?.nodes ?? []),
  );
}

/** Ends a claim, or for a call that may still be at work shortens it to `afterMs`. Never fails: the claim runs out. */
export async function release(context: Context, what: string, afterMs = 0): Promise<void> {
  const cluster = context.caches.cluster();
  if (!cluster || !isClaimed(cluster, what, context.clock.date())) return;
  const problem = await write(context, what, afterMs).catch(messageOf);
  if (problem) context.log.debug({ claim: what, error: problem }, "cannot end a claim");
}

async function write(context: Context, what: string, forMs: number, obstacle?: Obstacle): Promise<string | undefined> {
  const { caches, client, clock, signal } = context;
  let cluster = caches.cluster();
  for (let attempt = 0; cluster && attempt < ATTEMPTS; attempt++) {
    const why = obstacle?.(cluster);
    if (why) return why;
    const stored = await annotateCluster(context, cluster, { [CLAIMS]: withClaim(cluster, what, forMs, clock.date()) });
    if (stored) return void caches.clusters.note(stored);
    cluster = await client.get(caches.clusters.resource, cluster.metadata, { signal });
  }
  return "waiting for the LinstorCluster, which others keep changing";
}
