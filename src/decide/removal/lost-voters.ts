/**
 * DRBD keeps a vote for each disk that a replica has ever had as a peer, until it is told to forget that one. LINSTOR
 * tells it only while it deletes the peer's replica. A survivor that is away then has no quorum after its next reboot.
 */
import type { LinstorResource, Properties } from "../../linstor/model/objects.ts";
import type { ConfiguredResource, Threshold } from "../../linstor/model/quorum.ts";
import { groupBy } from "../../runtime/model/group.ts";
import { hasFailedDisk, isSilent, layoutOf } from "../volumes/replicas.ts";

/** On the survivor's node in LINSTOR, with `VOLUME/NODE-ID` after it. The value is the lost node. */
const PREFIX = "Aux/zea.piraeus.io/lost-voter/v1/";

export type LostVoter = { key: string; volume: string; nodeId: number; lost: string };

const nodeOf = ({ node_name }: LinstorResource): string => node_name.toLowerCase();
const idOf = ({ layer_object }: LinstorResource): number | undefined => layer_object?.drbd?.node_id;
const hasDisk = ({ flags, layer_object }: LinstorResource): boolean =>
  layer_object?.drbd !== undefined && !flags.includes("DISKLESS");

/**
 * For each surviving node, the properties that record which voters its replicas must still forget. `resources` are read
 * after the replicas on `lost` were deleted. `failed` names the volumes whose deletion failed.
 */
export function recordsOfLoss(
  lost: string,
  resources: LinstorResource[],
  failed: ReadonlySet<string>,
): Map<string, Properties> {
  const records = new Map<string, Properties>();
  for (const [volume, disks] of groupBy(resources.filter(hasDisk), ({ name }) => name)) {
    const [nodeId] = disks.filter((one) => nodeOf(one) === lost).map(idOf);
    if (nodeId === undefined) continue;
    for (const survivor of disks.filter((one) => nodeOf(one) !== lost)) {
      const peers = Object.keys(survivor.layer_object?.drbd?.connections ?? {});
      if (survivor.state && !failed.has(volume) && !peers.some((peer) => peer.toLowerCase() === lost)) continue;
      const properties = records.get(survivor.node_name) ?? {};
      properties[`${PREFIX}${volume}/${nodeId}`] = lost;
      records.set(survivor.node_name, properties);
    }
  }
  return records;
}

export function lostVotersIn(props: Properties): LostVoter[] {
  return Object.entries(props).flatMap(([key, lost]) => {
    const [, volume, id] = (key.startsWith(PREFIX) && /^(\w[\w-]*)\/(\d\d?)$/.exec(key.slice(PREFIX.length))) || [];
    return volume ? [{ key, volume, nodeId: Number(id), lost }] : [];
  });
}

/** The commands that make `node` forget the voter: none if nothing is left to forget, and undefined if it is too early. */
export function commandsToForget(
  node: string,
  { volume, nodeId, lost }: LostVoter,
  resources: ConfiguredResource[],
): string[][] | undefined {
  const all = resources.filter(({ name }) => name === volume);
  const holder = all.find((one) => idOf(one) === nodeId);
  // The removal has not ended yet.
  if (holder && nodeOf(holder) === lost && (!holder.state || holder.flags.includes("DELETE"))) return undefined;
  const [{ replicas = [], quorum = undefined } = {}] = layoutOf(all).get(node) ?? [];
  const here = replicas.find((one) => one.node === node);
  // A new replica that has been given the same ID has taken the vote over.
  if (holder || !here?.diskful) return [];
  // Without its disk attached, DRBD reports success and changes nothing.
  if (isSilent(here) || hasFailedDisk(here) || /^(Attaching|Negotiating|DUnknown)$/.test(here.state) || !quorum)
    return undefined;
  const forget = ["drbdsetup", "forget-peer", volume, String(nodeId)];
  if (here.serves !== false || quorum.votes === "off") return [forget];
  // DRBD recounts votes only when a setting changes. So set a stricter one first, which cannot grant quorum wrongly.
  return [forget, setQuorum(volume, quorum.votes === "all" ? 32 : "all"), setQuorum(volume, quorum.votes)];
}

/**
 * Run these before `commandsToForget`, even if that has none. An earlier attempt may have ended at the stricter setting,
 * and LINSTOR does not show that. The voter's record outlasts such an attempt, so the next one puts the setting back.
 */
export function commandsToRestore(node: string, { volume }: LostVoter, resources: ConfiguredResource[]): string[][] {
  const [found] = layoutOf(resources.filter(({ name }) => name === volume)).get(node) ?? [];
  const runs = found?.replicas.some((one) => one.node === node && !isSilent(one));
  const votes = found?.quorum?.votes ?? "off";
  return runs && votes !== "off" ? [setQuorum(volume, votes)] : [];
}

function setQuorum(volume: string, votes: Threshold): string[] {
  return ["drbdsetup", "resource-options", volume, `--quorum=${votes}`];
}
