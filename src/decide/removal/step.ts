/**
 * Decides the next step in removing a node from LINSTOR, which has no such checks itself. The CLI shows the same
 * verdict.
 */
import type { Remaining, Removal } from "../../api/removal.ts";
import type { LinstorSatellite } from "../../api/satellite.ts";
import { compareText } from "../../kube/model/object.ts";
import type { LinstorNode, LinstorSnapshot } from "../../linstor/model/objects.ts";
import { AUTO_TIE_BREAKER, type ConfiguredResource } from "../../linstor/model/quorum.ts";
import { digestOf } from "../../render/names.ts";
import { shellWord, some } from "../../runtime/model/words.ts";
import { withMoves } from "../disruption/claims.ts";
import { degradation, lossBlockers, outageBlockers, peersOf, unbrokenTie } from "../disruption/safety.ts";
import { isEvicted, isOnline, isReachable } from "../nodes/availability.ts";
import { canSpare } from "../volumes/quorum.ts";
import { hasFailedDisk, type Layout, layoutOf, type Replica, type Volume } from "../volumes/replicas.ts";
import { losesTieBreaker } from "./tie-breakers.ts";
import { EVACUATION_ACTION } from "./workloads.ts";

/** LINSTOR as it is now. `resources` holds the replicas on every node; an evacuation needs those of its own volumes only. */
export type NodeContents = {
  node: LinstorNode;
  nodes: LinstorNode[];
  resources: ConfiguredResource[];
  snapshots: LinstorSnapshot[];
};

export type RemovalCase = NodeContents & {
  action: Removal["action"];
  /** The other nodes that are down, or are about to be. */
  out: ReadonlySet<string>;
  /** For the moves that their removals have begun. */
  satellites?: readonly LinstorSatellite[];
  /** The volumes that an evacuation would delete, if they have a disk on the node. */
  deleted?: ReadonlySet<string>;
  /** The volumes that Kubernetes has attached to the node. */
  attached: ReadonlySet<string>;
  /** Whether this removal has stopped the satellite. */
  stopped: boolean;
  confirmation: string | undefined;
};

export type Verdict = {
  /** `unregister` stops the satellite and takes the node out of LINSTOR. `refuse`: a node said to be lost is alive. */
  step: "evacuate" | "unregister" | "wait" | "refuse";
  reason: string;
  message: string;
  remaining: Remaining[];
  /** Set if data would be lost. The removal goes on only when the user gives exactly this text. */
  confirmation?: string;
};

type Explanation = Pick<Remaining, "reason" | "message">;

const LOSSES = ["OnlyCopy", "LastGoodCopy", "UnprovenCopy"];
const HARMS = ["InUse", "Quorum", "TooFewVoters"];

export const isLoss = ({ reason }: Explanation): boolean => LOSSES.includes(reason);
export const isCatchingUp = ({ diskful, state }: Replica): boolean => diskful && /Sync|Inconsistent/.test(state);

/** Before 1.33 LINSTOR set a flag. A status that is not known to be final counts as under way. */
function isShipping({ flags, snapshot_definition_props }: LinstorSnapshot): boolean {
  const underWay = ([key, status]: [string, string]): boolean =>
    /^BackupShipping\/.*\/ShippingStatus$/.test(key) && !["Success", "Failed", "Aborted"].includes(status);
  return flags.includes("SHIPPING") || Object.entries(snapshot_definition_props).some(underWay);
}

/** Whether the replicas that are left can have quorum once LINSTOR has deleted the one on `node`. */
const keepsQuorumWithout = (volume: Volume, node: string): boolean =>
  volume.quorum !== undefined && canSpare(volume.quorum, volume, node, "removed");

export function judgeRemoval(removal: RemovalCase): Verdict {
  const layout = withMoves(layoutOf(removal.resources), removal.satellites ?? []);
  const name = removal.node.name.toLowerCase();
  const verdict = (removal.action === "Evacuate" ? judgeEvacuation : judgeDrop)(removal, layout, name);
  verdict.remaining.sort((a, b) => compareText(a.name, b.name));
  return verdict;
}

