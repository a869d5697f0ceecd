/** Gives LINSTOR the replicas that are on the disks. Each step can be repeated, and none deletes anything. */
import type { Layout } from "../../api/volume-record.ts";
import { listBackingDisks, renameCommand } from "../../cluster/disks/backing.ts";
import { output, type Run } from "../../cluster/disks/devices.ts";
import {
  FIRST_GENERATION,
  hasDisk,
  lvNameOf,
  placeKey,
  placeOfRecords,
  RECOVERING,
} from "../../decide/recovery/layout.ts";
import type { Adoption } from "../../decide/recovery/replicated.ts";
import { parseStatus } from "../../drbd/model/status.ts";
import { type LinstorClient, LinstorError } from "../../linstor/client.ts";
import { sameName } from "../../linstor/model/address.ts";
import type { LinstorResource, Properties } from "../../linstor/model/objects.ts";
import type { PropertyChange } from "../../linstor/model/requests.ts";
import { Code } from "../../linstor/model/return-codes.ts";
import { messageOf } from "../../runtime/errors.ts";
import { InTurn } from "../../runtime/in-turn.ts";
import { readSuperblock } from "./replicas.ts";

/** Says what is still awaited, or nothing. */
export type Look = () => Promise<string | undefined>;

type Tools = {
  linstor: LinstorClient;
  runOn(node: string): Run;
  waitFor(look: Look): Promise<void>;
  warn(text: string): void;
};

const TIE_BREAKER = "DrbdOptions/auto-add-quorum-tiebreaker";
/** Names the LV. With it, LINSTOR does not ask the pool for the room that the volume has already. */
const EXISTING_LV = "OverrideVlmId";
const SLOW = { timeoutMs: 180_000 };
const groupTurns = new InTurn();

/** With these, LINSTOR formats a new volume. So they are set last. */
const isAboutFormatting = (key: string): boolean => key.startsWith("FileSystem/");
const where = (properties: Properties, test: (key: string) => boolean): Properties =>
  Object.fromEntries(Object.entries(properties).filter(([key]) => test(key)));
const harmless = (properties: Properties): Properties => where(properties, (key) => !isAboutFormatting(key));

/** Without `adoption`, an earlier run has made the replicas. */
export async function adopt(tools: Tools, layout: Layout, adoption: Adoption | undefined): Promise<void> {
  const { linstor } = tools;
  const { resource, properties, volumeProperties } = layout;
  const complaint = adoption && (await register(tools, layout, adoption));
  const replicas = (await linstor.listResources(resource)).filter(hasDisk);
  if (replicas.length === 0) throw complaint ?? new Error("LINSTOR has made no replica");
  if (layout.layers.includes("DRBD")) {
    const hint = complaint ? ` (${complaint.message})` : "";
    const waitUntil = (stage: Stage): Promise<void> =>
      tools.waitFor(async () => (await awaited(tools, resource, replicas, stage).catch(messageOf))?.concat(hint));
    // Until it has met the others, a stale replica calls itself up to date.
    await waitUntil("connected");
    await forgetAbsent(tools, resource, replicas);
    await waitUntil("current");
  } else if (complaint) throw complaint;

  const volume = { override_props: where(volumeProperties, isAboutFormatting), delete_props: [EXISTING_LV] };
  await linstor.modifyVolumeDefinition(resource, 0, volume, SLOW);
  const override_props = where(properties, (key) => isAboutFormatting(key) || key === TIE_BREAKER);
  const delete_props = TIE_BREAKER in properties ? [RECOVERING] : [RECOVERING, TIE_BREAKER];
  await linstor.modifyResourceDefinition(resource, { override_props, delete_props }, SLOW);
}

/** Gives LINSTOR's complaint about the replicas, if any. It makes one if they are slow to connect or lack quorum. */
async function register(tools: Tools, layout: Layout, adoption: Adoption): Promise<Error | undefined> {
  const { linstor, runOn } = tools;
  const { resource, layers, sizeKib, properties, volumeProperties, group } = layout;
  await groupTurns.run([group.name], () => addGroup(tools, group));
  const [known] = await linstor.listResourceDefinitions({ names: [resource] });
  if (known && !(RECOVERING in known.props)) throw new Error(`LINSTOR has been given a ${resource} meanwhile`);
  // A tie-breaker would take the ID of a replica that is missing.
  const props = { [RECOVERING]: "true", [TIE_BREAKER]: "false" };
  if (!known) await linstor.createResourceDefinition(resource, group.name, layers, props, adoption.peerSlots);
  const [volume] = known?.volume_definitions ?? [];
  if (!volume) await linstor.createVolumeDefinition(resource, sizeKib);
  else if (volume.size_kib !== sizeKib) {
    const remedy = `it has no replica, so run \`linstor resource-definition delete ${resource}\``;
    throw new Error(`an earlier run has given it another size; ${remedy}`);
  }

  const settings = where(harmless(properties), (key) => key !== TIE_BREAKER);
  await setProperties(tools, resource, settings, (change) => linstor.modifyResourceDefinition(resource, change));
  const ofVolume = (change: PropertyChange): Promise<unknown> => linstor.modifyVolumeDefinition(resource, 0, change);
  await setProperties(tools, resource, harmless(volumeProperties), ofVolume);
  const needed = where(volumeProperties, (key) => key === FIRST_GENERATION);
  await ofVolume({ override_props: { ...needed, [EXISTING_LV]: lvNameOf(resource) } });

  for (const disk of adoption.leftOut)
    await output(runOn(disk.node), renameCommand(disk, `${disk.name}_left-out-${Date.now()}`));
  // In one call, so that LINSTOR has all of them or none.
  return linstor.createReplicas(resource, layers, adoption.replicas, SLOW).then(
    () => undefined,
    (error: unknown) => (error instanceof LinstorError ? error : Promise.reject(error)),
  );
}

