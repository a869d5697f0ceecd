/** What is amiss with a replicated volume that exists, traced to a node, a pool or a link. */

import { parameterEntry, wordsOf } from "../../api/rules/storage-class.ts";
import { isQuorum, type Replica, type Volume } from "../../decide/safety.ts";
import type { LinstorPool } from "../../linstor/model/objects.ts";
import { shortfallOf } from "../shortfall.ts";
import { type Cause, cause, harmless, leadingTo, linstor } from "./cause.ts";
import { nodeFault, poolFault, poolsOn, satelliteFault } from "./hosts.ts";
import type { Class, Scene } from "./scene.ts";

export const isSilent = ({ state }: Replica): boolean => state === "unknown";

export function poolOf(scene: Scene, { name }: Volume, { node }: Replica): LinstorPool | undefined {
  const resource = scene.linstor?.resources.find((one) => one.name === name && one.node_name.toLowerCase() === node);
  return poolsOn(scene, node).find((pool) => pool.storage_pool_name === resource?.volumes[0]?.storage_pool_name);
}

function replicaFault(scene: Scene, volume: Volume, replica: Replica): Cause | undefined {
  const { node, state, healthy } = replica;
  const object = `replica/${node}/${volume.name}`;
  const list = linstor(scene, "resource", "list", "--resources", volume.name);
  const pool = poolOf(scene, volume, replica);
  const below = isSilent(replica) ? satelliteFault(scene, node) : pool && poolFault(scene, pool);
  if (below || healthy) return below;
  if (state.startsWith("SyncTarget")) {
    const message = `The replica of ${volume.name} on ${node} is catching up: ${state}.`;
    return cause("Syncing", object, message, "Wait, and keep the node that it copies from running.", list);
  }
  if (replica.diskful && /^(Diskless|Failed|Detaching)$/.test(state)) {
    const message = `DRBD on ${node} has dropped the disk of ${volume.name} (${state}), as it does after an I/O error.`;
    const remedy = `Read the kernel log on ${node}, and mend or replace the disk.`;
    return cause("DiskFailed", object, message, remedy, list, linstor(scene, "error-reports", "list", "--nodes", node));
  }
  const remedy = "It catches up once it is connected to an up-to-date replica. If there is none, bring that one back.";
  return cause("ReplicaNotUpToDate", object, `The replica of ${volume.name} on ${node} is ${state}.`, remedy, list);
}

function brokenLink(scene: Scene, { name }: Volume, a: string, b: string): Cause {
  const remedy =
    "Check the network between them, with DRBD's ports from 7000 up. A connection that is StandAlone has had a split brain, and you must choose whose writes to keep.";
  const list = linstor(scene, "resource", "list", "--resources", name);
  const [first, second] = [a, b].sort();
  const message = `DRBD on ${first} and on ${second} are not connected.`;
  return cause("ReplicasDisconnected", `link/${first}/${second}`, message, remedy, list);
}

/** Why the volume cannot be used from `from`, or from anywhere. Undefined if it can, or if nobody reports. */
function outage(scene: Scene, volume: Volume, from: Replica | undefined, quorum: boolean): string | undefined {
  const { name, replicas, replicated } = volume;
  const disks = replicas.filter(({ diskful }) => diskful);
  if (disks.every(({ node }) => nodeFault(scene, node))) return `${name} has no replica on a node that is up`;
  const reach = (one: Replica): Replica[] => replicas.filter((peer) => peer === one || one.peers.has(peer.node));
  const reporting = replicas.filter((one) => !isSilent(one));
  const views = from && !isSilent(from) ? [from] : reporting;
  if (views.length === 0) return undefined;
  // LINSTOR runs a volume with fewer than three members without quorum.
  const needsQuorum = quorum && replicated && replicas.length >= 3;
  // A node that has just died is still Ready and its pod Running, but its peers know better.
  if (needsQuorum && from && isSilent(from) && reporting.length === replicas.length - 1) {
    if (!reporting.some(({ peers }) => peers.has(from.node))) return `${name} is cut off on ${from.node}`;
  }
  const where = views[0] === from ? ` on ${from?.node}` : "";
  // A replica whose satellite is silent, but which DRBD still reaches, is probably as good as it was.
  const hasData = (one: Replica): boolean =>
    reach(one).some((peer) => peer.diskful && (peer.healthy || isSilent(peer)));
  if (!views.some(hasData)) return `${name} has no up-to-date replica within reach${where}`;
  const hasQuorum = (one: Replica): boolean =>
    (one.diskful ? [one] : reach(one)).some((voter) => isQuorum(reach(voter), replicas));
  return needsQuorum && !views.some(hasQuorum) ? `${name} has no quorum${where}` : undefined;
}

/** `node` is where the volume is wanted. `quorum` is false if its class turns that off. */
export function replicaCauses(scene: Scene, volume: Volume, node: string | undefined, quorum = true): Cause[] {
  const { name, replicas, replicated } = volume;
  const stop = outage(
    scene,
    volume,
    replicas.find((one) => (node ? one.node === node : one.inUse)),
    quorum,
  );
  const faults = replicas.flatMap((replica) => {
    const root = replicaFault(scene, volume, replica);
    const state = isSilent(replica) ? "does not report" : `is ${replica.state}`;
    const effect = replica.healthy ? `${name} has a replica there` : `${name} on ${replica.node} ${state}`;
    return root ? [leadingTo(stop ?? effect, root, stop !== undefined)] : [];
  });
  const reporting = replicated ? replicas.filter((one) => !isSilent(one)) : [];
  const links = reporting.flatMap((one) =>
    reporting
      .filter((peer) => peer !== one && peer.diskful && !one.peers.has(peer.node))
      .map((peer) => brokenLink(scene, volume, one.node, peer.node))
      .map((root) => leadingTo(stop ?? `${name} is not replicated between them`, root, stop !== undefined)),
  );
  // A replica that is only behind is so because of the other faults.
  const isSymptom = ({ reason }: Cause): number => Number(reason === "ReplicaNotUpToDate" || reason === "Syncing");
  return [...faults, ...links].sort((a, b) => isSymptom(a) - isSymptom(b));
}

export function missingReplicas(scene: Scene, volume: Volume, storageClass: Class | undefined): Cause[] {
  const short = shortfallOf(volume, storageClass);
  if (!short || !storageClass) return [];
  const { name, replicas } = volume;
  const words = (parameter: string): string[] => wordsOf(parameterEntry(storageClass, parameter)?.[1]);
  const pool = words("storagePool")
    .slice(0, 1)
    .flatMap((first) => ["--storage-pool", first]);
  // Left to itself, LINSTOR could choose a node that the class does not list.
  const listed = words("nodeList")
    .filter((node) => !replicas.some((one) => one.diskful && one.node === node.toLowerCase()))
    .map((node) => linstor(scene, "resource", "create", node, name, ...pool));
  const anywhere = linstor(scene, "resource-definition", "auto-place", name, "--place-count", `${short.wanted}`);
  const remedy = "Have LINSTOR place the rest. Each needs another node that has the pool and room in it.";
  const steps = listed.length > 0 ? listed : [anywhere];
  return [harmless(cause("TooFewReplicas", `resource/${name}`, `${name} ${short.message}.`, remedy, ...steps))];
}
