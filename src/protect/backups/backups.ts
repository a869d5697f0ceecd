/** Carries out a VolumeBackup. */
import { isFinished, type VolumeBackup } from "../../api/volume-backups.ts";
import type { Stored } from "../../kube/resources.ts";
import { diagnosis } from "../../reasons/catalogue.ts";
import { CLAIM_RECORD } from "../claim-record.ts";
import type { Context } from "../context.ts";
import { type Entry, entrySchema } from "../mover/job.ts";
import { isDiagnosis, readyAccess, sourceOf } from "./access.ts";
import type { Movers, Outcome } from "./movers.ts";
import { volumeAt } from "./objects.ts";
import { report, waiting } from "./status.ts";
import { ownerOf, type WorkRecord } from "./work.ts";

type Backup = Stored<VolumeBackup>;

export const COMPLETE_MESSAGE = "The target holds all of it.";

/** Its name in the repository. */
export const backupId = ({ metadata, spec }: Backup): string => spec.id ?? metadata.uid;

export function statusOfEntry({
  claim,
  time,
  block,
  bytes,
  addedBytes,
  snapshot,
}: Omit<Entry, "record">): VolumeBackup["status"] {
  const volumeMode = block ? "Block" : "Filesystem";
  return { claimName: claim, snapshotTime: time, volumeMode, sizeBytes: bytes, addedBytes, resticSnapshot: snapshot };
}

export const backupHasWork = (backup: Backup): boolean => !isFinished(backup) && !backup.spec.forget && !backup.spec.id;

export async function advanceBackup(
  context: Context,
  movers: Movers,
  backup: Backup,
  begun?: WorkRecord,
): Promise<void> {
  const work = begun ?? (await begin(context, movers, backup));
  const current = context.backups.get(backup.metadata.name, backup.metadata.namespace);
  if (current?.metadata.uid !== backup.metadata.uid) return;
  const outcome = "is" in work ? work : await movers.advance(work);
  const { task, source } = "is" in work ? { task: undefined, source: undefined } : work;
  const known = task?.do === "backup" ? { claimName: task.identity.claim, snapshotTime: task.identity.time } : {};
  if (outcome.is !== "done") return report(context, context.backups, current, outcome, known);
  if (!outcome.verdict.backup || !source) throw new Error("the mover's answer names no backup");
  const scratch = { storageClassName: source.className, bytes: source.bytes };
  const fields = { ...statusOfEntry(outcome.verdict.backup), scratch };
  await report(context, context.backups, current, { is: "complete", message: COMPLETE_MESSAGE }, fields);
}

async function begin(context: Context, movers: Movers, backup: Backup): Promise<WorkRecord | Outcome> {
  const { client, backups, targets, signal } = context;
  const owner = ownerOf(backup);
  const { namespace, name } = owner;
  const { targetName, snapshotName = "" } = backup.spec;
  if (targets.get(targetName, namespace)?.spec.readOnly)
    return { is: "failed", why: diagnosis("TargetReadOnly", { name: targetName }) };
  const source = await sourceOf(context, namespace, snapshotName);
  if (isDiagnosis(source)) return { is: source.final ? "failed" : "waiting", why: source };
  const access = readyAccess(context, namespace, targetName);
  if (isDiagnosis(access)) return waiting(access);

  const record = JSON.stringify(source.record);
  const identity = { id: owner.uid, name, namespace, claim: source.record.name, time: source.time, record };
  if (!entrySchema.pick({ claim: true, record: true }).safeParse(identity).success) {
    const detail = `the annotation ${CLAIM_RECORD} of its snapshot names no claim, or the claim's labels and annotations exceed 32 KiB.`;
    return { is: "failed", why: diagnosis("MoverFailed", { detail }) };
  }
  if (backup.metadata.annotations?.[CLAIM_RECORD] !== record) {
    const metadata = { uid: owner.uid, annotations: { [CLAIM_RECORD]: record } };
    backups.note(await client.patch(backups.resource, { name, namespace }, "merge", { metadata }, { signal }));
  }
  const task = { do: "backup", from: volumeAt("source", source.volume.block), identity } as const;
  const work = { owner, task, access, source: source.volume, node: source.home };
  return (await movers.begin(work)) ?? waiting(diagnosis("MoverQueued", {}));
}
