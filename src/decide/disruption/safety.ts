/** Whether a node can go down, or be removed, without harm to its volumes. An unknown state counts as harm. */
import type { QuorumSetting } from "../../linstor/model/quorum.ts";
import { counted } from "../../runtime/model/words.ts";
import { canSpare, isCurrent, isExclusive, keepsServing } from "../volumes/quorum.ts";
import { hasFailedDisk, isSilent, type Layout, type Replica, type Volume } from "../volumes/replicas.ts";

export type Blocker = {
  volume: string;
  /**
   * - `OnlyCopy`: it has no replica elsewhere, so no wait would help
   * - `TooFewVoters`: even in full health the others have no quorum, so no wait would help
   * - `UnprovenCopy`: another replica says that it is up to date, but cannot know
   */
  reason: "OnlyCopy" | "LastGoodCopy" | "UnprovenCopy" | "Quorum" | "TooFewVoters";
  message: string;
};

/** What is wrong with the replicas that are not on `node`, such as `node-2 is SyncTarget(46.86%)`. */
function peerFaults({ replicas }: Volume, node: string, out: ReadonlySet<string>): string {
  const others = replicas.filter((one) => one.node !== node);
  const faults = others.flatMap((one) => {
    if (one.leaving) return [`${one.node} is being evacuated, and drops it once it is copied and not in use there`];
    if (out.has(one.node)) return [`${one.node} is going down too`];
    return one.healthy ? [] : [`${one.node} is ${one.state}`];
  });
  return faults.join(", ") || `${replicas.map((one) => one.node).join(", ")} are not all connected`;
}

const isBehind = (one: Replica): boolean =>
  one.syncing || hasFailedDisk(one) || ["Outdated", "Inconsistent", "being deleted"].includes(one.state);

/** The other replicas that say they are up to date, and stay. */
function peerCopies({ replicas }: Volume, here: Replica, out: ReadonlySet<string>): Replica[] {
  return replicas.filter((one) => one !== here && one.diskful && one.healthy && !out.has(one.node));
}

/** Whether `copy` has every write that `here` has. Both sides of a cut link or a split brain can say UpToDate. */
function hasAllWrites(volume: Volume, copy: Replica, here: Replica): boolean {
  return isBehind(here) || copy.peers.has(here.node) || (!here.inUse && isCurrent(volume, copy));
}

function tooFewVoters(setting: QuorumSetting, { name, replicas }: Volume): string {
  const voters = replicas.filter(({ votes }) => votes);
  const disks = voters.filter(({ diskful }) => diskful).length;
  const { votes, upToDate } = setting;
  const rule = `quorum ${votes}${upToDate === "off" ? "" : ` and quorum-minimum-redundancy ${upToDate}`}`;
  const has = `${counted(disks, "replica")}${voters.length === disks ? " and no tie-breaker" : ""}`;
  const remedy = lacksTieBreaker(setting)
    ? "give it a tie-breaker on another node, or set its quorum to off"
    : "give it another replica, or lower that setting";
  return `${name} would lose quorum, since it has ${rule} with ${has}; ${remedy}`;
}

/** For a volume with `TooFewVoters`: whether a diskless node would be enough. */
export function lacksTieBreaker({ votes, upToDate }: QuorumSetting): boolean {
  return votes === "majority" && (upToDate === "off" || upToDate === 1);
}

/** For a volume with two disks and no tie-breaker, the text `stops whenever a or b is down`. Otherwise undefined. */
export function unbrokenTie({ quorum, replicas }: Volume): string | undefined {
  const voters = replicas.filter(({ votes }) => votes);
  if (!quorum || !lacksTieBreaker(quorum) || voters.length !== 2 || !voters.every(({ diskful }) => diskful))
    return undefined;
  const nodes = voters.map(({ node }) => node).sort();
  return `stops whenever ${nodes.join(" or ")} is down`;
}

/**
 * An evacuating replica can vanish during the outage. So this checks twice: with it disconnected, and with it deleted.
 */
function outageBlocker(volume: Volume, here: Replica, out: ReadonlySet<string>): Blocker | undefined {
  const leaving = volume.replicas.filter((one) => one.leaving && one !== here);
  if (leaving.length === 0) return blockerAmong(volume, here, out);
  const during = blockerAmong(volume, here, new Set([...out, ...leaving.map(({ node }) => node)]));
  if (during) return during;
  const after = blockerAmong(
    { ...volume, replicas: volume.replicas.filter((one) => !leaving.includes(one)) },
    here,
    out,
  );
  const message = `${volume.name} would lose quorum: ${peerFaults(volume, here.node, out)}`;
  return after && { volume: volume.name, reason: "Quorum", message };
}