/** linstor-csi makes the same group for the same class. One that has settings is left as it is. */
async function addGroup(tools: Tools, { name, filter, properties }: Layout["group"]): Promise<void> {
  const { linstor } = tools;
  const known = (await linstor.listResourceGroups()).find((group) => sameName(group.name, name));
  if (!known) await linstor.createResourceGroup(name, filter);
  if (Object.keys(known?.props ?? {}).length > 0) return;
  await setProperties(tools, name, harmless(properties), (change) => linstor.modifyResourceGroup(name, change));
}

/** A newer LINSTOR may no longer know a property, and one that it refuses undoes the whole request. */
async function setProperties(
  tools: Tools,
  owner: string,
  properties: Properties,
  write: (change: PropertyChange) => Promise<unknown>,
): Promise<void> {
  const entries = Object.entries(properties);
  try {
    if (entries.length > 0) await write({ override_props: properties });
  } catch (error) {
    if (!(error instanceof LinstorError && error.has(Code.invalidProperty))) throw error;
    if (entries.length === 1)
      return tools.warn(`${owner} goes without ${entries[0]?.join("=")}, which LINSTOR refuses.`);
    for (const [key, value] of entries) await setProperties(tools, owner, { [key]: value }, write);
  }
}

type Stage = "connected" | "current";
const idOf = ({ layer_object }: LinstorResource): number | undefined => layer_object?.drbd?.node_id;
const nodeOf = ({ node_name }: LinstorResource): string => node_name.toLowerCase();

/** Asks DRBD itself. */
async function awaited(
  { runOn }: Tools,
  resource: string,
  replicas: LinstorResource[],
  stage: Stage,
): Promise<string | undefined> {
  const disks: string[] = [];
  for (const own of replicas) {
    const { devices, links } = parseStatus(
      await output(runOn(nodeOf(own)), ["drbdsetup", "status", resource, "--json"]),
    );
    const disk = devices[0]?.disk ?? "Diskless";
    if (!/^(UpToDate|Consistent|Outdated|Inconsistent)$/.test(disk)) return `its disk on ${nodeOf(own)} is ${disk}`;
    disks.push(disk);
    for (const peer of replicas.filter((other) => other !== own)) {
      const link = links.find(({ peerId }) => peerId === idOf(peer));
      if (!/^(Established|(Paused)?Sync)/.test(link?.devices[0]?.replication ?? ""))
        return `${nodeOf(own)} is ${link?.state ?? "not connected"} to ${nodeOf(peer)}, and does not replicate`;
    }
  }
  return stage === "connected" || disks.includes("UpToDate") ? undefined : "DRBD calls no replica up to date";
}

/** The disks remember the old tie-breaker and lost replicas, and would count their votes as missing for ever. */
async function forgetAbsent({ linstor, runOn }: Tools, resource: string, replicas: LinstorResource[]): Promise<void> {
  const runs = replicas.map((one) => runOn(nodeOf(one)));
  const absent = new Set<number>();
  for (const replica of replicas) {
    const run = runOn(nodeOf(replica));
    const places = (await linstor.listPools(replica.node_name, { cached: true }))
      .filter(({ storage_pool_name }) => storage_pool_name === replica.props.StorPoolName)
      .flatMap((pool) => placeOfRecords(pool) ?? []);
    const disk = (await listBackingDisks(run, places)).find(
      (one) => one.name === lvNameOf(resource) && places.map(placeKey).includes(placeKey(one)),
    );
    const superblock = disk ? await readSuperblock(run, disk) : `its disk on ${nodeOf(replica)} is not found`;
    if (typeof superblock === "string") throw new Error(superblock);
    for (const id of superblock.peerIds) absent.add(id);
  }
  for (const run of runs) {
    const { nodeId, links } = parseStatus(await output(run, ["drbdsetup", "status", resource, "--json"]));
    for (const id of absent)
      if (id !== nodeId && !links.some(({ peerId }) => peerId === id))
        await output(run, ["drbdsetup", "forget-peer", resource, `${id}`]);
  }
}
