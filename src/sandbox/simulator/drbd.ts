/**
 * What DRBD does between the machines, whether or not LINSTOR is watching. Every volume counts as being written to
 * all the time, so a replica that misses a moment has to resync.
 */
import { canonicalAddress } from "../../linstor/model/address.ts";
import { countVotes } from "./quorum.ts";
import {
  ACTIVE_INTERFACE,
  type DefinitionRecord,
  type DrbdRecord,
  isDiskful,
  type NodeRecord,
  type ReplicaRecord,
} from "./records.ts";
import { occupy } from "./space.ts";

export type DrbdReplica = ReplicaRecord & { drbd: DrbdRecord };

export interface Incident {
  volume: string;
  what: string;
}

export const isDrbd = (replica: ReplicaRecord): replica is DrbdReplica => replica.drbd !== undefined;

/** The replicas that DRBD is told of, which those of an evicted node are not, nor deleted ones of a dead node. */
export function membersOf({ replicas }: DefinitionRecord): DrbdReplica[] {
  return replicas
    .filter(isDrbd)
    .filter(({ flags, node, forgottenBy }) => !flags.has("INACTIVE") && !(forgottenBy && node.status !== "ONLINE"));
}

export function isUp({ drbd }: DrbdReplica): boolean {
  return drbd.machine?.drbdSession === drbd.session && drbd.session !== undefined;
}

export function saysUpToDate(replica: ReplicaRecord): boolean {
  return isDiskful(replica) && (!replica.drbd || (replica.drbd.pinned ?? replica.drbd.disk) === "UpToDate");
}

export const hasGoodData = (replica: ReplicaRecord): boolean =>
  saysUpToDate(replica) && (replica.drbd?.pinned !== undefined || !replica.drbd?.stale);

/** LINSTOR configures no connection between two diskless replicas. */
export function peersOf(definition: DefinitionRecord, one: DrbdReplica): DrbdReplica[] {
  return membersOf(definition).filter((peer) => peer !== one && (isDiskful(one) || isDiskful(peer)));
}

export function forgetVoter({ drbd }: DrbdReplica, nodeId: number): void {
  drbd.lostVoters = (drbd.lostVoters ?? []).filter((one) => one !== nodeId);
}

export function recount({ drbd }: DrbdReplica): void {
  drbd.countedLost = drbd.lostVoters?.length ?? 0;
}

const hasDisk = (one: DrbdReplica): boolean => isDiskful(one) && !/^(Diskless|Failed)$/.test(one.drbd.pinned ?? "");

export class Drbd {
  /** Each time that a volume lost its last up-to-date replica for good. */
  readonly losses: Incident[] = [];
  /** Each time that a volume, or its user, lost quorum or had no up-to-date replica within reach. */
  readonly outages: Incident[] = [];
  /** Pairs of nodes that cannot reach each other. */
  readonly cuts = new Set<readonly [NodeRecord, NodeRecord]>();
  /** What a connection that is down is called. */
  apartAs: "Connecting" | "StandAlone" = "Connecting";
  /** The percentage at which resyncs stay; if undefined they finish at once. */
  heldAt: number | undefined;
  readonly #failing = new WeakSet<DefinitionRecord>();

  connected(a: DrbdReplica, b: DrbdReplica): boolean {
    if (a === b || !isUp(a) || !isUp(b) || !(isDiskful(a) || isDiskful(b))) return false;
    const cut = this.cuts.size > 0 && [...this.cuts].some((pair) => pair.includes(a.node) && pair.includes(b.node));
    return !cut && isOnNetwork(a) && isOnNetwork(b) && knows(a, b) && knows(b, a);
  }

  /** Whether `target` is being brought up to date from `source`. */
  syncs(source: DrbdReplica, target: DrbdReplica): boolean {
    const { pinned, disk } = target.drbd;
    const needy = isDiskful(target) && pinned === undefined && disk !== "UpToDate";
    return needy && hasGoodData(source) && this.connected(source, target);
  }

  /** It and the replicas that it is connected to. */
  around(members: DrbdReplica[], one: DrbdReplica): DrbdReplica[] {
    return members.filter((to) => to === one || this.connected(one, to));
  }

  /** It and the replicas that it reaches by any path. */
  partOf(members: DrbdReplica[], one: DrbdReplica): DrbdReplica[] {
    const part = new Set([one]);
    for (const near of part)
      for (const peer of members) if (!part.has(peer) && this.connected(near, peer)) part.add(peer);
    return [...part];
  }

