/** What is wrong with a replicated volume that exists, traced to a node, a pool or a link. */

import { parameterEntry, wordsOf } from "../../api/rules/storage-class.ts";
import { lacksTieBreaker, unbrokenTie } from "../../decide/disruption/safety.ts";
import { stoppage } from "../../decide/volumes/quorum.ts";
import { shortfallOf } from "../../decide/volumes/redundancy.ts";
import { hasFailedDisk, isSilent, type Replica, type Volume } from "../../decide/volumes/replicas.ts";
import type { LinstorPool } from "../../linstor/model/objects.ts";
import { AUTO_TIE_BREAKER, QUORUM } from "../../linstor/model/quorum.ts";
import { fromCondition } from "../../reasons/catalogue.ts";
import { type Cause, cause, causeFrom, leadingTo, linstor, nonBlocking, type Step } from "./cause.ts";
import type { Facts, StorageClass } from "./facts.ts";
import { idleSatellite, nodeFault, poolFault, satelliteFault } from "./hosts.ts";

export function poolOf(facts: Facts, { name }: Volume, { node }: Replica): LinstorPool | undefined {
  const resource = facts.resources?.find((one) => one.name === name && one.node_name.toLowerCase() === node);
  return facts
    .storageNode(node)
    .pools.find((pool) => pool.storage_pool_name === resource?.volumes[0]?.storage_pool_name);
}

const listReplicas = (facts: Facts, name: string): Step => linstor(facts, "resource", "list", "--resources", name);

function replicaFault(facts: Facts, volume: Volume, replica: Replica): Cause | undefined {
  const { node, state, healthy } = replica;
  const object = `replica/${node}/${volume.name}`;
  const list = listReplicas(facts, volume.name);
  const pool = poolOf(facts, volume, replica);
  const ofPool = pool && poolFault(facts, pool);
  const below = isSilent(replica) ? (satelliteFault(facts, node) ?? ofPool ?? idleSatellite(facts, node)) : ofPool;
  if (below || healthy) return below;
  const values = { volume: volume.name, node, state };
  if (replica.syncing) return cause("Syncing", object, values, list);
  if (hasFailedDisk(replica)) {
    return cause("DiskFailed", object, values, list, linstor(facts, "error-reports", "list", "--nodes", node));
  }
  return cause("ReplicaNotUpToDate", object, values, list);
}

function brokenLink(facts: Facts, { name }: Volume, a: string, b: string): Cause {
  const [first = a, second = b] = [a, b].sort();
  return cause("ReplicasDisconnected", `link/${first}/${second}`, { first, second }, listReplicas(facts, name));
}

/** Why the volume cannot be used from `from`, or from anywhere. Undefined if it can, or if nobody reports. */
function outage(facts: Facts, volume: Volume, from: Replica | undefined): string | undefined {
  const { name, replicas, quorum } = volume;
  const disks = replicas.filter(({ diskful }) => diskful);
  if (disks.every(({ node }) => nodeFault(facts, node))) return `${name} has no replica on a node that is up`;
  const stop = stoppage(volume, from);
  if (stop) return `${name} ${stop.message}`;
  // A node that has just died is still Ready and its pod Running, but its peers know better.
  const others = replicas.filter((one) => one !== from);
  if (!from || !isSilent(from) || !quorum || quorum.votes === "off" || others.length === 0) return undefined;
  const cutOff = others.every((one) => !isSilent(one) && !one.peers.has(from.node));
  return cutOff ? `${name} is cut off on ${from.node}` : undefined;
}

const setQuorum = (facts: Facts, name: string, value: string): Step =>
  linstor(facts, "resource-definition", "set-property", name, QUORUM, value);

function withoutQuorum(facts: Facts, name: string): Step {
  const warning = `Without quorum ${name} cannot fail over, and a cut link can SPLIT it into two versions.`;
  return { ...setQuorum(facts, name, "off"), warning };
}

/** The ways out for a volume that has too few voters for its quorum setting. */
export function voterSteps(facts: Facts, { name, quorum }: Volume): Step[] {
  if (quorum && quorum.votes !== "majority") return [setQuorum(facts, name, "majority")];
  if (quorum && !lacksTieBreaker(quorum)) return [linstor(facts, "resource-definition", "list-properties", name)];
  const add = linstor(facts, "resource-definition", "set-property", name, AUTO_TIE_BREAKER, "true");
  return [add, withoutQuorum(facts, name)];
}

