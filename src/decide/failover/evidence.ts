/** What this node's DRBD says about a peer. */
import { quorumFences } from "../../drbd/model/settings.ts";
import type { DrbdState, Peer, Resource } from "../../drbd/model/state.ts";

export type Loss = {
  resource: Resource;
  peer: Peer;
  /** Since when the peer has been lost and this node able to take over, both without a break. */
  since: number;
  /** Whether quorum is set up so that the peer cannot be writing. */
  fenced: boolean;
};

export function peerOf({ peers }: Resource, name: string): Peer | undefined {
  for (const peer of peers.values()) if (peer.name === name) return peer;
  return undefined;
}

/** The resources that this node could take over from the peer. */
export function lossesOf({ resources, settings }: DrbdState, peerName: string): Map<string, Loss> {
  const losses = new Map<string, Loss>();
  for (const resource of resources.values()) {
    const { name, promotableSince, suspendedSince, noQuorumSince } = resource;
    const [peer, options] = [peerOf(resource, peerName), settings.get(name)];
    if (peer?.lostSince === undefined || promotableSince === undefined || !options) continue;
    if (suspendedSince !== undefined || noQuorumSince !== undefined) continue;
    const since = Math.max(peer.lostSince, promotableSince);
    losses.set(name, { resource, peer, since, fenced: quorumFences(resource, options) });
  }
  return losses;
}

/** The peer was lost as Primary, and no node in sight has taken its place or could. */
export function isStranded(resource: Resource, peer: Peer): boolean {
  const roles = [resource.role, ...[...resource.peers.values()].map(({ role }) => role)];
  return peer.roleWhenLost === "Primary" && resource.promotableSince === undefined && !roles.includes("Primary");
}

/** The lost peers to look up in Kubernetes, each with a fingerprint that changes when the evidence does. */
export function suspects({ resources, settings }: DrbdState): Map<string, string> {
  const found = new Map<string, string>();
  for (const resource of resources.values()) {
    const { name, promotableSince, suspendedSince } = resource;
    for (const peer of resource.peers.values()) {
      if (peer.lostSince === undefined || (promotableSince === undefined && !isStranded(resource, peer))) continue;
      const evidence = [name, peer.lostSince, promotableSince, suspendedSince, settings.get(name)?.quorum];
      found.set(peer.name, `${found.get(peer.name) ?? ""}${evidence};`);
    }
  }
  return found;
}

// In the recordings, a survivor with a disk may promote at most 0.8 s after it has lost the Primary.
const HAND_OVER_MS = 3_000;

/** This node closed the connection itself, by command or after a split brain. */
export const isClosedHere = ({ connection }: Peer): boolean =>
  connection === "StandAlone" || connection === "Disconnecting";

/**
 * `may_promote` only says that nobody is Primary. That shows a live peer to be cut off only if it would be Primary
 * otherwise: a reader, or a block device that is not open, works on behind a single broken link.
 */
export function showsCutOff({ peer, since }: Loss, mountedForWriting: boolean): boolean {
  if (isClosedHere(peer)) return false;
  return peer.roleWhenLost === "Primary" && (mountedForWriting || since - (peer.lostSince ?? 0) <= HAND_OVER_MS);
}
