import { poolKey } from "../../linstor/measure.ts";
import { isThin, type LinstorPool, sharedSpaceOf, typeOf } from "../../linstor/model/objects.ts";
import { groupBy } from "../../runtime/model/group.ts";
import type { ClusterState } from "../state.ts";
import { type Store, total } from "./stores.ts";

const bytes = (kib: number | undefined): number | undefined => (kib === undefined || kib < 0 ? undefined : kib * 1024);

export function replicatedStores(
  state: ClusterState<"pools" | "resources" | "definitions" | "linstorSnapshots">,
): Store[] {
  const { resources, definitions, linstorSnapshots } = state;
  const pools = (state.pools ?? []).filter(({ provider_kind }) => provider_kind !== "DISKLESS");
  const stores = new Map(pools.map((pool) => [poolKey(pool), storeOf(pool, state)]));
  const sizes = new Map(definitions?.map(({ name, volume_definitions }) => [name.toLowerCase(), volume_definitions]));
  const homes = new Map<string, Store>();
  for (const { name, node_name, volumes } of resources ?? []) {
    const id = name.toLowerCase();
    for (const { volume_number: number, storage_pool_name, allocated_size_kib } of volumes) {
      const store = stores.get(`${node_name}/${storage_pool_name}`.toLowerCase());
      if (!store) continue;
      const sizeBytes = bytes(sizes.get(id)?.find((one) => one.volume_number === number)?.size_kib);
      const usedBytes = bytes(allocated_size_kib) ?? (store.thin ? undefined : sizeBytes);
      store.copies?.push({ id, number, sizeBytes, usedBytes });
      if (linstorSnapshots?.length) homes.set(`${store.node}/${id}`, store);
    }
  }
  const byNode = groupBy([...stores.values()], ({ node }) => node);
  for (const { resource_name, nodes } of linstorSnapshots ?? []) {
    const id = resource_name.toLowerCase();
    for (const node of nodes.map((one) => one.toLowerCase())) {
      // A snapshot stays when its replica goes, and LINSTOR does not say in which pool.
      const home = homes.get(`${node}/${id}`);
      for (const store of home ? [home] : (byNode.get(node) ?? []).filter(({ type }) => type !== "lvm"))
        store.snapshots?.push(id);
    }
  }
  return [...stores.values()].map((store) => ({ ...store, snapshotBytes: heldBySnapshots(store) }));
}

function storeOf(pool: LinstorPool, seen: ClusterState<"resources" | "linstorSnapshots">): Store {
  const { total_capacity: size, free_capacity: free } = pool;
  return {
    node: pool.node_name.toLowerCase(),
    name: pool.storage_pool_name,
    kind: "replicated",
    type: typeOf(pool),
    thin: isThin(pool),
    sharedSpace: sharedSpaceOf(pool),
    ...(size && free !== undefined && { sizeBytes: bytes(size), usedBytes: bytes(size - free) }),
    copies: seen.resources && [],
    snapshots: seen.linstorSnapshots && [],
  };
}

/**
 * LINSTOR knows no size of a snapshot. In a thin LVM pool, they hold what no volume does. A directory or a ZFS pool can
 * hold anything else too, so there the rest says nothing.
 */
function heldBySnapshots({ type, usedBytes, copies, snapshots }: Store): number | undefined {
  if (snapshots?.length === 0) return 0;
  const inVolumes = total(copies?.map((one) => one.usedBytes));
  if (!snapshots || type !== "lvm-thin" || usedBytes === undefined || inVolumes === undefined) return undefined;
  return Math.max(usedBytes - inVolumes, 0);
}