/** For a volume that has stopped although every replica is healthy and connected. */
function unexplainedStop(facts: Facts, volume: Volume, from: Replica | undefined, stop: string): Cause {
  const { name, quorum, replicas } = volume;
  if (stoppage(volume, from)?.reason === "NoQuorum") {
    return cause("TooFewVoters", `resource/${name}`, { stop, votes: `${quorum?.votes}` }, ...voterSteps(facts, volume));
  }
  // A forced demotion hits one node. A disk that LINSTOR no longer knows is counted by all that are left.
  if (quorum && quorum.votes !== "off" && replicas.every(({ diskful, serves }) => !diskful || serves === false)) {
    return cause("LostVoter", `resource/${name}`, { stop }, withoutQuorum(facts, name));
  }
  return cause("IoRefused", `resource/${name}`, { stop }, listReplicas(facts, name));
}

/** `node` is where the volume is wanted. */
export function replicaCauses(facts: Facts, volume: Volume, node: string | undefined): Cause[] {
  const { name, replicas, replicated } = volume;
  const from = replicas.find((one) => one.node === node);
  const stop = outage(facts, volume, from);
  const faults = replicas.flatMap((replica) => {
    const root = replicaFault(facts, volume, replica);
    const state = isSilent(replica) ? "does not report" : `is ${replica.state}`;
    const effect = replica.healthy ? `${name} has a replica there` : `${name} on ${replica.node} ${state}`;
    return root ? [leadingTo(stop ?? effect, root, stop !== undefined)] : [];
  });
  const reporting = replicated ? replicas.filter((one) => !isSilent(one)) : [];
  const links = reporting.flatMap((one) =>
    reporting
      .filter((peer) => peer !== one && peer.diskful && !one.peers.has(peer.node))
      .map((peer) => brokenLink(facts, volume, one.node, peer.node))
      .map((root) => leadingTo(stop ?? `${name} is not replicated between them`, root, stop !== undefined)),
  );
  if (stop && faults.length + links.length === 0) return [unexplainedStop(facts, volume, from, stop)];
  // A replica that is behind is a symptom of the other faults, so it is listed last.
  const isSymptom = ({ reason }: Cause): number => Number(reason === "ReplicaNotUpToDate" || reason === "Syncing");
  return [...faults, ...links].sort((a, b) => isSymptom(a) - isSymptom(b));
}

/** What the operator says of its repair. Failing that, a missing replica comes before a tie-breaker, as it adds a vote. */
export function missingReplicas(facts: Facts, volume: Volume, storageClass: StorageClass | undefined): Cause[] {
  const repair = facts.cluster?.status?.repair?.volumes?.find(({ name }) => name === volume.name);
  if (repair && repair.reason !== "TooFewVoters")
    return [nonBlocking(causeFrom(fromCondition(repair), `resource/${volume.name}`))];
  const short = shortfallOf(volume, storageClass);
  const { name, replicas } = volume;
  if (!short) {
    const tie = unbrokenTie(volume);
    const found =
      tie && cause("TooFewVoters.tieBreaker", `resource/${name}`, { name, tie }, ...voterSteps(facts, volume));
    return found ? [nonBlocking(found)] : [];
  }
  const words = (parameter: string): string[] => wordsOf(storageClass && parameterEntry(storageClass, parameter)?.[1]);
  const pool = words("storagePool")
    .slice(0, 1)
    .flatMap((first) => ["--storage-pool", first]);
  // Left to itself, LINSTOR could choose a node that the class does not list.
  const listed = words("nodeList")
    .filter((node) => !replicas.some((one) => one.diskful && one.node === node.toLowerCase()))
    .map((node) => linstor(facts, "resource", "create", node, name, ...pool));
  const anywhere = linstor(facts, "resource-definition", "auto-place", name, "--place-count", `${short.wanted}`);
  const steps = listed.length > 0 ? listed : [anywhere];
  return [nonBlocking(cause("TooFewReplicas", `resource/${name}`, { name, shortfall: short.message }, ...steps))];
}
