/**
 * Carries out a VolumeRestore, as a volume populator does: a volume is filled in Zea's namespace, and then bound to the
 * team's claim. That claim and the restore name each other, which takes rights in both namespaces.
 */
import { zeaGroup } from "../../api/fields.ts";
import { isFinished, isRestorable, RESTORE_FROM, restoreKind, type VolumeRestore } from "../../api/volume-backups.ts";
import type { PersistentVolumeClaim, StorageClass } from "../../kube/model/types.generated.ts";
import { kinds, type Stored } from "../../kube/resources.ts";
import { type Diagnosis, diagnosis } from "../../reasons/catalogue.ts";
import { CSI_DRIVER } from "../../render/names.ts";
import type { Context } from "../context.ts";
import type { PoolCheck } from "../take.ts";
import { bytesIn, isDiagnosis, readyAccess, sourceOf } from "./access.ts";
import type { Movers } from "./movers.ts";
import { SELECTED_NODE, volumeAt } from "./objects.ts";
import { report, type Standing, waiting } from "./status.ts";
import { ownerOf, type Scratch, type Work, type WorkRecord } from "./work.ts";

type Restore = Stored<VolumeRestore>;
type Claim = Stored<PersistentVolumeClaim>;

const unfit = (detail: string): Standing => ({ is: "failed", why: diagnosis("RestoreUnfit", { detail }) });

/** The VolumeRestore that a claim asks to be filled by. */
export function restoreWantedBy({ metadata, spec }: Claim): { namespace: string; name: string } | undefined {
  const ref = spec?.dataSourceRef;
  if (ref?.apiGroup !== zeaGroup || ref.kind !== restoreKind.kind) return undefined;
  return { namespace: metadata.annotations?.[RESTORE_FROM] ?? metadata.namespace ?? "", name: ref.name };
}

function claimOf({ claims }: Context, { metadata, spec: { into } }: Restore): Claim | undefined {
  const claim = into && claims.get(into.claimName, into.namespace ?? metadata.namespace);
  const wanted = claim && !claim.metadata.deletionTimestamp ? restoreWantedBy(claim) : undefined;
  return wanted?.name === metadata.name && wanted.namespace === metadata.namespace ? claim : undefined;
}

export const restoreHasWork = (restore: Restore): boolean => !isFinished(restore);

export async function advanceRestore(
  context: Context,
  movers: Movers,
  checkPool: PoolCheck,
  restore: Restore,
  begun?: WorkRecord,
): Promise<void> {
  const work = begun ?? (await begin(context, movers, restore));
  const step = (one: WorkRecord): Promise<Standing> =>
    restore.spec.into ? follow(context, movers, restore, one) : followTest(movers, checkPool, one);
  await report(context, context.restores, restore, "is" in work ? work : await step(work));
}

/** Nobody waits for a test, so it gives way before it can fill a thin pool under live volumes. */
async function followTest(movers: Movers, checkPool: PoolCheck, work: WorkRecord): Promise<Standing> {
  const volume = movers.volumeOf(work, "destination");
  const obstacle = volume && (await checkPool(volume));
  if (obstacle && !obstacle.mayPass)
    return { is: "failed", why: diagnosis("NoRoomForTest", { detail: obstacle.message }) };
  const outcome = await movers.advance(work);
  return outcome.is === "done" ? { is: "complete", message: "The backup was restored and checked." } : outcome;
}

async function follow(context: Context, movers: Movers, restore: Restore, work: WorkRecord): Promise<Standing> {
  const { client, pvs, storageClasses, signal } = context;
  const claim = claimOf(context, restore);
  if (!claim || claim.metadata.uid !== work.notes?.claimUid)
    return unfit("The claim was deleted, or no longer asks for it.");
  const { name, namespace, uid } = claim.metadata;
  const volume = movers.volumeOf(work, "destination");
  if (claim.spec?.volumeName && claim.spec.volumeName !== movers.claimOf(work, "destination")?.spec?.volumeName)
    return unfit(`Kubernetes has bound the claim to the existing volume ${claim.spec.volumeName}, which is untouched.`);
  if (volume?.spec?.claimRef?.uid === uid) {
    const isBound = claim.status?.phase === "Bound";
    return isBound
      ? { is: "complete", message: `The claim ${namespace}/${name} holds the data.` }
      : { is: "running", progress: undefined };
  }

  const outcome = await movers.advance(work);
  if (outcome.is !== "done") return outcome;
  if (!volume) return unfit("The new volume was deleted before the claim got it.");
  const spec = {
    claimRef: { name, namespace, uid, resourceVersion: null },
    persistentVolumeReclaimPolicy: storageClasses.get(work.destination?.className ?? "")?.reclaimPolicy ?? "Retain",
  };
  const patch = { metadata: { resourceVersion: volume.metadata.resourceVersion }, spec };
  pvs.note(await client.patch(kinds.PersistentVolume, { name: volume.metadata.name }, "merge", patch, { signal }));
  return { is: "running", progress: undefined };
}

