/**
 * When a cut-off Primary fails its pending writes, some are on its own disk and on no other. If it reconnects before
 * anybody else has written, DRBD finds the same data generation on both sides, clears its bitmap and copies nothing.
 * Both replicas then say `UpToDate`, and a read gives other data from each. A verify finds those blocks again.
 */
import type { DrbdState, Resource } from "../../drbd/model/state.ts";

/** One volume of a resource, which may differ from one peer's. */
export type Suspect = {
  resource: string;
  volume: string;
  peer: string;
  /** Only while it is `disconnected` does DRBD's bitmap still hold the blocks. */
  stage: "disconnected" | "unverified" | "verifyOrdered" | "verifying" | "verified";
  /** Whether another peer has this node's version of the blocks already. */
  spread: boolean;
};

/** By `RESOURCE/VOLUME/PEER`. */
type Suspects = Map<string, Suspect>;

const AS_TARGET = /^(WFBitMapT|WFSyncUUID|StartingSyncT|SyncTarget|PausedSyncT)$/;
const AS_SOURCE = /^(WFBitMapS|StartingSyncS|SyncSource|PausedSyncS)$/;

function failsWrites({ name, role, failingSince, noQuorumSince }: Resource, { settings }: DrbdState): boolean {
  if (failingSince !== undefined) return true;
  return role === "Primary" && noQuorumSince !== undefined && settings.get(name)?.onNoQuorum === "io-error";
}

const replicationOf = ({ resource, volume, peer }: Suspect, drbd: DrbdState): string | undefined =>
  drbd.resources.get(resource)?.peers.get(peer)?.devices.get(volume)?.replication;

/** The keys of all suspects of the same volume. */
const siblingsOf = (suspects: Suspects, key: string): string[] =>
  [...suspects.keys()].filter((other) => other.startsWith(key.slice(0, key.lastIndexOf("/") + 1)));

/** Ends a suspicion, once a resync with that peer has begun that covers the blocks. */
export function noteResync(suspects: Suspects, key: string, asSource: boolean): void {
  suspects.delete(key);
  for (const other of siblingsOf(suspects, key)) {
    const sibling = suspects.get(other);
    if (sibling && asSource) sibling.spread = true;
  }
}

/** Brings `suspects` up to date. It has to see every change of `drbd`, which is undefined while changes are missed. */
export function trackSuspects(suspects: Suspects, drbd: DrbdState | undefined): void {
  for (const [key, suspect] of suspects) {
    const replication = drbd ? replicationOf(suspect, drbd) : "Off";
    if (replication === undefined) suspects.delete(key);
    else if (suspect.stage !== "disconnected") suspect.stage = nextStage(suspect.stage, replication);
    else if (replication === "Established") suspect.stage = "unverified";
    else if (AS_TARGET.test(replication)) for (const other of siblingsOf(suspects, key)) suspects.delete(other);
    else if (AS_SOURCE.test(replication)) noteResync(suspects, key, true);
  }
  if (!drbd) return;
  for (const resource of drbd.resources.values()) {
    if (!failsWrites(resource, drbd)) continue;
    for (const [peer, { client, devices }] of resource.peers) {
      for (const [volume, { replication }] of devices) {
        const key = `${resource.name}/${volume}/${peer}`;
        if (client || replication !== "Off" || resource.devices.get(volume)?.disk !== "UpToDate") continue;
        if (!suspects.has(key))
          suspects.set(key, { resource: resource.name, volume, peer, stage: "disconnected", spread: false });
      }
    }
  }
}

function nextStage(stage: Suspect["stage"], replication: string): Suspect["stage"] {
  if (replication === "VerifyS") return stage === "verifyOrdered" ? "verifying" : stage;
  if (replication === "Established") return stage === "verifying" ? "verified" : stage;
  return "unverified";
}

/**
 * The arguments of the `drbdsetup` that is due, if any. Nobody was told that those writes succeeded, so either side's
 * blocks are right. The side that a workload may have read since is kept.
 */
export function nextCommand(suspect: Suspect, drbd: DrbdState): string[] | undefined {
  const { resource, volume, peer, stage, spread } = suspect;
  const { role, devices, peers } = drbd.resources.get(resource) ?? {};
  const [own, other] = [devices?.get(volume), peers?.get(peer)?.devices.get(volume)];
  if (own?.disk !== "UpToDate" || other?.disk !== "UpToDate" || other.replication !== "Established") return undefined;
  if (stage === "unverified") return ["verify", "--start=0", "--", resource, peer, volume];
  if (stage !== "verified") return undefined;
  return role === "Primary" || spread
    ? ["invalidate-remote", "--reset-bitmap=no", "--", resource, peer, volume]
    : ["invalidate", "--reset-bitmap=no", `--sync-from-peer-node-id=${peer}`, "--", own.minor];
}
