/**
 * Pools as they are now. LINSTOR asks the satellites about their thin pools only every three minutes, or for an uncached
 * view. That view passes over offline nodes, fails after 6.5 s if one has died silently, and waits without end for one
 * whose `lvs` hangs. Whatever the others answered is in the controller's memory by then.
 */
import type { LinstorClient, ViewOptions } from "./client.ts";
import { isConnected, isThin, type LinstorPool } from "./model/objects.ts";

export type Measurement = {
  pools: LinstorPool[];
  /** Nodes, in lower case, that gave no answer in time. Their pools have the figures that LINSTOR remembers. */
  late: string[];
};

/**
 * How long the satellites get to answer. A dead one is offline by then, and those that did answer still have what `lvs`
 * said, which they keep for 10 s: so asking them again, to find the late one, costs them nothing.
 */
export const PATIENCE_MS = 8_000;
/** For each round of that search. */
const SEARCH_MS = 4_000;
/** Late nodes are sought by asking this many groups side by side, which takes three rounds among 4,096. */
const GROUPS = 16;
/** With more late groups than this the cause is a common one, and more requests would only add to it. */
const MAX_LATE_GROUPS = 4;

/** One request, unless a satellite is late. It fails only if the controller does. */
export async function measurePools(
  client: Pick<LinstorClient, "viewPools">,
  options: ViewOptions = {},
): Promise<Measurement> {
  const ask = (nodes: ViewOptions["nodes"], ms: number): Promise<LinstorPool[] | undefined> =>
    client
      .viewPools({ ...options, nodes, timeoutMs: Math.min(ms, options.timeoutMs ?? ms) })
      .catch(() => void options.signal?.throwIfAborted());

  const all = await ask(options.nodes, PATIENCE_MS);
  if (all) return { pools: all, late: [] };

  const remembered = await client.viewPools({ ...options, cached: true });
  const asked = remembered.filter((pool) => isThin(pool) && isConnected(pool));
  const measured = new Map<string, LinstorPool>();
  async function findLate(nodes: string[]): Promise<string[]> {
    const size = Math.ceil(nodes.length / GROUPS);
    const groups = nodes.flatMap((_, index) => (index % size === 0 ? [nodes.slice(index, index + size)] : []));
    const answers = await Promise.all(groups.map((group) => ask(group, SEARCH_MS)));
    for (const pool of answers.flatMap((pools) => pools ?? [])) measured.set(poolKey(pool), pool);
    const late = groups.filter((_, index) => !answers[index]);
    return size <= 1 || late.length > MAX_LATE_GROUPS ? late.flat() : findLate(late.flat());
  }
  const late = await findLate([...new Set(asked.map(({ node_name }) => node_name.toLowerCase()))]);
  return { pools: remembered.map((pool) => measured.get(poolKey(pool)) ?? pool), late };
}

export function poolKey({
  node_name,
  storage_pool_name,
}: Pick<LinstorPool, "node_name" | "storage_pool_name">): string {
  return `${node_name}/${storage_pool_name}`.toLowerCase();
}
