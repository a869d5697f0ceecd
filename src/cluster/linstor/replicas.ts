/**
 * LINSTOR's view of replicas asks every satellite with thin volumes for their sizes, and waits without end for one whose
 * `lvs` hangs. The other nodes' replicas can still be seen.
 */
import { setTimeout as sleep } from "node:timers/promises";
import type { LinstorClient, ResourceOptions } from "../../linstor/client.ts";
import { measurePools } from "../../linstor/measure.ts";
import type { LinstorResource } from "../../linstor/model/objects.ts";
import type { ConfiguredResource } from "../../linstor/model/quorum.ts";
import { mapAtOnce } from "../../runtime/at-once.ts";

/** `late`: its satellite is connected but did not answer, so the state of its disk is not known. */
export type SeenResource = ConfiguredResource & { late?: boolean };

/** The view has this long before the search for a late satellite begins beside it. */
const HEAD_START_MS = 2_000;
const AT_ONCE = 8;

/** A silent satellite fails a view, and is marked offline by then, so that the next one succeeds. */
export function twice<T>(view: () => Promise<T>): Promise<T> {
  return view().catch((error: { status?: number }) => (error.status === 500 ? view() : Promise.reject(error)));
}

export async function seeReplicas(client: LinstorClient, options: ResourceOptions): Promise<SeenResource[]> {
  const done = new AbortController();
  const call = { ...options, signal: AbortSignal.any([done.signal, ...(options.signal ? [options.signal] : [])]) };
  const whole = twice(() => client.viewReplicas(call));
  const partial = sleep(HEAD_START_MS, undefined, call).then(() => aroundLateNodes(client, call));
  try {
    return await Promise.race([whole, partial.then((some) => some ?? whole).catch(() => whole)]);
  } finally {
    done.abort();
  }
}

/** Undefined if no satellite is late. */
async function aroundLateNodes(client: LinstorClient, call: ResourceOptions): Promise<SeenResource[] | undefined> {
  const late = new Set((await measurePools(client, call)).late);
  if (late.size === 0) return undefined;
  const isLate = (node: string): boolean => late.has(node.toLowerCase());
  const nodes = (await client.listNodes(call)).flatMap(({ name }) => (isLate(name) ? [] : name));
  const [seen, definitions] = await Promise.all([
    client.viewResources({ ...call, nodes }),
    client.listResourceDefinitions(call),
  ]);

  // A replica names each of its peers, connected or not. So only the other volumes have to be asked for.
  const hasNoLatePeer = ({ layer_object }: LinstorResource): boolean => {
    const connections = layer_object?.drbd?.connections;
    return connections !== undefined && !Object.keys(connections).some(isLate);
  };
  const complete = new Set(
    seen.filter((one) => !one.flags.includes("DISKLESS") && hasNoLatePeer(one)).map(({ name }) => name),
  );
  const wanted = call.resources && new Set(call.resources.map((name) => name.toLowerCase()));
  const open = definitions.filter(({ name }) => !complete.has(name) && (wanted?.has(name.toLowerCase()) ?? true));
  const listed = await mapAtOnce(open, AT_ONCE, ({ name }) => client.listResources(name, call));
  const rest = listed.flat().filter(({ node_name }) => isLate(node_name));
  const all = await client.addQuorum([...seen, ...rest], call);
  return all.map((one) => (one.state && isLate(one.node_name) ? { ...one, late: true } : one));
}

export function lateNodesOf(resources: readonly SeenResource[]): string[] {
  return [...new Set(resources.flatMap(({ late, node_name }) => (late ? node_name.toLowerCase() : [])))];
}
