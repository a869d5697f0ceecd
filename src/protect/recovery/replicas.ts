/** Reads the disks of every satellite, and DRBD's metadata on those that LINSTOR does not know. */
import { type BackingDisk, listBackingDisks } from "../../cluster/disks/backing.ts";
import { output, type Run } from "../../cluster/disks/devices.ts";
import { decodeRecord } from "../../cluster/records.ts";
import type { ClusterState } from "../../cluster/state.ts";
import { unseenOf } from "../../cluster/unseen.ts";
import { isOnline } from "../../decide/nodes/availability.ts";
import { hasDisk, placeKey, placeOfRecords, resourceOfLv } from "../../decide/recovery/layout.ts";
import { type Disk, type FoundReplicated, judgeReplicated } from "../../decide/recovery/replicated.ts";
import { resourceBehind } from "../../decide/removal/workloads.ts";
import { parseSuperblock, SUPERBLOCK_BYTES, type Superblock } from "../../drbd/model/superblock.ts";
import { sameName } from "../../linstor/model/address.ts";
import type { LinstorPool } from "../../linstor/model/objects.ts";
import { POOL_UNIT } from "../../linstor/model/properties.ts";
import { mapAtOnce } from "../../runtime/at-once.ts";
import { messageOf } from "../../runtime/errors.ts";
import { groupBy } from "../../runtime/model/group.ts";
import { some } from "../../runtime/model/words.ts";
import type { Remarks } from "./local.ts";

export const REPLICA_PARTS = [
  ...(["satellites", "attachments"] as const),
  ...(["linstorNodes", "cachedPools", "definitions", "placements", "resourceGroups"] as const),
];
type Parts = ClusterState<(typeof REPLICA_PARTS)[number] | "pvs" | "ownPods">;

const NODES_AT_ONCE = 8;
/** Each is one call, which has a deadline. */
const ACTIVATED_AT_ONCE = 20;

/** It is the last whole block. `od` opens the disk only to read, which `drbdmeta` does not. */
export async function readSuperblock(run: Run, { path, sizeBytes }: BackingDisk): Promise<Superblock | string> {
  const start = sizeBytes - (sizeBytes % SUPERBLOCK_BYTES) - SUPERBLOCK_BYTES;
  const range = [`--skip-bytes=${start}`, `--read-bytes=${SUPERBLOCK_BYTES}`];
  try {
    const hex = await output(run, ["od", "-An", "-v", "-tx1", ...range, path]);
    return parseSuperblock(Buffer.from(hex.replace(/\s/g, ""), "hex")) ?? "there is no DRBD 9 metadata at its end";
  } catch (error) {
    return messageOf(error);
  }
}

/** `isNew` tells the resources whose metadata is to be read. For that, their LVs are activated. */
export async function readDisks(
  run: Run,
  node: string,
  pools: LinstorPool[],
  isNew: (resource: string) => boolean,
): Promise<Disk[]> {
  const places = pools.flatMap((pool) => {
    const place = placeOfRecords(pool);
    return place ? { ...place, pool } : [];
  });
  const poolsOf = (disk: BackingDisk): LinstorPool[] =>
    places.flatMap((one) => (placeKey(one) === placeKey(disk) ? one.pool : []));
  const all = await listBackingDisks(run, places);
  // LVs that no pool covers are worth telling of. But a node with other pools need not have a working LVM.
  if (!places.some(({ store }) => store === "lvm")) {
    const lvs = listBackingDisks(run, [{ store: "lvm", backend: "" }]);
    all.push(...(await (pools.length > 0 ? lvs.catch(() => []) : lvs)));
  }
  const disks = all.filter((disk) => resourceOfLv(disk.name) && (poolsOf(disk).length > 0 || disk.record));
  const wanted = new Set(disks.filter(({ name }) => isNew(resourceOfLv(name) ?? "")));
  const inactive = [...wanted].filter(({ isInactive }) => isInactive).map(({ group, name }) => `${group}/${name}`);
  // An LV that stays inactive fails when it is read, and holds up no other.
  while (inactive.length > 0) await run(["lvchange", "-ay", "-K", ...inactive.splice(0, ACTIVATED_AT_ONCE)]);
  const isUp = async ({ name }: BackingDisk): Promise<boolean> =>
    (await run(["drbdsetup", "status", "--", resourceOfLv(name) ?? ""])).code === 0;
  return mapAtOnce(disks, 2, async (disk) => {
    const record = decodeRecord(disk.record);
    const pool = poolAmong(poolsOf(disk), record);
    return {
      ...{ node, store: disk.store, group: disk.group, name: disk.name, sizeBytes: disk.sizeBytes, record },
      pool: pool?.storage_pool_name,
      unitKib: Number(pool?.props[POOL_UNIT]) || undefined,
      isSparseFile: pool?.provider_kind === "FILE_THIN",
      isOpen: disk.isOpen ?? (wanted.has(disk) && (await isUp(disk))),
      superblock: wanted.has(disk) ? await readSuperblock(run, disk) : undefined,
    };
  });
}

