/** The rules of a simulated DRBD resource, after the recordings of DRBD 9.3 in test/fixtures/drbd. */

export type Replica = {
  node: string;
  id: number;
  diskless: boolean;
  up: boolean;
  open: boolean;
  primary: boolean;
  failing: boolean;
  quorum: boolean;
  /** It has missed writes. */
  stale: boolean;
  /**
   * It knows that it has missed writes, from an up-to-date peer or a tie-breaker. Until then its disk says UpToDate.
   */
  outdated: boolean;
  /** It wrote on without the only other disk, and so keeps quorum whatever else it loses. */
  alone: boolean;
  /** The peers that it takes to be connected. It learns of a loss only at its next ping. */
  sees: Set<Replica>;
  /** Those of them that were Primary when it last heard from them. */
  primaries: Set<Replica>;
};

export type SimulatedResource = { name: string; quorum: boolean; onNoQuorum: string; replicas: Replica[] };

/** Whether packets pass between the two, and both ends still hold the connection. */
export type IsLinkUp = (a: Replica, b: Replica) => boolean;

const disks = (replicas: Iterable<Replica>): Replica[] => [...replicas].filter(({ diskless }) => !diskless);
const hasData = (replica: Replica): boolean => disks([replica, ...replica.sees]).some(({ stale }) => !stale);

/** LINSTOR configures no connection between two diskless nodes. */
export const arePeers = (a: Replica, b: Replica): boolean => a !== b && !(a.diskless && b.diskless);

/** A write waits for every peer that counts as connected, so a loss not yet noticed blocks it too. */
export function isWritable(replica: Replica, carries: IsLinkUp): boolean {
  const { up, primary, quorum, sees } = replica;
  return up && primary && quorum && hasData(replica) && [...sees].every((peer) => carries(replica, peer));
}

export function mayPromote(replica: Replica, { replicas, quorum }: SimulatedResource, carries: IsLinkUp): boolean {
  const informants = [replica, ...[...replica.sees].filter((peer) => carries(replica, peer))];
  if (!replica.up || !replica.quorum || replica.failing || !hasData(replica)) return false;
  // Without quorum, nothing tells one side that the other still writes.
  return (
    !informants.some(({ primary, primaries }) => primary || primaries.size > 0) &&
    !(quorum && replicas.some((each) => isWritable(each, carries)))
  );
}

export function settle(resource: SimulatedResource, carries: IsLinkUp): void {
  const all = disks(resource.replicas);
  for (const replica of resource.replicas) {
    const reached = disks([replica, ...replica.sees]);
    // A tie-breaker keeps quorum, but does not bring it back.
    const tie = reached.length * 2 === all.length && replica.quorum && reached.length <= replica.sees.size;
    replica.alone &&= replica.up && reached.length < all.length;
    replica.quorum = replica.up && (!resource.quorum || reached.length * 2 > all.length || tie || replica.alone);
  }
  for (const replica of resource.replicas.filter(({ diskless }) => diskless)) {
    // It has the quorum of any up-to-date peer, even if it has only just joined.
    replica.quorum ||= disks(replica.sees).some((peer) => peer.quorum && !peer.stale && carries(replica, peer));
  }
  for (const replica of resource.replicas) {
    const seesOtherPrimary = [...replica.sees].some((peer) => peer.primary && carries(replica, peer));
    if (replica.primary && seesOtherPrimary && replica.stale) Object.assign(replica, { primary: false, failing: true });
  }
  for (const replica of resource.replicas) {
    const isPrimary = (peer: Replica): boolean => (carries(replica, peer) ? peer.primary : replica.primaries.has(peer));
    replica.primaries = new Set([...replica.sees].filter(isPrimary));
  }
  const writer = resource.quorum ? resource.replicas.find((replica) => isWritable(replica, carries)) : undefined;
  for (const replica of resource.replicas) {
    if (writer) replica.stale = replica !== writer && !writer.sees.has(replica);
    else if ([...replica.sees].some((peer) => !peer.stale && !peer.diskless && carries(replica, peer))) {
      replica.stale = false;
    }
  }
  for (const replica of resource.replicas) {
    const told = [...replica.sees].some((peer) => carries(replica, peer) && (!peer.stale || peer.diskless));
    replica.outdated = replica.stale && (replica.outdated || told);
  }
  if (writer) writer.alone = all.length === 2 && !writer.diskless && disks(writer.sees).length === 0;
}

const yesNo = (value: boolean): string => (value ? "yes" : "no");

/** What `events2` says of a replica: for each object, its state. */
export function describe(replica: Replica, resource: SimulatedResource, carries: IsLinkUp): Map<string, string> {
  const objects = new Map<string, string>();
  if (!replica.up) return objects;
  const name = `name:${resource.name}`;
  const role = (primary: boolean): string => (primary ? "Primary" : "Secondary");
  const disk = ({ diskless, outdated }: Replica): string =>
    diskless ? "Diskless" : outdated ? "Outdated" : "UpToDate";
  const suspended = !replica.quorum && resource.onNoQuorum === "suspend-io" ? "quorum" : "no";
  objects.set(
    `resource ${name}`,
    `role:${role(replica.primary)} suspended:${suspended} force-io-failures:${yesNo(replica.failing)} may_promote:${yesNo(mayPromote(replica, resource, carries))}`,
  );
  objects.set(
    `device ${name} volume:0`,
    `disk:${disk(replica)} client:${yesNo(replica.diskless)} open:${yesNo(replica.open)} quorum:${yesNo(replica.quorum)}`,
  );
  for (const peer of resource.replicas.filter((each) => arePeers(each, replica))) {
    const key = `${name} peer-node-id:${peer.id} conn-name:${peer.node}`;
    const seen = replica.sees.has(peer);
    objects.set(
      `connection ${key}`,
      seen ? `connection:Connected role:${role(replica.primaries.has(peer))}` : "connection:Connecting role:Unknown",
    );
    objects.set(
      `peer-device ${key} volume:0`,
      `peer-disk:${seen ? disk(peer) : "DUnknown"} peer-client:${yesNo(peer.diskless)}`,
    );
  }
  return objects;
}
