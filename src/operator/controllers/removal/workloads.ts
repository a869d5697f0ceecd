/** PersistentVolumes and their attachments. They are read only while a removal needs them. */

import {
  attachmentsOf,
  deletedByEvacuation,
  evacuationAnnotations,
  judgeWorkload,
  resourceBehind,
  type WorkloadStep,
} from "../../../decide/removal/workloads.ts";
import { unlessAbsent, withoutManagedFields } from "../../../kube/client.ts";
import type { Named } from "../../../kube/model/object.ts";
import type { PersistentVolume, VolumeAttachment } from "../../../kube/model/types.generated.ts";
import { kinds, type Stored } from "../../../kube/resources.ts";
import type { Properties } from "../../../linstor/model/objects.ts";
import { CSI_DRIVER } from "../../../render/names.ts";
import { mapAtOnce } from "../../../runtime/at-once.ts";
import type { Context } from "../../manager/context.ts";
import { type Caller, patchMetadata } from "../../manager/requests.ts";
import { persistentVolumes } from "../../manager/volumes.ts";
import type { Job } from "./context.ts";

const READS_AT_ONCE = 8;

type Steps = Map<string, WorkloadStep>;
type Volume = Stored<PersistentVolume>;

export function listVolumes(
  { client, signal }: Caller,
  wanted: (volume: Volume) => boolean = () => true,
): Promise<Volume[]> {
  const keep = (volume: Volume): unknown => resourceBehind(volume) && wanted(volume);
  return client.list(kinds.PersistentVolume, {}, { signal }, keep);
}

export function listAttachments(
  { client, signal }: Caller,
  wanted: (attachment: VolumeAttachment) => boolean = () => true,
): Promise<VolumeAttachment[]> {
  const keep = (one: VolumeAttachment): boolean => one.spec.attacher === CSI_DRIVER && wanted(one);
  return client.list(kinds.VolumeAttachment, {}, { signal }, keep);
}

/** By the operator's cut-down copy of a PersistentVolume, the whole one. A change replaces that copy. */
const wholeVolumes = new WeakMap<Volume, Volume>();

/** The PersistentVolumes of these LINSTOR resources. One is read again if it has changed, or is to be deleted. */
export async function volumesOf(context: Context, resources: ReadonlySet<string>): Promise<Volume[]> {
  const { client, signal } = context;
  const cache = persistentVolumes(context);
  const isWanted = (volume: Volume): boolean => resources.has(resourceBehind(volume) ?? "");
  if (cache.problem) return listVolumes(context, isWanted);
  const found = await mapAtOnce(cache.list().filter(isWanted), READS_AT_ONCE, async (brief) => {
    const known = wholeVolumes.get(brief);
    if (known && deletedByEvacuation([known]).size === 0) return [known];
    const whole = await client.get(kinds.PersistentVolume, brief.metadata, { signal });
    if (!whole) return [];
    wholeVolumes.set(brief, withoutManagedFields(whole));
    return [whole];
  });
  return found.flat().filter(isWanted);
}

/** The LINSTOR resources that Kubernetes has attached to `node`. */
export async function attachedTo(caller: Caller, node: string): Promise<Set<string>> {
  const here = await listAttachments(caller, ({ spec }) => spec.nodeName === node);
  const volumes = here.length > 0 ? await listVolumes(caller, (one) => attachmentsOf(one, here).length > 0) : [];
  return new Set(volumes.flatMap((one) => resourceBehind(one) ?? []));
}

async function inheritedProperties({ linstor, signal }: Context, names: string[]): Promise<Map<string, Properties>> {
  const groups = await linstor.client.listResourceGroups({ signal });
  const byGroup = new Map(groups.map(({ name, props }) => [name.toLowerCase(), props]));
  const definitions = await linstor.client.listResourceDefinitions({ names, signal });
  return new Map(
    definitions.map(({ name, resource_group_name: group = "", props }) => [
      name,
      { ...byGroup.get(group.toLowerCase()), ...props },
    ]),
  );
}

