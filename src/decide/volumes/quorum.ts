/**
 * Who has quorum, after `calc_quorum` in DRBD's drbd_state.c. DRBD can also stop counting a disk that it knows to be
 * outdated or shut out. LINSTOR does not show that and a restart forgets it, so no forecast relies on it.
 */
import type { QuorumSetting, Threshold } from "../../linstor/model/quorum.ts";
import { hasFailedDisk, isSilent, type Replica, type Volume } from "./replicas.ts";

/** What one replica sees. Any connected disk is `present`, even if it is behind or has failed. */
type VoteCount = { disks: number; present: number; upToDate: number; diskless: number; disklessPresent: number };

type IsConnected = (one: Replica, peer: Replica) => boolean;

function needed(threshold: Threshold, voters: number): number {
  if (threshold === "majority") return Math.floor(voters / 2) + 1;
  return threshold === "all" ? voters : threshold === "off" ? 0 : threshold;
}

/** Diskless nodes make up for one vote among an even number of disks. They keep quorum, and never bring it back. */
export function isQuorum({ votes, upToDate }: QuorumSetting, count: VoteCount, hadQuorum: boolean): boolean {
  if (votes === "off") return true;
  const { disks, present } = count;
  if (present >= needed(votes, disks)) return count.upToDate >= needed(upToDate, disks);
  // DRBD then recounts without the absent disks. If quorum is a fixed number, it is still one vote short.
  const lasts = typeof votes !== "number" || present % 2 === 0;
  const tied = disks % 2 === 0 && present === needed(votes, disks) - 1;
  const backed = count.disklessPresent >= needed("majority", count.diskless);
  return hadQuorum && tied && lasts && backed && count.upToDate >= needed(upToDate, present);
}

/** A replica whose satellite is silent, but which DRBD still reaches, is probably as good as it was. */
const seemsGood = (one: Replica): boolean => one.diskful && (one.healthy || isSilent(one));
const hasDisk = (one: Replica): boolean => one.diskful && !hasFailedDisk(one);
const reportsLink: IsConnected = (one, peer) => one.peers.has(peer.node) || (isSilent(one) && peer.peers.has(one.node));

function countVotes(voters: Replica[], reached: Replica[], isUpToDate: (one: Replica) => boolean): VoteCount {
  const disksIn = (some: Replica[]): number => some.filter(({ diskful }) => diskful).length;
  const [disks, present] = [disksIn(voters), disksIn(reached)];
  const upToDate = disksIn(reached.filter(isUpToDate));
  return { disks, present, upToDate, diskless: voters.length - disks, disklessPresent: reached.length - present };
}

function hasQuorum(
  setting: QuorumSetting,
  replicas: Replica[],
  one: Replica,
  isConnected: IsConnected,
  had: (one: Replica) => boolean,
): boolean {
  const voters = replicas.filter(({ votes }) => votes);
  const counts = (own: Replica): boolean => {
    const reached = voters.filter((peer) => (peer === own ? hasDisk(own) : isConnected(own, peer)));
    return isQuorum(setting, countVotes(voters, reached, seemsGood), had(own));
  };
  // A node without a disk also has the quorum of any up-to-date peer.
  return (
    counts(one) || (!hasDisk(one) && replicas.some((peer) => seemsGood(peer) && isConnected(one, peer) && counts(peer)))
  );
}

/** Whether `one` would go on serving with only `staying` left, by the links that both ends report. */
export function keepsServing(setting: QuorumSetting, { replicas }: Volume, one: Replica, staying: Replica[]): boolean {
  const isConnected: IsConnected = (a, b) => staying.includes(b) && a.peers.has(b.node) && b.peers.has(a.node);
  const hasData = staying.some((peer) => peer.diskful && peer.healthy && (peer === one || isConnected(one, peer)));
  return hasData && hasQuorum(setting, replicas, one, isConnected, ({ serves }) => serves !== false);
}

/**
 * Whether the other replicas, if all were healthy, would have quorum with `node` down, or removed and without a vote.
 */
export function canSpare(setting: QuorumSetting, { replicas }: Volume, node: string, how: "down" | "removed"): boolean {
  const others = replicas.filter((one) => one.votes && one.node !== node);
  const voters = how === "removed" ? others : replicas.filter(({ votes }) => votes);
  return isQuorum(
    setting,
    countVotes(voters, others, () => true),
    true,
  );
}

/** Whether two parts of the volume can never both have quorum. */
export function isExclusive({ quorum, replicas }: Volume): boolean {
  const disks = replicas.filter(({ diskful, votes }) => diskful && votes).length;
  return quorum !== undefined && 2 * needed(quorum.votes, disks) > disks;
}

/** Whether `one` has every acknowledged write: it is up to date, and has a quorum that no other part can have too. */
export function isCurrent(volume: Volume, one: Replica): boolean {
  const { quorum, replicas } = volume;
  if (!quorum || !one.diskful || !one.healthy || !isExclusive(volume)) return false;
  return one.serves ?? hasQuorum(quorum, replicas, one, reportsLink, () => false);
}

const STOPPAGES = {
  NoGoodReplica: "has no up-to-date replica within reach",
  NoQuorum: "has no quorum",
  IoRefused: "refuses I/O",
};
export type Stoppage = { reason: keyof typeof STOPPAGES; message: string };

/** Why I/O on `one` hangs or fails now. */
function stoppageOn({ quorum, replicas }: Volume, one: Replica): Stoppage["reason"] | undefined {
  if (one.serves) return undefined;
  if (!replicas.some((peer) => seemsGood(peer) && (peer === one || reportsLink(one, peer)))) return "NoGoodReplica";
  if (quorum && !hasQuorum(quorum, replicas, one, reportsLink, ({ serves }) => serves !== false)) return "NoQuorum";
  return one.serves === false ? "IoRefused" : undefined;
}

/**
 * Why the volume cannot be used, such as `has no quorum on node-1`: on `from`, or else where it is in use, or else
 * anywhere. Undefined if it can, or if nobody reports.
 */
export function stoppage(volume: Volume, from?: Replica): Stoppage | undefined {
  const reporting = volume.replicas.filter((one) => !isSilent(one));
  const users = from && !isSilent(from) ? [from] : reporting.filter(({ inUse }) => inUse);
  const views = users.length > 0 ? users : reporting.toSorted((a, b) => Number(seemsGood(b)) - Number(seemsGood(a)));
  const reasons = views.map((one) => stoppageOn(volume, one));
  const [reason] = reasons;
  if (!reason || reasons.includes(undefined)) return undefined;
  return { reason, message: users[0] ? `${STOPPAGES[reason]} on ${users[0].node}` : STOPPAGES[reason] };
}
