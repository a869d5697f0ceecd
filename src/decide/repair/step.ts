/**
 * One volume's next step. A disk is added before one is removed, and only one at a time: a new thin replica says
 * UpToDate until it meets the data, so two of them could agree with each other.
 */
import { recordOf } from "../../api/integrity.ts";
import { type Diagnosis, diagnosis } from "../../reasons/catalogue.ts";
import { some } from "../../runtime/model/words.ts";
import { faultOf } from "../integrity/jobs.ts";
import { canSpare } from "../volumes/quorum.ts";
import { fitsZones } from "../volumes/zones.ts";
import type { Host } from "./facts.ts";
import { isBroken, type Load, poolOf, sizeIn } from "./places.ts";
import { type Facts, freeHosts, hasFailed, hostsOfMembers, placesFor, replicaKey, type Survey } from "./survey.ts";
import { type Member, nodesOf } from "./volumes.ts";

export type Step =
  /** A new disk, or a disk for the diskless replica that is there. */
  | { act: "addDisk"; node: string; pool: string }
  /** `removeDisk` leaves a diskless replica behind. For `setAside` and `refill`, see `SET_ASIDE`, and for `reconnect`, `HAD_DISK`. */
  | { act: "addDiskless" | "remove" | "removeDisk" | "setAside" | "refill" | "reconnect"; node: string };

/** A step, or why there is none. With neither, the volume is as wanted. */
export type Verdict = { step?: Step | undefined; wait?: Diagnosis | undefined };

/** `voters` is how many the volume had when the work began. Without it, no surplus disk is removed. */
export type Goal = { from?: string | undefined; to?: string | undefined; voters?: number | undefined };

type Case = Survey & { facts: Facts; load: Load; goal: Goal };

const by =
  <T>(...ranks: ((item: T) => number | boolean)[]) =>
  (a: T, b: T): number =>
    ranks.reduce((order, rank) => order || Number(rank(a)) - Number(rank(b)), 0);

export const isFilling = (facts: Facts, one: Member): boolean =>
  Boolean(facts.hosts.get(one.node)?.online) && (one.changing || (one.diskful && !one.healthy && one.peers.size > 0));

export function nextStep(facts: Facts, load: Load, survey: Survey, goal: Goal): Verdict {
  const verdict = judge({ facts, load, goal, ...survey });
  const refusal = verdict.step && facts.refused?.get(replicaKey(survey.volume.name, verdict.step.node));
  return refusal ? { wait: refusal } : verdict;
}

function judge(now: Case): Verdict {
  const { facts, goal, wanted, lost, living, disks, good, sources } = now;
  const staying = disks.filter(({ node }) => node !== goal.from);
  const isShort = disks.length < wanted;
  const hasSurplus = goal.voters !== undefined && disks.length > wanted;
  const tie = lost.length === 0 && needsTieBreaker(now, disks) ? tieBreakerHosts(now, disks)[0] : undefined;
  const filling = living.filter((one) => isFilling(facts, one));
  const copying = (): Verdict => ({ wait: diagnosis("Copying", { nodes: some(nodesOf(filling)) }) });
  const stale = living.find(({ diskful, skipped, changing }) => !diskful && skipped && !changing);
  const isUnfinished = (one: Member): boolean =>
    one.changing || (one.diskful && !one.healthy && Boolean(facts.hosts.get(one.node)?.online));
  const isWorking = goal.voters !== undefined && (disks.length > wanted || living.some(isUnfinished));
  const forgotten = living.find(
    ({ diskful, hadDisk, inUse, peers }) => !diskful && hadDisk && !inUse && disks.every(({ node }) => peers.has(node)),
  );
  if (staying.length >= wanted && lost.length === 0 && !tie && !stale && !isWorking && !forgotten) return {};

  // LINSTOR's every change would wait for that satellite too.
  if (now.volume.late.length > 0) return { wait: diagnosis("WaitingForNode.hung", { node: some(now.volume.late) }) };
  // Replacing a side of a split, even one on a dead node, would be choosing the other.
  const fault = faultOf(recordOf(now.owner.pv));
  if (fault?.reason === "SplitBrain") return { wait: diagnosis(fault.reason, fault) };
  const [source] = sources;
  if (!source) return { wait: diagnosis("NoCurrentReplica", { detail: describeDisks(now) }) };
  const apart = living.find(
    (one) => facts.hosts.get(one.node)?.online && one !== source && !one.changing && !source.peers.has(one.node),
  );
  if (apart) return { wait: diagnosis("ReplicasDisconnected", { first: source.node, second: apart.node }) };
  if (stale) return { step: { act: "refill", node: stale.node } };
  const mended = mendDisk(now, source, filling.length === 0 && isShort);
  if (mended) return { step: mended };
  if (living.some(({ changing }) => changing)) return copying();

  const victim = hasSurplus ? victimOf(now) : undefined;
  const rest = disks.filter((one) => one !== victim);
  if (filling.some((one) => one !== victim)) return copying();
  if (!facts.policy.enabled && (lost.length > 0 || (goal.voters === undefined && (isShort || tie))))
    return { wait: diagnosis("RepairDisabled", {}) };
  if (isShort) return addDisk(now, undefined);

  // From here on nothing is urgent, so every disk that stays has to be there, and has to stay.
  const away = rest.find((one) => !good.includes(one) || !facts.hosts.get(one.node)?.reliable);
  const leaving = living.find(({ node }) => facts.hosts.get(node)?.evacuating);
  const awaited = away ?? (lost.length === 0 ? leaving : undefined);
  if (awaited) return { wait: diagnosis("WaitingForNode", { node: awaited.node }) };
  const [gone] = lost.toSorted(by(({ diskful }) => !diskful));
  // The replica that would go may be the only one that is right, even if its node is down.
  const losesData = gone ? gone.diskful && !facts.hosts.get(gone.node)?.online : victim || staying.length < wanted;
  if (fault && losesData) return { wait: diagnosis(fault.reason, fault) };
  if (gone) return remove(now, gone, disks);
  if (victim) return remove(now, victim, rest);
  if (staying.length < wanted) return addDisk(now, goal.from);
  if (forgotten) return { step: { act: "reconnect", node: forgotten.node } };
  return tie ? { step: { act: "addDiskless", node: tie.name } } : {};
}