/**
 * Takes the next step for each PersistentVolume with a replica on the node, and gives the steps by resource.
 * `release` is called if none of them holds the drain back, and says whether the node may now be drained.
 */
export async function prepareWorkloads(context: Context, job: Job, release: () => Promise<boolean>): Promise<Steps> {
  const { name: node, cluster, satellite, removal } = job;
  const held = new Set(removal.remaining?.flatMap(({ name, peers }) => (peers ? [name] : [])));
  const volumes = await volumesOf(context, held);
  const names = new Set<string | undefined>(volumes.map(({ metadata }) => metadata.name));
  const attachments =
    volumes.length > 0 ? await listAttachments(context, ({ spec }) => names.has(spec.source.persistentVolumeName)) : [];
  const inherited = volumes.length > 0 ? await inheritedProperties(context, [...held]) : undefined;
  const shared = {
    node,
    otherNodes: context.caches.nodes.list().filter(({ metadata }) => metadata.name !== node),
    strategy: satellite?.spec?.evacuationStrategy,
    hasAffinityController: cluster.spec?.affinityController?.enabled !== false,
    beganMs: Date.parse(removal.since),
    nowMs: context.clock.date().getTime(),
  };
  const judge = (volume: Volume, released: boolean): WorkloadStep =>
    judgeWorkload({
      ...shared,
      volume,
      released,
      attachments: attachmentsOf(volume, attachments),
      properties: inherited?.get(resourceBehind(volume) ?? "") ?? {},
    });
  // The marks come first: once the node is drained, nothing tells any more which volumes were attached.
  const steps: Steps = new Map();
  const takeSteps = async (released: boolean): Promise<void> => {
    for (const [index, volume] of volumes.entries()) {
      if (steps.get(resourceBehind(volume) ?? "")?.delete) continue;
      const step = judge(volume, released);
      volumes[index] = await takeStep(context, volume, step);
      steps.set(resourceBehind(volume) ?? "", step);
    }
  };
  await takeSteps(false);
  if (![...steps.values()].some(({ wait }) => wait?.holdsDrain) && (await release())) await takeSteps(true);
  return steps;
}

async function takeStep(context: Context, volume: Volume, step: WorkloadStep): Promise<Volume> {
  const { client, events, log, signal } = context;
  const { name, uid } = volume.metadata;
  const { namespace, name: claimName, uid: claimUid } = volume.spec?.claimRef ?? {};
  const claim: Named | undefined = claimName
    ? { apiVersion: "v1", kind: "PersistentVolumeClaim", metadata: { name: claimName, namespace, uid: claimUid } }
    : undefined;
  const marked = await annotate(context, volume, step.annotate);
  // The claim goes first: deleted alone, its PersistentVolume would no longer be there to say that it has to follow.
  if (step.delete && claim && claimUid)
    await client.delete(kinds.PersistentVolumeClaim, claim.metadata, { uid: claimUid, signal });
  if (step.delete && !volume.metadata.deletionTimestamp) {
    await client.delete(kinds.PersistentVolume, { name }, { uid, signal });
    log.warn({ volume: name }, "deleting a volume, as its evacuation action asks");
  }
  for (const event of step.events) events.record(claim ?? volume, event, signal);
  return marked;
}

async function annotate(context: Context, volume: Volume, annotations: WorkloadStep["annotate"]): Promise<Volume> {
  if (Object.keys(annotations).length === 0) return volume;
  const { name, uid } = volume.metadata;
  const marked = await unlessAbsent(patchMetadata(context, kinds.PersistentVolume, { name }, { uid, annotations }));
  // The next pass may come before the watch has told of it.
  if (marked) persistentVolumes(context).note(marked);
  return marked ?? volume;
}

export async function clearMarks(context: Context, node: string): Promise<void> {
  const marks = Object.values(evacuationAnnotations(node));
  const leftOn = ({ metadata }: Volume): string[] => marks.filter((key) => metadata.annotations?.[key] !== undefined);
  for (const volume of await listVolumes(context, (one) => leftOn(one).length > 0))
    await annotate(context, volume, Object.fromEntries(leftOn(volume).map((key) => [key, null])));
}
