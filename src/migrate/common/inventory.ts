/** What LINSTOR holds, recorded before a migration and compared after it. */

import { requireLinstor } from "../../cluster/linstor/parts.ts";
import { isOnline } from "../../decide/nodes/availability.ts";
import { backendOf } from "../../decide/pools/pools.ts";
import type { LinstorClient } from "../../linstor/client.ts";
import { counted, some } from "../../runtime/model/words.ts";

export type Item = {
  kind: "node" | "pool" | "volume" | "replica" | "snapshot";
  name: string;
  /** What must not change, if there is more to it than its name. */
  detail?: string;
};

export type Inventory = { version: string; items: Item[]; offline: string[] };

const PARTS = [
  "linstorVersion",
  "linstorNodes",
  "cachedPools",
  "definitions",
  "placements",
  "linstorSnapshots",
] as const;

/** Leaves out what comes and goes by itself: v1's nodes for controller pods, attachments, and all that is being deleted. */
export async function takeInventory(linstor: LinstorClient): Promise<Inventory> {
  const state = await requireLinstor(linstor, PARTS);
  const stays = ({ flags }: { flags: string[] }): boolean => !flags.includes("DELETE");
  const nodes = state.linstorNodes.filter((node) => node.type.toUpperCase() !== "CONTROLLER" && stays(node));
  const pools = state.cachedPools.filter(({ provider_kind }) => provider_kind !== "DISKLESS");
  const volumes = state.definitions.filter(stays);
  const replicas = state.placements.filter((replica) => stays(replica) && !replica.flags.includes("DISKLESS"));
  const snapshots = state.linstorSnapshots.filter(stays);
  const items: Item[] = [
    ...nodes.map(({ name }): Item => ({ kind: "node", name })),
    ...pools.map(
      ({ storage_pool_name, node_name, provider_kind, props }): Item => ({
        kind: "pool",
        name: `${storage_pool_name} on ${node_name}`,
        detail: `${provider_kind} ${backendOf(props)}`,
      }),
    ),
    ...volumes.map(
      ({ name, volume_definitions: parts }): Item => ({
        kind: "volume",
        name,
        detail: `${parts.map(({ size_kib }) => size_kib).join("+") || 0} KiB`,
      }),
    ),
    ...replicas.map(({ name, node_name }): Item => ({ kind: "replica", name: `${name} on ${node_name}` })),
    ...snapshots.map(({ name, resource_name }): Item => ({ kind: "snapshot", name: `${name} of ${resource_name}` })),
  ];
  const offline = nodes.filter((node) => !isOnline(node)).map(({ name }) => name);
  return { version: state.linstorVersion.version, items, offline };
}

export function namesOf({ items }: Inventory, kind: Item["kind"]): string[] {
  return items.filter((item) => item.kind === kind).map(({ name }) => name);
}

export function summarise(inventory: Inventory): string {
  const kinds = ["node", "pool", "volume", "replica", "snapshot"] as const;
  return kinds.map((kind) => counted(namesOf(inventory, kind).length, kind)).join(", ");
}

/** What is gone or different, and the nodes that were online and are not. Undefined if all is as it was. */
export function losses(before: Inventory, after: Inventory): string | undefined {
  const now = new Map(after.items.map((item) => [titleOf(item), item]));
  const lost = before.items.flatMap((item) => {
    const found = now.get(titleOf(item));
    if (!found) return `${titleOf(item)} is missing`;
    return found.detail === item.detail ? [] : `${titleOf(item)} was ${item.detail} and is ${found.detail}`;
  });
  const silent = after.offline
    .filter((name) => !before.offline.includes(name))
    .map((name) => `node ${name} is offline`);
  return some([...lost, ...silent], "; ", 10) || undefined;
}

/** For a migration that has lost nothing. */
export function describeOutcome(before: Inventory, after: Inventory): string {
  const known = new Set(before.items.map(titleOf));
  const added = after.items.map(titleOf).filter((title) => !known.has(title));
  const news = added.length > 0 ? ` New since: ${some(added)}.` : "";
  return `LINSTOR ${after.version} has all that was there before: ${summarise(before)}.${news}`;
}

function titleOf({ kind, name }: Item): string {
  return `${kind} ${name}`;
}
