/**
 * Keeps disruptions apart. Waves, drains, removals and upgrades are each safe alone, but not two at once. So each one
 * checks what the others are doing, asks `outageBlockers`, and records itself on the LinstorCluster before it acts. All
 * of them write that one object, so its resourceVersion orders them, whichever process decides.
 */
import * as z from "zod";
import type { LinstorCluster } from "../../api/cluster.ts";
import type { LinstorSatellite } from "../../api/satellite.ts";
import { readJson } from "../../runtime/model/json.ts";
import { some } from "../../runtime/model/words.ts";
import type { Layout, Replica, Volume } from "../volumes/replicas.ts";

export const CLAIMS = "zea.piraeus.io/disruptions";
export const DRAINED_NODES = "zea.piraeus.io/drained-nodes";

const drainedSchema = z.record(z.string(), z.string());

/** The nodes whose drain was allowed, each with the time of that. */
export function drainedNodesOf(cluster: LinstorCluster | null | undefined): Map<string, string> {
  return new Map(Object.entries(readJson(drainedSchema, cluster?.metadata.annotations?.[DRAINED_NODES]) ?? {}));
}

/** The nodes of the rollout's current wave. */
export function waveOf(cluster: LinstorCluster | null | undefined): string[] {
  return cluster?.status?.rollout?.nodes ?? [];
}

/**
 * A claim is a short lock, taken by a step that changes which replicas exist or stops a satellite outside a wave. It
 * expires by itself, since its holder may have died. `serial` goes up with every change.
 */
const claimsSchema = z.object({
  version: z.literal(1),
  serial: z.number(),
  claims: z.record(z.string(), z.object({ at: z.iso.datetime(), forMs: z.number() })),
});
type Claims = z.output<typeof claimsSchema>;

function claimsOf({ metadata }: LinstorCluster, now: Date): Claims {
  const { serial = 0, claims = {} } = readJson(claimsSchema, metadata.annotations?.[CLAIMS]) ?? {};
  const live = Object.entries(claims).filter(([, { at, forMs }]) => Math.abs(now.getTime() - Date.parse(at)) < forMs);
  return { version: 1, serial, claims: Object.fromEntries(live) };
}

export function isClaimed(cluster: LinstorCluster, what: string, now: Date): boolean {
  return what in claimsOf(cluster, now).claims;
}

/** The annotation's next value, with `what` claimed for `forMs`. A `forMs` of 0 releases the claim. */
export function withClaim(cluster: LinstorCluster, what: string, forMs: number, now: Date): string {
  const { serial, claims } = claimsOf(cluster, now);
  if (forMs > 0) claims[what] = { at: now.toISOString(), forMs };
  else delete claims[what];
  return JSON.stringify({ version: 1, serial: serial + 1, claims } satisfies Claims);
}

/**
 * Why no wave or drain may begin, or undefined if one may. `judgedOn` is the cluster as it was before the replicas were
 * read: a claim that was taken and released since then may have changed them.
 */
export function claimInTheWay(cluster: LinstorCluster, now: Date, judgedOn = cluster): string | undefined {
  const { serial, claims } = claimsOf(cluster, now);
  const [what] = Object.keys(claims);
  if (what) return `waiting for the start of ${what}`;
  return serial === claimsOf(judgedOn, now).serial
    ? undefined
    : "its replicas may have changed while they were checked";
}

/** Why no claim may be taken, or undefined. `restarting` are the nodes of the wave that are not back yet. */
export function waveInTheWay(restarting: readonly string[]): string | undefined {
  return restarting.length > 0 ? `waiting for the rollout, which is restarting ${some([...restarting])}` : undefined;
}

/**
 * Corrects `Replica.leaving` from the satellites' status, because LINSTOR's flag is wrong in two cases. It is set on a
 * replica for which no replacement was found. And a restore clears it although the move goes on.
 */
export function withMoves(layout: Layout, satellites: readonly LinstorSatellite[]): Layout {
  const corrected = new Map<Volume, Volume>();
  for (const { metadata, status: { removal, restoration } = {} } of satellites) {
    const node = metadata.name;
    if (removal?.action !== "Evacuate" && !restoration?.moving?.length) continue;
    const moving = new Set(restoration?.moving);
    const firstPeers = new Map(removal?.remaining?.map(({ name, peers }) => [name, peers]));
    for (const original of layout.get(node) ?? []) {
      const volume = corrected.get(original) ?? original;
      const peers = firstPeers.get(volume.name);
      const isReplacement = (one: Replica): boolean => one.diskful && one.node !== node && !peers?.includes(one.node);
      const leaves = ({ diskful, leaving }: Replica): boolean => {
        if (!peers) return leaving || (diskful && moving.has(volume.name));
        return (leaving || removal?.phase === "Evacuating") && volume.replicas.some(isReplacement);
      };
      const replicas = volume.replicas.map((one) => (one.node === node ? { ...one, leaving: leaves(one) } : one));
      corrected.set(original, { ...volume, replicas });
    }
  }
  if (corrected.size === 0) return layout;
  return new Map([...layout].map(([node, volumes]) => [node, volumes.map((one) => corrected.get(one) ?? one)]));
}

/**
 * The drained nodes that count as down for an evacuation of `node`. Nodes are often drained in order to be evacuated,
 * and two such nodes must not wait for each other.
 */
export function drainsBeside(node: string, drained: ReadonlySet<string>, evacuating: ReadonlySet<string>): string[] {
  return [...drained].filter((other) => other !== node && !(drained.has(node) && evacuating.has(other)));
}
