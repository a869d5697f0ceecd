import { nextCommand, noteResync, type Suspect, trackSuspects } from "../decide/failover/failed-writes.ts";
import type { DrbdMonitor } from "../drbd/monitor.ts";
import { type Clock, sleep } from "../runtime/clock.ts";
import { messageOf } from "../runtime/errors.ts";
import type { Logger } from "../runtime/log.ts";

export type ResyncOptions = {
  drbd: Pick<DrbdMonitor, "state" | "command">;
  clock: Clock;
  log: Logger;
  signal: AbortSignal;
};

const RETRY_MS = 30_000;

/** Makes replicas equal again after writes have failed on this node. Call the result at every change of DRBD. */
export function resyncFailedWrites({ drbd, clock, log, signal }: ResyncOptions): () => void {
  const suspects = new Map<string, Suspect>();
  const busy = new Set<string>();

  async function run(key: string, suspect: Suspect, args: string[]): Promise<void> {
    const { resource, peer } = suspect;
    const verifies = suspect.stage === "unverified";
    // Before the command, since the stream may show the verify before the command has ended.
    if (verifies) suspect.stage = "verifyOrdered";
    try {
      await drbd.command(args);
      if (!verifies) noteResync(suspects, key, args[0] === "invalidate-remote");
      log.info({ resource, peer, command: args[0] }, "resyncing writes that failed here");
    } catch (error) {
      // If the stream has shown a verify meanwhile, that was the operator's, which covers only a slice.
      if (verifies) suspect.stage = "unverified";
      log.warn({ resource, peer, error: messageOf(error) }, "cannot resync writes that failed here yet");
      await sleep(clock, RETRY_MS, signal);
    }
  }

  return function onChange(): void {
    const state = drbd.state();
    trackSuspects(suspects, state);
    if (!state || signal.aborted) return;
    for (const [key, suspect] of suspects) {
      const args = nextCommand(suspect, state);
      // One peer at a time, since a resync with one changes what differs from the next.
      if (!args || busy.has(suspect.resource)) continue;
      busy.add(suspect.resource);
      void run(key, suspect, args).then(() => {
        busy.delete(suspect.resource);
        onChange();
      });
    }
  };
}