function blockerAmong(volume: Volume, here: Replica, out: ReadonlySet<string>): Blocker | undefined {
  const { name, replicas, quorum } = volume;
  const { node } = here;
  const block = (reason: Blocker["reason"], message: string): Blocker => ({ volume: name, reason, message });
  const others = replicas.filter((one) => one !== here);
  if (!volume.replicated || !others.some(({ diskful }) => diskful)) {
    return here.diskful ? block("OnlyCopy", `${node} holds the only copy of ${name}`) : undefined;
  }
  if (!here.diskful && !here.votes) return undefined;

  const faults = (): string => peerFaults(volume, node, out);
  // Data that only an unreachable node has is unavailable already, and an outage does not destroy it.
  const serves = (copy: Replica): boolean => isSilent(here) || hasAllWrites(volume, copy, here);
  if (here.diskful && !peerCopies(volume, here, out).some(serves)) {
    return block("LastGoodCopy", `${name} has no other replica that is up to date: ${faults()}`);
  }
  if (!quorum) return block("Quorum", `${name} may lose quorum: LINSTOR does not say how that is set`);
  if (!canSpare(quorum, volume, node, "down")) return block("TooFewVoters", tooFewVoters(quorum, volume));

  const staying = others.filter((one) => !isSilent(one) && one.state !== "being deleted" && !out.has(one.node));
  const goesOn = (one: Replica): boolean => keepsServing(quorum, volume, one, staying);
  const users = staying.filter(({ inUse }) => inUse);
  if (staying.some(goesOn) && users.every(goesOn)) return undefined;
  if (quorum.votes !== "off") return block("Quorum", `${name} would lose quorum: ${faults()}`);
  return here.diskful ? block("Quorum", `${name} would be cut off from its data: ${faults()}`) : undefined;
}

function lossBlocker(volume: Volume, here: Replica, out: ReadonlySet<string>): Blocker | undefined {
  const { name, replicas } = volume;
  const { node } = here;
  const block = (reason: Blocker["reason"], message: string): Blocker => ({ volume: name, reason, message });
  const copies = peerCopies(volume, here, out);
  if (!here.diskful || copies.some((copy) => hasAllWrites(volume, copy, here))) return undefined;
  if (!replicas.some((one) => one !== here && one.diskful))
    return block("OnlyCopy", `${node} holds the only copy of ${name}`);
  if (copies.length === 0)
    return block("LastGoodCopy", `${name} has no other replica that is up to date: ${peerFaults(volume, node, out)}`);
  const doubt = isExclusive(volume) ? "has no quorum" : `no quorum kept ${node} from writing alone`;
  const claims = `${copies.map((one) => one.node).join(", ")} says UpToDate, but is cut off from it and ${doubt}`;
  return block("UnprovenCopy", `${name} may have writes that only ${node} holds: ${claims}`);
}

const blockers =
  (judge: typeof lossBlocker) =>
  (layout: Layout, node: string, out: ReadonlySet<string>): Blocker[] =>
    (layout.get(node) ?? []).flatMap((volume) => {
      const here = volume.replicas.find((one) => one.node === node);
      return (here && judge(volume, here, out)) ?? [];
    });

/** Why `node` may not go down for a while. `out` holds the other nodes that are down, or are about to be. */
export const outageBlockers = blockers(outageBlocker);

/** The volumes that would be left with no copy known to have every write if `node` were gone for good. */
export const lossBlockers = blockers(lossBlocker);

/** What is wrong with a replicated volume. Undefined if every replica is healthy and connected to every disk. */
export function degradation({ name, replicated, replicas: all }: Volume): string | undefined {
  if (!replicated) return undefined;
  const replicas = all.filter(({ replaced }) => !replaced);
  const sick = replicas.find(({ healthy }) => !healthy);
  if (sick) return `${name} is ${sick.state} on ${sick.node}`;
  const apart = (one: Replica): Replica | undefined =>
    replicas.find((peer) => peer !== one && peer.diskful && !one.peers.has(peer.node));
  const cutOff = replicas.find(apart);
  return cutOff && `${name} on ${cutOff.node} is not connected to ${apart(cutOff)?.node}`;
}

/** A volume that is in use on `node`, or that another node uses and that has its only disk there. */
export function openVolume(layout: Layout, node: string): string | undefined {
  return layout.get(node)?.find(({ replicas }) => {
    const onlyHere = replicas.every((one) => !one.diskful || one.node === node);
    return replicas.some((one) => one.inUse && (onlyHere || one.node === node));
  })?.name;
}

/** The replicas that DRBD connects to the one on `node`. Two diskless ones have no connection. */
export function peersOf({ replicas }: Volume, node: string): Replica[] {
  const hasDisk = replicas.some((one) => one.node === node && one.diskful);
  return replicas.filter((one) => one.node !== node && (hasDisk || one.diskful));
}

/**
 * Whether, for each of the node's volumes, every peer reports that it is not connected to it. Silence proves nothing:
 * after a restart of the controller, a satellite reports its disks before its connections. `stopped` are the nodes whose
 * pod is known to run no DRBD, and which therefore need not say so.
 */
export function isCutOff(layout: Layout, node: string, stopped: readonly string[] = []): boolean {
  return (layout.get(node) ?? []).every((volume) => {
    const peers = peersOf(volume, node);
    const isApart = (one: Replica): boolean => one.lostPeers.has(node) || (isSilent(one) && stopped.includes(one.node));
    return peers.some(({ healthy }) => healthy) && peers.every(isApart);
  });
}
