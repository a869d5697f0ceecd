import * as z from "zod";
import { POOL_BACKEND } from "../../../linstor/model/properties.ts";
import { Code } from "../../../linstor/model/return-codes.ts";
import { PROVIDERS } from "../machine.ts";
import { applyChange, changeBody, checkPreferredInterface, propsBody } from "../properties.ts";
import { DISKLESS_POOL, type NodeRecord, type PoolRecord, propsJson } from "../records.ts";
import { Done, type Entry, entry, On, Op, Refusal } from "../report.ts";
import { type Call, filterOf, page, read, write } from "../router.ts";
import { trueCapacity } from "../space.ts";
import { isName } from "./interfaces.ts";

const createBody = z.strictObject({
  storage_pool_name: z.string(),
  provider_kind: z.string(),
  props: propsBody.optional(),
  free_space_mgr_name: z.string().optional(),
  // Accepted and ignored, as by the real controller.
  shared_space: z.string().optional(),
  external_locking: z.boolean().optional(),
});

const INVALID_PROVIDER = 224;
const UNLIMITED = String(2n ** 63n - 1n);

export const poolRoutes = [
  read("/view/storage-pools", (call) => view(call, call.world.filteredNodes(call.query))),
  read("/nodes/*/storage-pools", (call, node) => view(call, [call.world.node(node)])),
  read("/nodes/*/storage-pools/*", async (call, nodeName, name) => {
    const node = call.world.node(nodeName);
    const pool = poolOf(node, name);
    return poolJson(node, pool, await isFresh(call, [node]));
  }),
  write("POST", "/nodes/*/storage-pools", Op.create + On.pool, async (call, node) => {
    const body = call.body(createBody);
    const provider = checkedProvider(body.provider_kind);
    const record = call.world.node(node);
    await announce(call, record, register(call, record, { ...body, provider_kind: provider }));
  }),
  write("PUT", "/nodes/*/storage-pools/*", Op.modify + On.pool, modify),
  write("DELETE", "/nodes/*/storage-pools/*", Op.delete + On.pool, remove),
];

export function newPool(name: string, provider: string): PoolRecord {
  return { name, provider, props: new Map(), sharedSpace: undefined, externalLocking: false, capacity: undefined };
}

export function checkedProvider(kind: string): string {
  if (PROVIDERS.includes(kind.toUpperCase())) return kind.toUpperCase();
  throw new Refusal(INVALID_PROVIDER, `Given provider kind '${kind}' is invalid`, { status: 400, mask: 0 });
}

export function checkPoolName(name: string): void {
  if (!isName(name, 3, 48))
    throw new Refusal(Code.invalidPoolName, `The given storage pool name '${name}' is invalid.`);
}

/** The database's half of creating a pool. Nothing here looks at the backend. */
export function register({ world, report }: Call, node: NodeRecord, body: z.output<typeof createBody>): PoolRecord {
  const { storage_pool_name: given, provider_kind: provider, props } = body;
  checkPoolName(given);
  if (provider !== "DISKLESS" && !(node.status === "ONLINE" && node.machine?.providers.includes(provider))) {
    throw new Refusal(Code.providerUnsupported, `The satellite does not support the device provider ${provider}`);
  }
  if (node.pools.get(given)) {
    throw new Refusal(Code.poolExists, `Node: ${node.name}, Storage pool name: ${given} already exists.`);
  }
  const pool = newPool(world.poolNames.get(given)?.name ?? given, provider);
  Object.assign(pool, { sharedSpace: body.free_space_mgr_name, externalLocking: body.external_locking ?? false });
  applyChange(report, "pool", pool.props, { override_props: props });
  if (provider !== "DISKLESS") {
    pool.props.set("StorDriver/internal/AllocationGranularity", provider.startsWith("FILE") ? "1" : "4096");
  }
  if (provider.endsWith("_THIN")) world.links.keepRefreshing();
  world.poolNames.add({ name: pool.name });
  report.success(Done.created, `New storage pool '${pool.name}' on node '${node.name}' registered.`);
  return node.pools.add(pool);
}

/** Tells the satellite of a new or changed pool. Whatever it answers, the database keeps the change. */
export async function announce({ world, report }: Call, node: NodeRecord, pool: PoolRecord): Promise<void> {
  const failure = `The satellite did not take up storage pool '${pool.name}' on node '${node.name}'.`;
  const machine = await world.links.ask(node, failure);
  if (!machine) {
    report.warn(Code.notConnected, `No active connection to satellite '${node.name}'`);
    throw new Refusal(Code.unknown, failure);
  }
  if (pool.provider !== "DISKLESS") {
    const backend = pool.props.get(POOL_BACKEND);
    const capacity = backend === undefined ? undefined : machine.disks.capacity(pool.provider, backend);
    if (!capacity) {
      if (backend && pool.provider.startsWith("FILE")) machine.disks.directories?.add(backend);
      const code = backend === undefined ? Code.unknown : Code.poolMisconfigured;
      report.fail(new Refusal(code, `(${node.name}) ${missing(pool)}`));
      throw new Refusal(Code.unknown, failure);
    }
    // A satellite sends the figures of thin LVM and ZFS only when it connects, or is asked for them.
    if (pool.provider !== "LVM_THIN" && pool.provider !== "ZFS_THIN") pool.capacity = capacity;
  }
  report.success(Done.modified, `(${node.name}) Changes applied to storage pool '${pool.name}'`);
  report.success(Done.modified, `Storage pool updated on '${node.name}'`);
}