/** A thick and a thin pool may share a dataset or a directory. A disk then belongs to the one that its class names. */
function poolAmong(pools: LinstorPool[], record: Disk["record"]): LinstorPool | undefined {
  const named = typeof record === "string" ? [] : (record.layout?.group.filter.storage_pool_list ?? []);
  return pools.find((pool) => named.some((name) => sameName(name, pool.storage_pool_name))) ?? pools[0];
}

export async function readReplicated(
  runOn: (node: string) => Run,
  state: Parts,
  withoutNodes: string[],
  { unseen, notes }: Remarks,
): Promise<FoundReplicated[]> {
  const lower = ({ name }: { name: string }): string => name.toLowerCase();
  const { linstorNodes = [], satellites = [], resourceGroups: groups = [] } = state;
  const definitions = groupBy(state.definitions, lower);
  const placements = groupBy(state.placements, lower);
  const withDisks = state.cachedPools?.filter(({ provider_kind }) => provider_kind !== "DISKLESS") ?? [];
  const pools = groupBy(withDisks, ({ node_name }) => node_name.toLowerCase());
  const online = new Set(linstorNodes.filter(isOnline).map(lower));
  const isNew = (resource: string): boolean => !placements.get(resource.toLowerCase())?.some(hasDisk);

  const nodes = [...new Set([...satellites.map(({ metadata }) => metadata.name), ...pools.keys()])].sort();
  const lists = await mapAtOnce(nodes, NODES_AT_ONCE, async (node) => {
    try {
      if (!online.has(node)) throw new Error("its satellite is not connected to LINSTOR");
      return await readDisks(runOn(node), node, pools.get(node) ?? [], isNew);
    } catch (error) {
      const mayHaveRecords = pools.get(node)?.some(placeOfRecords) ?? true;
      if (mayHaveRecords && !withoutNodes.includes(node))
        unseen.push(unseenOf("disks", `the replicas on ${node}`, error));
      return [];
    }
  });
  const others = new Set(withDisks.filter((pool) => !placeOfRecords(pool)).map((pool) => pool.storage_pool_name));
  if (others.size > 0)
    notes.push(
      `Shared pools, and kinds that Zea does not make, keep no records. So ${some([...others])} is not listed.`,
    );

  const attached = new Set(state.attachments?.map(({ spec }) => spec.source.persistentVolumeName));
  const inUse = new Set(
    state.pvs?.flatMap((pv) => (attached.has(pv.metadata.name) ? [resourceBehind(pv)?.toLowerCase()] : [])),
  );
  return [...groupBy(lists.flat(), ({ name }) => resourceOfLv(name) ?? "")].flatMap(([resource, disks]) => {
    const key = resource.toLowerCase();
    const inLinstor = { definition: definitions.get(key)?.[0], resources: placements.get(key) ?? [], groups };
    const found = judgeReplicated({ resource, disks, withoutNodes, ...inLinstor, isAttached: inUse.has(key) });
    // What LINSTOR has and no record speaks of may never have had a claim.
    return found && (found.record || found.isUnknown) ? [found] : [];
  });
}