async function begin(context: Context, movers: Movers, restore: Restore): Promise<WorkRecord | Standing> {
  const owner = ownerOf(restore);
  const { backupName, snapshotName = "", into } = restore.spec;
  const from = backupName
    ? fromBackup(context, owner.namespace, backupName, !into)
    : await fromSnapshot(context, owner.namespace, snapshotName);
  if (isDiagnosis(from)) return { is: from.final ? "failed" : "waiting", why: from };
  const claim = claimOf(context, restore);
  if (into && (!claim || claim.spec?.volumeName))
    return {
      is: "waiting",
      why: diagnosis("RestoreClaimAwaited", { claim: `${into.namespace ?? owner.namespace}/${into.claimName}` }),
    };

  const {
    storageClassName: className = "",
    accessModes = ["ReadWriteOnce"],
    volumeMode,
    resources,
  } = claim?.spec ?? from.scratch ?? {};
  const [bytes, block] = [bytesIn(resources?.requests?.storage), volumeMode === "Block"];
  const storageClass = context.storageClasses.get(className);
  if (!claim && !from.scratch) return unfit("Only a backup that was made here can be tested. Restore it into a claim.");
  if (!storageClass) return unfit(`There is no StorageClass "${className}".`);
  if (block !== from.block) return unfit(`The claim needs the volumeMode ${from.block ? "Block" : "Filesystem"}.`);
  if (block && bytes < from.bytes) return unfit(`The claim must ask for at least ${from.bytes} bytes.`);
  const destination: Scratch = { className, driver: storageClass.provisioner, bytes, block, accessModes };
  const asked = into?.nodeName;
  if (asked && !context.nodes.get(asked)) return unfit(`There is no node ${asked}.`);
  if (asked && from.home && asked !== from.home)
    return unfit(`The snapshot can be copied only on its node, ${from.home}. A backup can go to any.`);
  const node = from.home ?? asked ?? claim?.metadata.annotations?.[SELECTED_NODE];
  if (claim && !node && followsPod(storageClass)) return waiting(diagnosis("RestoreAwaitsPod", {}));
  const work = { ...from.work, owner, destination, node, notes: { claimUid: claim?.metadata.uid } };
  return (await movers.begin(work)) ?? waiting(diagnosis("MoverQueued", {}));
}

/** Made at once, such a volume could land where its pod cannot run, or apart from the pod's other volumes. */
function followsPod({ provisioner, volumeBindingMode, parameters = {} }: StorageClass): boolean {
  const isLimited = ([key, value]: [string, string]): boolean =>
    /allowRemoteVolumeAccess$/i.test(key) && value !== "true";
  const servesAnyNode = provisioner === CSI_DRIVER && !Object.entries(parameters).some(isLimited);
  return volumeBindingMode === "WaitForFirstConsumer" && !servesAnyNode;
}

type From = {
  work: Pick<Work, "task" | "access" | "source">;
  block: boolean;
  bytes: number;
  home?: string | undefined;
  /** For a test, in place of a claim. */
  scratch?: Claim["spec"];
};
type Unready = Diagnosis & { final?: boolean };

function fromBackup(context: Context, namespace: string, name: string, verify: boolean): From | Unready {
  const backup = context.backups.get(name, namespace);
  if (!backup?.status?.resticSnapshot || !isRestorable(backup)) {
    const detail = !backup
      ? "does not exist"
      : backup.spec.forget
        ? "is being removed"
        : `is ${backup.status?.phase ?? "Pending"}`;
    return {
      ...diagnosis("SourceNotReady", { kind: "VolumeBackup", name, detail }),
      final: backup && isFinished(backup),
    };
  }
  const access = readyAccess(context, namespace, backup.spec.targetName);
  if (isDiagnosis(access)) return access;
  const { resticSnapshot: snapshot, volumeMode, sizeBytes: bytes = 0, scratch } = backup.status;
  const block = volumeMode === "Block";
  const storage = String(Math.max(scratch?.bytes ?? 0, block ? bytes : 0));
  return {
    work: { task: { do: "restore", snapshot, to: volumeAt("destination", block), verify }, access },
    block,
    bytes,
    scratch: scratch && {
      storageClassName: scratch.storageClassName,
      volumeMode,
      resources: { requests: { storage } },
    },
  };
}

async function fromSnapshot(context: Context, namespace: string, name: string): Promise<From | Unready> {
  const found = await sourceOf(context, namespace, name);
  if (isDiagnosis(found)) return found;
  const { block, bytes } = found.volume;
  const task = { do: "copy", from: volumeAt("source", block), to: volumeAt("destination", block) } as const;
  return { work: { task, source: found.volume }, block, bytes, home: found.home };
}