async function modify(call: Call, nodeName: string, name: string): Promise<void> {
  const change = call.body(changeBody);
  const node = call.world.node(nodeName);
  if (!node.pools.get(name) && !call.world.nodes.all().some(({ pools }) => pools.get(name))) {
    throw new Refusal(Code.poolDefinitionNotFound, `Storage pool definition '${name}' not found.`);
  }
  const pool = poolOf(node, name);
  checkPreferredInterface(node, change);
  const changed = applyChange(call.report, "pool", pool.props, change);
  call.report.success(Done.modified, `Storage pool '${name}' on node '${node.name}' modified.`);
  if (changed) await announce(call, node, pool);
}

async function remove({ world, report }: Call, nodeName: string, name: string): Promise<void> {
  const what = `storage pool '${name}' on node '${nodeName}'`;
  const node = world.nodes.get(nodeName);
  const pool = node?.pools.get(name);
  if (!node || !pool) {
    report.warn(Code.nothingToDelete, `Deletion of ${what} had no effect.`);
    return;
  }
  if (pool.name === DISKLESS_POOL) {
    throw new Refusal(Code.invalidPoolName, "The default diskless storage pool cannot be deleted!");
  }
  const users = world.definitions.all().flatMap((one) => [...one.replicas, ...one.snapshots.flatMap((s) => s.copies)]);
  if (users.some((user) => user.pool === pool)) {
    throw new Refusal(Code.inUse, `The ${what} can not be deleted, as volumes or snapshots are still using it.`);
  }
  node.pools.delete(name);
  if (!world.nodes.all().some(({ pools }) => pools.get(name))) world.poolNames.delete(name);
  report.success(Done.deleted, `The ${what} is deleted.`);
  if (!(await world.links.ask(node, `Deletion of ${what} failed: the satellite's connection closed.`))) {
    report.warn(Code.notConnected, `No active connection to satellite '${node.name}'`, Op.modify + On.pool);
  }
}

async function view(call: Call, nodes: NodeRecord[]): Promise<object[]> {
  const fresh = await isFresh(call, nodes);
  const named = filterOf(call.query, "storage_pools");
  const rows = nodes.flatMap((node) =>
    node.pools.all().flatMap((pool) => (named(pool.name) ? [{ node, pool, key: pool.name.toUpperCase() }] : [])),
  );
  rows.sort((a, b) => Number(a.key > b.key) - Number(a.key < b.key));
  return page(rows, call.query).map(({ node, pool }) => poolJson(node, pool, fresh));
}

/** Unless told to use its cache, the controller asks the satellites how full their thin pools are. */
async function isFresh({ world, query }: Call, nodes: NodeRecord[]): Promise<boolean> {
  if (query.get("cached") === "true") return false;
  await world.links.measure(nodes);
  return true;
}

function poolJson(node: NodeRecord, pool: PoolRecord, fresh: boolean): object {
  const { name, provider } = pool;
  const online = node.status === "ONLINE";
  let report: Entry | undefined;
  if (!online) report = entry("warning", 0, Code.notConnected, `No active connection to satellite '${node.name}'`);
  else if (fresh && provider.endsWith("_THIN") && !trueCapacity(node, pool)) {
    report = entry("error", 0, Code.unknown, `Failed to query free space of '${name}'`, missing(pool));
  }
  const capacity = provider === "DISKLESS" ? { freeKib: UNLIMITED, totalKib: UNLIMITED } : pool.capacity;
  return {
    storage_pool_name: name,
    node_name: node.name,
    provider_kind: provider,
    props: propsJson(pool.props),
    free_capacity: online ? capacity?.freeKib : undefined,
    total_capacity: online ? capacity?.totalKib : undefined,
    free_space_mgr_name: pool.sharedSpace ?? `${node.name};${name}`,
    reports: report && [report],
    supports_snapshots: provider !== "DISKLESS" && provider !== "LVM",
    external_locking: pool.externalLocking,
  };
}

export function poolOf(node: NodeRecord, name: string): PoolRecord {
  const pool = node.pools.get(name);
  if (!pool) throw new Refusal(Code.poolNotFound, `Storage pool '${name}' on node '${node.name}' not found.`);
  return pool;
}

function missing({ provider, props }: PoolRecord): string {
  const kinds: Record<string, string> = { LVM: "Volume group", LVM_THIN: "Thin pool", ZFS: "Zpool", ZFS_THIN: "Zpool" };
  return `${kinds[provider] ?? "Directory"} '${props.get(POOL_BACKEND) ?? ""}' not found`;
}
