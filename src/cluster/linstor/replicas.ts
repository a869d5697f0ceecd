/**
 * LINSTOR's view of replicas asks every satellite with thin volumes for their sizes, and waits without end for one whose
 * `lvs` hangs. The other nodes' replicas can still be seen.
 */
import { setTimeout as sleep } from "node:timers/promises";
import { lateNodesOf, type ObservedResource } from "../../decide/volumes/observed.ts";
import type { LinstorClient, ResourceOptions } from "../../linstor/client.ts";
import { measurePools } from "../../linstor/measure.ts";
import type { LinstorResource } from "../../linstor/model/objects.ts";
import { mapAtOnce } from "../../runtime/at-once.ts";
import { some } from "../../runtime/model/words.ts";
import { type Unseen, unseenOf } from "../unseen.ts";

/** If the view takes longer than this, a search for the hanging satellite starts in parallel. */
const HEAD_START_MS = 2_000;
const AT_ONCE = 8;

/** Tries a view twice. An unreachable satellite fails the first, and LINSTOR has marked it offline by the second. */
export function retryView<T>(view: () => Promise<T>): Promise<T> {
  return view().catch((error: { status?: number }) => (error.status === 500 ? view() : Promise.reject(error)));
}

/** Nodes that said nothing of their disks are added to `unseen`. */
export async function currentReplicas(
  client: LinstorClient,
  call: ResourceOptions,
  unseen: Unseen[],
): Promise<ObservedResource[]> {
  const resources = await viewWithoutHanging(client, call, (options) => client.viewReplicas(options));
  const late = lateNodesOf(resources);
  const why = "the satellite is connected but gives no answer, as when `lvs` hangs on a failed disk";
  if (late.length > 0) unseen.push(unseenOf("diskStates", `the replicas on ${some(late)}`, why));
  return resources;
}

/** What `view` gives, or else the same replicas with those of the hanging satellites marked as `late`. */
export async function viewWithoutHanging<T>(
  client: LinstorClient,
  options: ResourceOptions,
  view: (options: ResourceOptions) => Promise<T>,
): Promise<T | ObservedResource[]> {
  const done = new AbortController();
  const call = { ...options, signal: AbortSignal.any([done.signal, ...(options.signal ? [options.signal] : [])]) };
  const whole = retryView(() => view(call));
  const partial = sleep(HEAD_START_MS, undefined, call).then(() => aroundLateNodes(client, call));
  try {
    return await Promise.race([
      whole,
      partial.then<T | ObservedResource[]>((some) => some ?? whole).catch(() => whole),
    ]);
  } finally {
    done.abort();
  }
}

/** Undefined if no satellite is late. */
async function aroundLateNodes(client: LinstorClient, call: ResourceOptions): Promise<ObservedResource[] | undefined> {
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