/** One entry for each volume and snapshot on the node. */
function listRemaining(
  { snapshots }: NodeContents,
  layout: Layout,
  name: string,
  ofVolume: (volume: Volume, here: Replica) => Explanation,
  ofSnapshot: (label: string, elsewhere: string[], snapshot: LinstorSnapshot) => Explanation,
): Remaining[] {
  const volumes = (layout.get(name) ?? []).flatMap((volume) => {
    const peers = volume.replicas.flatMap(({ node, diskful }) => (diskful && node !== name ? [node] : [])).sort();
    return volume.replicas
      .filter(({ node }) => node === name)
      .map((here) => ({ name: volume.name, ...ofVolume(volume, here), ...(here.diskful && { peers }) }));
  });
  const held = snapshots.flatMap((snapshot) => {
    const nodes = snapshot.nodes.map((node) => node.toLowerCase());
    const label = `${snapshot.resource_name}/${snapshot.name}`;
    const elsewhere = nodes.filter((node) => node !== name);
    return nodes.includes(name) ? [{ name: label, ...ofSnapshot(label, elsewhere, snapshot) }] : [];
  });
  return [...volumes, ...held];
}

function lines(remaining: Explanation[]): string {
  return some(remaining.map(({ message }) => message).sort(), "\n");
}

export function describeRemaining(name: string, remaining: Remaining[]): string {
  // Those that hold the others back come first, since only a few are shown.
  const idle = ({ reason }: Remaining): boolean => reason === "Pending" || reason === "NotMoved";
  const ordered = [...remaining.filter((one) => !idle(one)), ...remaining.filter(idle)];
  return `${remaining.length} left on ${name}:\n${some(
    ordered.map(({ message }) => message),
    "\n",
  )}`;
}

/**
 * LINSTOR's evacuation acts on all of a node's volumes at once, so any one of them can hold the call back. Called during
 * a resync it adds a second replacement, and a replica that is not up to date it deletes without any.
 */
