/** The parts of `ClusterState` that come from LINSTOR, and the request behind each. */
import type { ObservedResource } from "../../decide/volumes/observed.ts";
import type { LinstorClient, ResourceOptions } from "../../linstor/client.ts";
import { type Unseen, unseenOf } from "../unseen.ts";
import { currentPools } from "./pools.ts";
import { currentReplicas, retryView } from "./replicas.ts";

/** `onPart` gets each part as it arrives. */
export type PartListener = { onPart?: ((part: string, value: unknown) => void) | undefined };
/** `wholeView` makes `resources` fail if a satellite hangs, as it does for the operator. The default reads around it. */
type Call = Omit<ResourceOptions, "nodes" | "resources"> & PartListener & { wholeView?: boolean };
type Read<T> = (client: LinstorClient, call: Call, unseen: Unseen[]) => Promise<T>;

const part = <T>(title: string, read: Read<T>) => ({ title, read });

export const LINSTOR_PARTS = {
  linstorVersion: part("LINSTOR's version", (client, call) => client.version(call)),
  linstorProperties: part("the controller's properties", (client, call) => client.controllerProperties(call)),
  linstorNodes: part("LINSTOR's nodes", (client, call) => client.listNodes(call)),
  linstorConnections: part("node connections", (client, call) => client.listNodeConnections(call)),
  pools: part("storage pools", currentPools),
  /** Asks no satellite, so the free space may be old. */
  cachedPools: part("storage pools", (client, call) => client.viewPools({ ...call, cached: true })),
  resources: part<ObservedResource[]>("replicas", (client, call, unseen) =>
    call.wholeView ? retryView(() => client.viewReplicas(call)) : currentReplicas(client, call, unseen),
  ),
  /** The replicas without their quorum settings, which take further requests. */
  placements: part("replicas", (client, call) => client.viewResources(call)),
  definitions: part("LINSTOR's volumes", (client, call) => call.definitions ?? client.listResourceDefinitions(call)),
  resourceGroups: part("resource groups", (client, call) => client.listResourceGroups(call)),
  linstorSnapshots: part("LINSTOR's snapshots", (client, call) => client.viewSnapshots(call)),
  errorReports: part("LINSTOR's error reports", (client, call) => client.listErrorReports(call)),
};

export type LinstorPart = keyof typeof LINSTOR_PARTS;
export type LinstorParts = { [P in LinstorPart]: Awaited<ReturnType<(typeof LINSTOR_PARTS)[P]["read"]>> };

/** Reads the parts side by side. One that fails is left out, and added to `unseen`. */
export async function readLinstor<P extends LinstorPart>(
  client: LinstorClient,
  parts: readonly P[],
  call: Call,
  unseen: Unseen[],
): Promise<Partial<Pick<LinstorParts, P>>> {
  const definitions = parts.some((name) => name === "definitions") ? client.listResourceDefinitions(call) : undefined;
  const results = await Promise.allSettled(
    parts.map(async (name) => {
      const value = await LINSTOR_PARTS[name].read(client, { ...call, definitions }, unseen);
      call.onPart?.(name, value);
      return value;
    }),
  );
  const found: Partial<Pick<LinstorParts, P>> = {};
  for (const [index, name] of parts.entries()) {
    const result = results[index];
    if (result?.status === "fulfilled") Object.assign(found, { [name]: result.value });
    else unseen.push(unseenOf(name, LINSTOR_PARTS[name].title, result?.reason));
  }
  return found;
}

/** For a caller that needs every part. It reads them in order, and throws at the first failure. */
export async function requireLinstor<P extends Exclude<LinstorPart, "pools" | "resources">>(
  client: LinstorClient,
  parts: readonly P[],
): Promise<Pick<LinstorParts, P>> {
  const found = {};
  for (const name of parts) Object.assign(found, { [name]: await LINSTOR_PARTS[name].read(client, {}, []) });
  return found as Pick<LinstorParts, P>;
}
