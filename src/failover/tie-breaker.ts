import { nextToMeet, trackUnmet, type Unmet } from "../decide/failover/tie-breaker.ts";
import { sleep } from "../runtime/clock.ts";
import { messageOf } from "../runtime/errors.ts";
import type { ResyncOptions } from "./failed-writes.ts";

/** Lets LINSTOR finish its change, and the stream show what the last command did. */
const PAUSE_MS = 1_000;
const RETRY_MS = 30_000;

/** Gives a replica that has given up its disk its vote back. Call the result at every change of DRBD. */
export function restoreVotes({ drbd, clock, log, signal }: ResyncOptions): () => void {
  const unmet: Unmet = new Map();
  const busy = new Set<string>();

  async function reconnect(resource: string): Promise<void> {
    await sleep(clock, PAUSE_MS, signal);
    const peer = nextToMeet(unmet, drbd.state(), resource);
    if (!peer || signal.aborted) return;
    try {
      await drbd.command(["disconnect", "--", resource, peer]);
      await drbd.command(["connect", "--", resource, peer]);
      log.info({ resource, peer }, "connecting anew, to count as a tie-breaker");
    } catch (error) {
      log.warn({ resource, peer, error: messageOf(error) }, "cannot connect anew to count as a tie-breaker");
      await sleep(clock, RETRY_MS, signal);
    }
  }

  return function onChange(): void {
    const state = drbd.state();
    if (!state || signal.aborted) return;
    trackUnmet(unmet, state);
    for (const resource of unmet.keys()) {
      if (busy.has(resource) || !nextToMeet(unmet, state, resource)) continue;
      busy.add(resource);
      void reconnect(resource).then(() => {
        busy.delete(resource);
        onChange();
      });
    }
  };
}