  /** Disks first, since a replica without one also has the quorum of any up-to-date peer. */
  #vote(definition: DefinitionRecord, members: DrbdReplica[]): void {
    for (const one of [...members.filter(hasDisk), ...members.filter((each) => !hasDisk(each))]) {
      const peers = this.around(members, one).filter((peer) => peer !== one);
      const reached = isDiskful(one) && !hasDisk(one) ? peers : [one, ...peers];
      if (!isUp(one)) recount(one);
      const borrows = !hasDisk(one) && peers.some((peer) => saysUpToDate(peer) && peer.drbd.quorateWith);
      const has =
        isUp(one) && (borrows || countVotes(definition, members, reached, one.drbd.quorateWith, one.drbd.countedLost));
      one.drbd.quorateWith = has ? this.partOf(members, one) : undefined;
    }
  }

  /** Brings a volume to the state that its machines, links and configuration now lead to. */
  settle(definition: DefinitionRecord): void {
    const members = membersOf(definition);
    for (const replica of members) configure(replica, members);
    for (const { drbd } of definition.replicas.filter(isDrbd).filter((one) => !isUp(one))) drbd.inUse = false;

    const present = members.filter((one) => isUp(one) && (members.length === 1 || isOnNetwork(one)));
    const around = (one: DrbdReplica): DrbdReplica[] => this.around(members, one);
    this.#vote(definition, members);
    const faultOf = (one: DrbdReplica): string | undefined => {
      if (!around(one).some(hasGoodData)) return "has no up-to-date replica within reach";
      return one.drbd.quorateWith ? undefined : "has no quorum";
    };
    const user = present.find(({ drbd }) => drbd.inUse);
    const writer = [...(user ? [user] : []), ...present].find((one) => !faultOf(one));

    if (writer) {
      const reached = around(writer);
      for (const one of definition.replicas.filter(isDrbd)) one.drbd.stale ||= !reached.includes(one);
    }
    for (const one of members) if (!isDiskful(one) && around(one).some(hasGoodData)) one.drbd.stale = false;
    for (const one of members.filter(({ drbd }) => drbd.stale && drbd.disk === "UpToDate")) {
      if (around(one).some(({ drbd }) => !drbd.stale)) one.drbd.disk = "Outdated";
    }
    for (const target of members) {
      if (!members.some((source) => this.syncs(source, target))) continue;
      target.drbd.disk = this.heldAt === undefined ? "UpToDate" : "Inconsistent";
      target.drbd.stale = false;
      target.drbd.converted &&= this.heldAt !== undefined;
    }

    // A disk that has just caught up can lend its quorum, and DRBD counts again without those that have left.
    this.#vote(definition, members);

    const witness = user ?? writer ?? present.find(hasGoodData) ?? present[0];
    const fault = witness ? faultOf(witness) : "has no up-to-date replica within reach";
    if (!fault || !definition.replicas.some((one) => isDrbd(one) && isDiskful(one))) this.#failing.delete(definition);
    else if (!this.#failing.has(definition)) {
      this.#failing.add(definition);
      this.outages.push({ volume: definition.name, what: user ? `${fault} on ${user.node.name}` : fault });
    }
  }

  /** Takes a replica away for good. */
  erase(definition: DefinitionRecord, replica: ReplicaRecord): void {
    this.noteLoss(definition, replica);
    occupy(definition, replica, -1);
    definition.replicas = definition.replicas.filter((one) => one !== replica);
    definition.moves = definition.moves.filter(({ from, to }) => from !== replica && to !== replica);
  }

  /** To be called before a replica's data goes. */
  noteLoss(definition: DefinitionRecord, replica: ReplicaRecord): void {
    const rest = definition.replicas.filter((one) => one !== replica);
    const wasLast = hasGoodData(replica) ? !rest.some(hasGoodData) : isDiskful(replica) && !rest.some(isDiskful);
    if (wasLast) this.losses.push({ volume: definition.name, what: `lost its last copy, on ${replica.node.name}` });
  }
}

/** A satellite that hears from the controller brings its replica up, and tells it where each replica is. */
function configure({ node, drbd }: DrbdReplica, members: DrbdReplica[]): void {
  const { machine } = node;
  if (node.status !== "ONLINE" || machine?.state !== "running") return;
  drbd.machine ??= machine;
  if (drbd.machine !== machine) return;
  drbd.session = machine.drbdSession;
  drbd.addresses = new Map(members.map((one) => [one.node, addressOf(one.node)]));
}

function addressOf({ interfaces, props }: NodeRecord): string {
  const via = interfaces.get(props.get(ACTIVE_INTERFACE) ?? "");
  return canonicalAddress(via?.address ?? "") ?? "";
}

export function isOnNetwork({ node, drbd }: DrbdReplica): boolean {
  return drbd.machine?.addresses.includes(drbd.addresses.get(node) ?? "") ?? false;
}

function knows(one: DrbdReplica, peer: DrbdReplica): boolean {
  return one.drbd.addresses.get(peer.node) === peer.drbd.addresses.get(peer.node);
}