function judgeEvacuation(removal: RemovalCase, layout: Layout, name: string): Verdict {
  const { node, out } = removal;
  const begun = node.flags.includes("EVACUATE");
  const blockers = new Map(outageBlockers(layout, name, out).map((one) => [one.volume, one]));
  const rules = new Map(removal.resources.map((one) => [one.name, one.tieBreakerRules]));

  const ofVolume = (volume: Volume, here: Replica): Explanation => {
    const why = (reason: string, text: string): Explanation => ({ reason, message: `${volume.name} ${text}` });
    if (!volume.replicated)
      return why("NotReplicated", "has no DRBD layer, so LINSTOR cannot move it; copy its data and delete its claim");
    const behind = volume.replicas.find(isCatchingUp);
    if (behind) return why("Syncing", `is ${behind.state} on ${behind.node}`);
    if (here.state === "being deleted") return why("Leaving", `is being deleted from ${name}`);
    // A failed disk is a common reason to evacuate, and never mends by waiting.
    const working = volume.replicas.filter((one) => !hasFailedDisk(one));
    const down = working.find((one) => one !== here && out.has(one.node));
    // LINSTOR takes the vote away together with the replica.
    const blocker = blockers.get(volume.name);
    const harm = blocker?.reason === "TooFewVoters" && keepsQuorumWithout(volume, name) ? undefined : blocker?.message;
    const fault =
      degradation({ ...volume, replicas: working }) ??
      (down && `${volume.name} has a replica on ${down.node}, which is going down`) ??
      (here.diskful && here.healthy ? undefined : harm);
    if (fault) return { reason: "Degraded", message: fault };
    const losesVote = losesTieBreaker(volume, here, rules.get(volume.name), removal.nodes);
    if (losesVote && rules.get(volume.name)) {
      const accept = `linstor resource-definition set-property ${shellWord(volume.name)} ${AUTO_TIE_BREAKER} false`;
      const remedy = `add a node that its class allows, or do without one by running \`${accept}\``;
      return why("NoTieBreaker", `would be left with no node for a tie-breaker; ${remedy}`);
    }
    if (here.inUse) return why("InUse", `is in use on ${name}; move its pod, for example by draining the node`);
    if (begun) return why("NotMoved", "has not been moved; LINSTOR needs another node with room that its class allows");
    const move = here.diskful && here.healthy ? "will be copied to another node" : "has no data here to copy";
    return why("Pending", losesVote && !here.diskful ? `${move}, but loses its tie-breaker` : move);
  };
  const orDeleted = (volume: Volume, here: Replica): Explanation => {
    const why = ofVolume(volume, here);
    if (!here.diskful || !removal.deleted?.has(volume.name)) return why;
    const message = `WILL BE DELETED: ${volume.name} and its claim, as its annotation ${EVACUATION_ACTION} asks`;
    return { ...why, message };
  };
  const remaining = listRemaining(removal, layout, name, orDeleted, (label, _elsewhere, snapshot) =>
    isShipping(snapshot)
      ? { reason: "Syncing", message: `snapshot ${label} is being shipped` }
      : { reason: "Snapshot", message: `snapshot ${label} is on ${name}; delete it if LINSTOR cannot move it` },
  );

  const verdict = (step: Verdict["step"], reason: string, message: string): Verdict => ({
    step,
    reason,
    message,
    remaining,
  });
  if (remaining.length === 0) return verdict("unregister", "Completed", `${name} holds no volume and no snapshot`);
  if (!isOnline(node)) {
    const state = isEvicted(node) ? "EVICTED" : node.connection_status;
    const remedy = `bring its satellite back, or run \`zea node lost ${name}\` if the machine is gone for good`;
    const held = some(remaining.map((one) => one.name).sort());
    return verdict("wait", "NodeOffline", `${name} is ${state} and holds ${held}; ${remedy}`);
  }
  const having = (...reasons: string[]): Remaining[] => remaining.filter(({ reason }) => reasons.includes(reason));
  const mayCall = having("Syncing", "Leaving", "Degraded", "NoTieBreaker").length === 0;
  const worthCalling = !begun || having("NotMoved", "Snapshot").length > 0;
  return verdict(mayCall && worthCalling ? "evacuate" : "wait", "InProgress", describeRemaining(name, remaining));
}

/** Describes what dropping `here` does to quorum. No replica replaces it, and no quorum setting is changed. */
function quorumImpact(volume: Volume, here: Replica): string {
  const { name, quorum, replicas } = volume;
  const others = replicas.filter((one) => one !== here);
  const disks = others.filter(({ diskful, votes }) => diskful && votes);
  if (!quorum || !here.votes || disks.length === 0) return "";
  const tie = unbrokenTie({ ...volume, replicas: others });
  if (!here.diskful) {
    const add = `linstor resource-definition set-property ${shellWord(name)} ${AUTO_TIE_BREAKER} true`;
    return tie ? `. It then ${tie}, until \`${add}\` places another` : "";
  }
  const until = "until it has another replica; `zea why pvc` gives the command";
  if (!canSpare(quorum, volume, here.node, "removed")) return `. It then has no quorum ${until}`;
  return tie ? `. It then ${tie}, ${until}` : "";
}

