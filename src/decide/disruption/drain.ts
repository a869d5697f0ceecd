/** Whether a node may be drained, and when a drained node is back. */
import type { DrainGuardSpec } from "../../api/drain-guard.ts";
import type { ConfiguredResource } from "../../linstor/model/quorum.ts";
import type { Layout } from "../volumes/replicas.ts";
import { degradation, outageBlockers } from "./safety.ts";

export type DrainVerdict = {
  /** What the drain waits for, a line a volume. Empty if it may go ahead. */
  waits: string[];
  /** The volumes that do not hold it up, but are unavailable while the node is down. */
  unavailable: string[];
};

/** `out` holds the nodes that are down or may go down at any moment. Those that only wait to drain are not in it. */
export function judgeDrain(
  layout: Layout,
  node: string,
  out: ReadonlySet<string>,
  { singleReplicaPolicy }: DrainGuardSpec = {},
): DrainVerdict {
  const verdict: DrainVerdict = { waits: [], unavailable: [] };
  const volumes = new Map(layout.get(node)?.map((volume) => [volume.name, volume]));
  for (const { volume, reason, message } of outageBlockers(layout, node, out)) {
    // A silent node may be using the volume, unless it is silent because it was drained.
    const user = volumes
      .get(volume)
      ?.replicas.find((one) => one.node !== node && (one.inUse || (one.state === "unknown" && !out.has(one.node))));
    if (reason !== "OnlyCopy" || singleReplicaPolicy === "AlwaysBlock") verdict.waits.push(message);
    else if (user) verdict.waits.push(`${message}, which ${user.node} ${user.inUse ? "is" : "may be"} using`);
    else verdict.unavailable.push(volume);
  }
  return verdict;
}

/**
 * How likely a volume looks to hold up a drain, from the node's own replica and its quorum settings. It is a guess,
 * which only decides what is read first. `doubted` are the nodes that may not be there to count on.
 */
export function riskOf({ layer_object, volumes, quorum }: ConfiguredResource, doubted: ReadonlySet<string>): number {
  const peers = Object.entries(layer_object?.drbd?.connections ?? {});
  const inResync = (peer: string): boolean =>
    volumes.some(
      ({ state }) => (state?.replication_states?.[peer]?.replication_state ?? "Established") !== "Established",
    );
  const doubtful = peers.filter(
    ([peer, { connected }]) => !connected || doubted.has(peer.toLowerCase()) || inResync(peer),
  );
  // One with no peer is an only copy, which holds up a drain less often than one whose peer is in trouble.
  if (peers.length === 0) return 0.5;
  // The last two digits of DRBD's score count the up-to-date disks within reach.
  const copies = (layer_object?.drbd?.promotion_score ?? 2) % 100;
  const { votes = "off", upToDate = "off" } = quorum ?? {};
  const isStrict = upToDate !== "off" || (votes === "majority" ? peers.length < 2 : votes !== "off");
  return doubtful.length + (copies < 2 ? 1 : 0) + (isStrict ? 0.75 : 0);
}

/** The names of a node's volumes, those with the highest `riskOf` first. */
export function byRisk(own: ConfiguredResource[], doubted: ReadonlySet<string>): string[] {
  return own
    .map((one) => ({ name: one.name, risk: riskOf(one, doubted) }))
    .sort((a, b) => b.risk - a.risk)
    .map(({ name }) => name);
}

/**
 * What a node still has to catch up on after a drain, one line for each volume. A peer's own fault is ignored, or two
 * drained nodes could keep each other from ever counting as back.
 */
export function recoveryGaps(layout: Layout, node: string, ignored: readonly string[] = []): string[] {
  return (layout.get(node) ?? []).flatMap((volume) => {
    const own = volume.replicas.find((one) => one.node === node);
    if (!own || !volume.replicated || ignored.includes(volume.name)) return [];
    if (!own.healthy) return degradation({ ...volume, replicas: [own] }) ?? [];
    const apart = volume.replicas.find((one) => one !== own && one.diskful && one.healthy && !own.peers.has(one.node));
    return apart ? `${volume.name} on ${node} is not connected to ${apart.node}` : [];
  });
}

/** Removes resync percentages, which would cause a new event and a status write each time they change. */
export function withoutProgress(text: string): string {
  return text.replace(/\([\d.]+%\)/g, "");
}