function describeDisks({ volume, facts }: Case): string {
  const describe = ({ node, state, healthy }: Member): string =>
    !facts.hosts.get(node)?.online
      ? `${node} is down`
      : healthy
        ? `${node} says UpToDate, but may have missed writes`
        : `${node} is ${state.replace(/\(.*/, "")}`;
  return some(volume.replicas.filter(({ diskful }) => diskful).map(describe)) || "it has no disk";
}

function mendDisk({ facts, load, lost }: Case, source: Member, mayRefill: boolean): Step | undefined {
  for (const one of lost.filter(({ diskful, node }) => diskful && facts.hosts.get(node)?.online)) {
    const { node, awaitsPool } = one;
    const pool = poolOf(facts.hosts.get(node), one);
    if (hasFailed(pool) && !awaitsPool) return { act: "setAside", node };
    if (!awaitsPool || !pool?.total_capacity || isBroken(pool) || !mayRefill || !source.peers.has(node)) continue;
    if ([node, source.node].some((end) => load.copiesOn(end) >= facts.policy.maxCopiesPerNode)) continue;
    load.addCopy(node, source.node);
    return { act: "refill", node };
  }
  return undefined;
}

function addDisk(now: Case, from: string | undefined): Verdict {
  const { facts, load, volume, goal, wish, living, sources } = now;
  const isFree = (node: string): boolean => load.copiesOn(node) < facts.policy.maxCopiesPerNode;
  const isThere = ({ name }: Host): boolean => living.some(({ node }) => node === name);
  const isStrict = from !== undefined && from === wish.from && goal.to !== undefined;
  const places = placesFor(facts, load, now, from).filter(({ host }) => !isStrict || host.name === goal.to);
  const refusal = [...facts.hosts.keys()].flatMap((node) => facts.refused?.get(replicaKey(volume.name, node)) ?? [])[0];
  const where = isStrict ? `${goal.to} is no node` : "there is no other node";
  if (places.length === 0) return { wait: refusal ?? diagnosis("NoPlaceForReplica", { where }) };

  // DRBD counts a new disk's vote before it has connected. While another disk is away, that would cost the quorum.
  const isTight =
    volume.quorum?.votes !== "off" &&
    sources.some(({ serves }) => serves !== false) &&
    volume.replicas.some(
      (one) => one.diskful && !sources.some(({ node, peers }) => node === one.node || peers.has(one.node)),
    );
  const isUser = ({ name }: Host): boolean => living.some(({ node, inUse }) => inUse && node === name);
  const [place] = places.toSorted(
    by(
      ({ host }) => host.name === goal.from,
      ({ host }) => host.name !== goal.to,
      ({ host }) => isTight && !isThere(host),
      ({ host }) => !isFree(host.name),
      ({ host }) => !isUser(host),
    ),
  );
  const [source] = nodesOf(sources).sort(by((node) => load.copiesOn(node)));
  if (!place || !source || !isFree(source) || !isFree(place.host.name))
    return { wait: diagnosis("WaitingForTurn", {}) };
  const { host, pool } = place;
  load.addCopy(source, host.name);
  load.reserve(pool, sizeIn(pool, volume));
  if (isTight && !isThere(host)) return { step: { act: "addDiskless", node: host.name } };
  return { step: { act: "addDisk", node: host.name, pool: pool.storage_pool_name } };
}