/** `Delete` and `Lost`: the node's replicas are given up, not moved. */
function judgeDrop(removal: RemovalCase, layout: Layout, name: string): Verdict {
  const { node, action, resources, attached, stopped } = removal;
  const volumes = layout.get(name) ?? [];
  // Only the peers can tell a dead machine from a dead satellite.
  const witness = volumes.flatMap(({ replicas }) => replicas).find((one) => one.node !== name && one.peers.has(name));
  const alive = isReachable(node) || witness !== undefined;
  // LINSTOR may at any moment delete an evacuating replica for the very reason that this node has a copy.
  const evacuating = isReachable(node) ? resources.filter(({ flags }) => flags.includes("EVACUATE")) : [];
  const out = new Set([...removal.out, ...evacuating.map(({ node_name }) => node_name.toLowerCase())]);
  const losses = new Map(lossBlockers(layout, name, out).map((one) => [one.volume, one]));
  // A dead node gives no vote, so its removal can take none away.
  const outages = new Map((alive ? outageBlockers(layout, name, out) : []).map((one) => [one.volume, one]));

  const ofVolume = (volume: Volume, here: Replica): Explanation => {
    if (action === "Delete" && (here.inUse || (alive && attached.has(volume.name)))) {
      const message = `${volume.name} is in use on ${name}; move its pod, for example by draining the node`;
      return { reason: "InUse", message };
    }
    const { reason, message } = losses.get(volume.name) ?? outages.get(volume.name) ?? {};
    if (reason && message)
      return { reason, message: reason === "UnprovenCopy" ? message + quorumImpact(volume, here) : message };
    const kept = volume.replicas.filter((one) => one.node !== name && one.diskful).map((one) => one.node);
    const voters = volume.replicas.filter(({ votes }) => votes).length;
    const breaksTies = here.votes && kept.length > 0 && kept.length % 2 === 0 && voters === kept.length + 1;
    const diskless = breaksTies ? "has no data here, but loses its tie-breaker" : "has no data here";
    const rest = here.diskful ? `loses a replica, and keeps ${kept.sort().join(" and ")}` : diskless;
    return { reason: "Redundant", message: `${volume.name} ${rest}${quorumImpact(volume, here)}` };
  };
  const remaining = listRemaining(removal, layout, name, ofVolume, (label, elsewhere) =>
    elsewhere.some((other) => !out.has(other))
      ? { reason: "Redundant", message: `snapshot ${label} stays on ${elsewhere.sort().join(" and ")}` }
      : { reason: "OnlyCopy", message: `${name} holds the only copy of snapshot ${label} that can be reached` },
  );
  const verdict = (step: Verdict["step"], reason: string, message: string): Verdict => ({
    step,
    reason,
    message,
    remaining,
  });

  const sign = isReachable(node)
    ? `LINSTOR reports it as ${node.connection_status}`
    : `${witness?.node} is connected to it`;
  if (action === "Lost" && alive)
    return verdict("refuse", "NodeAlive", `${name} is not lost: ${sign}. Evacuate it, or switch it off first`);
  if (alive && !isOnline(node) && !stopped && remaining.length > 0) {
    const message = `${name} still runs (${sign}), but cannot say what is in use; bring its satellite back, or switch it off`;
    return verdict("wait", "NodeOffline", message);
  }
  // A peer that has not reported on the node may still be connected to it.
  const unsure = volumes
    .flatMap((volume) => (volume.replicated ? peersOf(volume, name) : []))
    .find((one) => one.healthy && !one.lostPeers.has(name));
  if (action === "Delete" && !alive && !stopped && unsure)
    return verdict("wait", "NodeOffline", `${name} is offline, and ${unsure.node} has not said whether it still runs`);
  const [harm, ...more] = remaining.filter(({ reason }) => HARMS.includes(reason));
  if (harm) return verdict("wait", harm.reason, lines([harm, ...more]));

  const lost = remaining.filter(isLoss);
  const going = `${name} is leaving LINSTOR`;
  if (lost.length === 0) return verdict("unregister", "InProgress", going);
  // The digest covers this registration of the node and exactly these losses, so it cannot confirm any others.
  const subject = [node.uuid, action, lost.map((one) => `${one.name} ${one.reason}`).sort()];
  const confirmation = `${name}:${digestOf(JSON.stringify(subject)).slice(0, 10)}`;
  return removal.confirmation === confirmation
    ? { ...verdict("unregister", "InProgress", going), confirmation }
    : { ...verdict("wait", "ConfirmationRequired", lines(lost)), confirmation };
}
