/** Which replicas have left a node, from what its status recorded and what LINSTOR shows now. */
import type { Remaining, Removal, Restoration } from "../../api/removal.ts";
import type { LinstorResource } from "../../linstor/model/objects.ts";
import { some } from "../../runtime/model/words.ts";
import { layoutOf, type Volume } from "../volumes/replicas.ts";
import { isCatchingUp } from "./step.ts";

export type ReplicaMoves = Required<Omit<Restoration, "time">>;

const sorted = (names: string[]): string[] => [...new Set(names)].sort();
const withData = (remaining: Remaining[] = []): Remaining[] => remaining.filter(({ peers }) => peers);

/**
 * Keeps each volume's `peers` from the start of the removal, so that a replica on any other node is its replacement.
 */
export function progressSince(before: Removal | undefined, now: Remaining[]): Pick<Removal, "remaining" | "moved"> {
  const first = new Map(withData(before?.remaining).map(({ name, peers }) => [name, peers]));
  const here = new Set(withData(now).map(({ name }) => name));
  return {
    remaining: now.map((one) => (one.peers ? { ...one, peers: first.get(one.name) ?? one.peers } : one)),
    moved: sorted([...(before?.moved ?? []), ...first.keys()].filter((name) => !here.has(name))),
  };
}

function replicasOn(node: string, resources: LinstorResource[]): Volume[] {
  const volumes = layoutOf(resources).get(node) ?? [];
  return volumes.filter(({ replicas }) => replicas.some((one) => one.node === node && one.diskful));
}

/** LINSTOR deletes the source of a move once its copy is up to date and the source is not in use. */
function mayStillLeave({ replicas }: Volume, node: string): boolean {
  return replicas.some((one) => (one.node === node ? one.inUse || !one.healthy : one.diskful && !one.healthy));
}

function classify(here: Volume[], earlier: string[], isMoving: (volume: Volume) => boolean): ReplicaMoves {
  const names = (volumes: Volume[]): string[] => sorted(volumes.map(({ name }) => name));
  const present = new Set(names(here));
  return {
    kept: names(here.filter((volume) => !isMoving(volume))),
    moving: names(here.filter(isMoving)),
    moved: sorted(earlier.filter((name) => !present.has(name))),
  };
}

/** What restoring `node` now would leave it. `removal` is absent for an evacuation that was started by hand. */
export function judgeRestore(node: string, resources: LinstorResource[], removal: Removal | undefined): ReplicaMoves {
  const first = new Map(withData(removal?.remaining).map(({ name, peers }) => [name, peers]));
  const flagged = resources.filter((one) => one.node_name.toLowerCase() === node && one.flags.includes("EVACUATE"));
  const evacuating = new Set(flagged.map(({ name }) => name));
  return classify(replicasOn(node, resources), [...(removal?.moved ?? []), ...first.keys()], (volume) => {
    const others = volume.replicas.filter((one) => one.node !== node && one.diskful);
    const peers = removal?.action === "Evacuate" ? first.get(volume.name) : undefined;
    const replaced = peers
      ? others.some((one) => !peers.includes(one.node))
      : evacuating.has(volume.name) && others.some(isCatchingUp);
    return replaced && mayStillLeave(volume, node);
  });
}

export function describeMoves(node: string, { kept = [], moving = [], moved = [] }: Partial<ReplicaMoves>): string[] {
  return [
    `${node} keeps ${kept.length > 0 ? some(kept) : "no replica"}`,
    ...(moving.length > 0 ? [`still leaving, since LINSTOR cannot stop a move: ${some(moving)}`] : []),
    ...(moved.length > 0 ? [`moved to other nodes: ${some(moved)}`] : []),
  ];
}

/**
 * Updates the lists of a restore. If the controller restarted meanwhile, a move ends with the replica still in place.
 */
export function followMoves(node: string, resources: LinstorResource[], before: Restoration): ReplicaMoves {
  const { moving = [], moved = [] } = before;
  const isMoving = (volume: Volume): boolean => moving.includes(volume.name) && mayStillLeave(volume, node);
  return classify(replicasOn(node, resources), [...moved, ...moving], isMoving);
}