/** The disk to give up: one that breaks a zone rule, is not up to date, or else is unused and in the fullest pool. */
function victimOf(now: Case): Member | undefined {
  const { facts, load, volume, goal, disks, good } = now;
  const breaksRules = (members: Member[]): boolean =>
    hostsOfMembers(facts, members).some((host, index, all) => !fitsZones(volume.filter, host, all.toSpliced(index, 1)));
  const fullness = (one: Member): number => {
    const pool = poolOf(facts.hosts.get(one.node), one);
    return pool ? Math.min(load.percent(pool), 100) : 0;
  };
  return disks.toSorted(
    by(
      ({ node }) => node !== goal.from,
      (one) => breaksRules(disks.filter((other) => other !== one)),
      (one) => good.includes(one),
      ({ inUse }) => inUse,
      (one) => -fullness(one),
    ),
  )[0];
}

/** Whether `disks` would be left without a diskless voter where they need one. */
function needsTieBreaker(now: Case, disks: Member[]): boolean {
  const { volume, living } = now;
  const isTieBreaker = (one: Member): boolean => !one.diskful && one.votes && mayBreakTie(now, one.node, disks);
  return volume.breaksTies && disks.length > 0 && disks.length % 2 === 0 && !living.some(isTieBreaker);
}

function mayBreakTie({ facts, volume }: Case, node: string, disks: Member[]): boolean {
  const host = facts.hosts.get(node);
  return host !== undefined && fitsZones(volume.filter, host, hostsOfMembers(facts, disks), true);
}

function tieBreakerHosts(now: Case, disks: Member[]): Host[] {
  const hosts = freeHosts(now.facts, now, []).filter(({ name }) => mayBreakTie(now, name, disks));
  // Spread by the volume's name, which needs no count of the tie-breakers that each node has.
  const start = [...now.volume.name].reduce((sum, letter) => sum + letter.charCodeAt(0), 0) % hosts.length;
  return hosts.slice(start);
}

function remove(now: Case, one: Member, rest: Member[]): Verdict {
  const { facts, volume, goal, wish, living, sources } = now;
  const { node } = one;
  const host = facts.hosts.get(node);
  const isWhole = rest.every((disk) => rest.every((peer) => peer === disk || disk.peers.has(peer.node)));
  if (!isWhole || !rest.some((disk) => sources.includes(disk)))
    return { wait: diagnosis("WaitingForNode", { node: some(nodesOf(rest)) }) };
  if (volume.quorum && !canSpare(volume.quorum, { ...volume, replicas: rest }, node, "removed"))
    return {
      wait: diagnosis("TooFewVoters", { stop: `Without ${node} it would stop`, votes: `${volume.quorum.votes}` }),
    };
  if (one.inUse && one.healthy && wish.isLocalOnly) return { wait: diagnosis("ReplicaInUse", { node }) };

  const needsVote = needsTieBreaker(now, rest);
  const canStay = one.diskful && host?.online === true;
  if (needsVote && !(canStay && mayBreakTie(now, node, rest))) {
    const [other] = tieBreakerHosts(now, rest);
    if (other) return { step: { act: "addDiskless", node: other.name } };
  }
  // Even a dead voter is worth keeping: its node may return.
  const voters = living.filter((other) => other !== one && other.votes).length;
  const isVoteNeeded = needsVote && voters < Math.min(goal.voters ?? Infinity, rest.length + 1);
  if (isVoteNeeded && !canStay) return { wait: diagnosis("NoPlaceForTieBreaker", { node }) };
  return { step: { act: canStay && (isVoteNeeded || one.inUse) ? "removeDisk" : "remove", node } };
}
