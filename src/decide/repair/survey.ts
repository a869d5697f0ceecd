/** Which of a volume's replicas are lost, and which may be copied from. */

import type { LinstorPool } from "../../linstor/model/objects.ts";
import type { Diagnosis } from "../../reasons/catalogue.ts";
import { canSpare, isCurrent } from "../volumes/quorum.ts";
import type { Replica, Volume } from "../volumes/replicas.ts";
import { type Host, type Owner, type Policy, type Wish, wishOf } from "./facts.ts";
import { type Load, type Place, poolOf } from "./places.ts";
import { type Member, nodesOf, type PlacedVolume } from "./volumes.ts";

export type Facts = {
  /** In milliseconds since 1970. */
  now: number;
  policy: Policy;
  hosts: ReadonlyMap<string, Host>;
  volumes: ReadonlyMap<string, PlacedVolume>;
  owners: ReadonlyMap<string, Owner>;
  /** These two are keyed by `replicaKey`: replicas that have `seemsStuck` for too long, and what LINSTOR last refused. */
  stuck?: ReadonlySet<string>;
  refused?: ReadonlyMap<string, Diagnosis>;
  /** Nodes that have just lost a replica, which their pools' figures may not show yet. */
  freeing?: ReadonlySet<string>;
  /** Pools that have just been given replicas, and how many KiB they then hold. Their figures may not show that yet. */
  filled?: ReadonlyMap<LinstorPool, number>;
};

export const replicaKey = (volume: string, node: string): string => `${volume} ${node}`;

export type Survey = {
  volume: PlacedVolume;
  owner: Owner;
  wish: Wish;
  wanted: number;
  /** Their node has been down for too long, or their disk has failed. */
  lost: Member[];
  /** The others, and those of them that have a disk. */
  living: Member[];
  disks: Member[];
  /** The disks that are up to date, on a node that is online. */
  good: Member[];
  /** The disks that are known to have every acknowledged write. */
  sources: Member[];
};

/** A thin pool has no figures at all until it is first measured. */
export const hasFailed = (pool: LinstorPool | undefined): boolean => pool?.total_capacity === 0;

/** Of the volumes that are this cluster's. */
export function* surveysOf(facts: Facts): Iterable<Survey> {
  for (const [name, volume] of facts.volumes) {
    const owner = facts.owners.get(name);
    if (owner) yield surveyOf(facts, volume, owner);
  }
}

export function surveyOf(facts: Facts, volume: PlacedVolume, owner: Owner): Survey {
  const { hosts, now, stuck } = facts;
  const { replicas, name } = volume;
  const isLost = (one: Member): boolean => {
    const host = hosts.get(one.node);
    // With only its satellite down, DRBD still replicates to a node.
    if (!host?.online) return (host?.lostAt ?? Infinity) <= now && !replicas.some(({ peers }) => peers.has(one.node));
    // A disk that is not written to goes on saying UpToDate after its pool has failed.
    return (
      (one.diskful && (one.skipped || hasFailed(poolOf(host, one)))) || Boolean(stuck?.has(replicaKey(name, one.node)))
    );
  };
  const lost = replicas.filter((one) => one.votes && isLost(one));
  const living = replicas.filter((one) => !lost.includes(one));
  const disks = living.filter(({ diskful }) => diskful);
  const good = disks.filter(({ healthy, node }) => healthy && hosts.get(node)?.online);
  const wish = wishOf(volume, owner, facts.policy);
  const { work, count } = volume.record;
  // Only a new count shrinks a volume. Replicas that it had beyond its count may be there on purpose.
  const kept = wish.count !== count ? 0 : work ? (work.disks ?? 0) : disks.filter(({ leaving }) => !leaving).length;
  const usual = wish.wanted ?? work?.disks ?? Math.max(replicas.filter(({ diskful }) => diskful).length, 1);
  const wanted = Math.max(usual, kept);
  const sources = good.filter((one) => hasEveryWrite(volume, one));
  return { volume, owner, wish, wanted, lost, living, disks, good, sources };
}

/** `UpToDate` alone proves nothing: a replica that is cut off goes on saying so while it misses writes. */
export function hasEveryWrite(volume: Volume, one: Replica): boolean {
  const { quorum, replicas } = volume;
  if (!quorum) return false;
  const reaches = (peer: Replica): boolean => peer === one || one.peers.has(peer.node);
  if (isCurrent(volume, one) || replicas.every((peer) => !peer.diskful || reaches(peer))) return true;
  // A Primary that has lost quorum may have been succeeded, unless the others cannot have quorum without this disk.
  const isWriting = (user: Replica): boolean =>
    quorum.votes === "off" || user.serves === true || !canSpare(quorum, volume, one.node, "down");
  return replicas.some((user) => user.inUse && reaches(user) && isWriting(user));
}

export function hostsOfMembers({ hosts }: Facts, members: readonly Member[]): Host[] {
  return members.flatMap(({ node }) => hosts.get(node) ?? []);
}

/** The nodes that take new replicas, and have none of this volume unless it is one of `usable`. */
export function freeHosts(facts: Facts, { volume }: Survey, usable: readonly Member[]): Host[] {
  const taken = [...volume.deleted, ...nodesOf(volume.replicas.filter((one) => !usable.includes(one)))];
  return [...facts.hosts.values()].filter(
    ({ name, open }) => open && !taken.includes(name) && !facts.refused?.has(replicaKey(volume.name, name)),
  );
}

/** Where one more disk could go, if the one on `from` is to leave. */
export function placesFor(facts: Facts, load: Load, survey: Survey, from?: string): Place[] {
  const { volume, wish, living, disks, sources } = survey;
  const diskless = living.filter(({ diskful }) => !diskful);
  const staying = disks.filter(({ node }) => node !== from);
  // DRBD cannot mix every kind of pool.
  const kinds = new Set(sources.flatMap((one) => poolOf(facts.hosts.get(one.node), one)?.provider_kind ?? []));
  // A replica that was moved to the node that its claim avoids would be moved off again, without end.
  const isAvoided = ({ name }: Host): boolean => from !== undefined && name === wish.from;
  return load.places(
    volume,
    freeHosts(facts, survey, diskless).filter((host) => wish.allows(host) && !isAvoided(host)),
    hostsOfMembers(facts, staying),
    kinds,
  );
}
