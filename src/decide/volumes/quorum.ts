/**
 * Who has quorum, after `calc_quorum` in DRBD's drbd_state.c. DRBD can also stop counting a disk that it knows to be
 * outdated or shut out. LINSTOR does not show that and a restart forgets it, so no forecast relies on it.
 */
import type { QuorumSetting, Threshold } from "../../linstor/model/quorum.ts";
import { hasFailedDisk, isSilent, type Replica, type Volume } from "./replicas.ts";

/** What one replica sees. Any connected disk is `present`, even if it is behind or has failed. */
type Tally = { disks: number; present: number; upToDate: number; diskless: number; disklessPresent: number };

type Sees = (one: Replica, peer: Replica) => boolean;

function needed(threshold: Threshold, voters: number): number {
  if (threshold === "majority") return Math.floor(voters / 2) + 1;
  return threshold === "all" ? voters : threshold === "off" ? 0 : threshold;
}

/** Diskless nodes make up for one vote among an even number of disks. They keep quorum, and never bring it back. */
export function isQuorum({ votes, upToDate }: QuorumSetting, tally: Tally, hadQuorum: boolean): boolean {
  if (votes === "off") return true;
  const { disks, present } = tally;
  if (present >= needed(votes, disks)) return tally.upToDate >= needed(upToDate, disks);
  // DRBD counts again without the disks that have left. Of a fixed number it is then still one short.
  const lasts = typeof votes !== "number" || present % 2 === 0;
  const tied = disks % 2 === 0 && present === needed(votes, disks) - 1;
  const backed = tally.disklessPresent >= needed("majority", tally.diskless);
  return hadQuorum && tied && lasts && backed && tally.upToDate >= needed(upToDate, present);
}

/** A replica whose satellite is silent, but which DRBD still reaches, is probably as good as it was. */
const seemsGood = (one: Replica): boolean => one.diskful && (one.healthy || isSilent(one));
const hasDisk = (one: Replica): boolean => one.diskful && !hasFailedDisk(one);
const reportsLink: Sees = (one, peer) => one.peers.has(peer.node) || (isSilent(one) && peer.peers.has(one.node));

function tallyOf(voters: Replica[], reached: Replica[], isUpToDate: (one: Replica) => boolean): Tally {
  const disksIn = (some: Replica[]): number => some.filter(({ diskful }) => diskful).length;
  const [disks, present] = [disksIn(voters), disksIn(reached)];
  const upToDate = disksIn(reached.filter(isUpToDate));
  return { disks, present, upToDate, diskless: voters.length - disks, disklessPresent: reached.length - present };
}

function hasQuorum(
  setting: QuorumSetting,
  replicas: Replica[],
  one: Replica,
  sees: Sees,
  had: (one: Replica) => boolean,
): boolean {
  const voters = replicas.filter(({ votes }) => votes);
  const counts = (own: Replica): boolean => {
    const reached = voters.filter((peer) => (peer === own ? hasDisk(own) : sees(own, peer)));
    return isQuorum(setting, tallyOf(voters, reached, seemsGood), had(own));
  };
  // A node without a disk also has the quorum of any up-to-date peer.
  return counts(one) || (!hasDisk(one) && replicas.some((peer) => seemsGood(peer) && sees(one, peer) && counts(peer)));
}

/** Whether `one` would go on serving with only `staying` left, by the links that both ends report. */
export function keepsServing(setting: QuorumSetting, { replicas }: Volume, one: Replica, staying: Replica[]): boolean {
  const sees: Sees = (a, b) => staying.includes(b) && a.peers.has(b.node) && b.peers.has(a.node);
  const hasData = staying.some((peer) => peer.diskful && peer.healthy && (peer === one || sees(one, peer)));
  return hasData && hasQuorum(setting, replicas, one, sees, ({ serves }) => serves !== false);
}

/** Whether the others, at their best, have quorum while `node` is down, or once it is `removed` and has no vote. */
export function canSpare(setting: QuorumSetting, { replicas }: Volume, node: string, how: "down" | "removed"): boolean {
  const others = replicas.filter((one) => one.votes && one.node !== node);
  const voters = how === "removed" ? others : replicas.filter(({ votes }) => votes);
  return isQuorum(
    setting,
    tallyOf(voters, others, () => true),
    true,
  );
}

/** Whether two parts of the volume can never both have quorum. */
export function isExclusive({ quorum, replicas }: Volume): boolean {
  const disks = replicas.filter(({ diskful, votes }) => diskful && votes).length;
  return quorum !== undefined && 2 * needed(quorum.votes, disks) > disks;
}

/** Whether no write can have been acknowledged without `one`: it is up to date, and has a quorum that shuts others out. */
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
