/** Checks a BackupTarget, shows the backups that it holds as objects, and removes those that are to be forgotten. */
import { createHash } from "node:crypto";
import { type BackupTarget, isFinished, REFRESH_REQUEST, type VolumeBackup } from "../../api/volume-backups.ts";
import { hasStatus } from "../../kube/errors.ts";
import { type ConditionResult, conditionOf, currentCondition } from "../../kube/model/conditions.ts";
import { timestamp } from "../../kube/model/object.ts";
import type { Next } from "../../kube/queue.ts";
import type { Stored } from "../../kube/resources.ts";
import { diagnosis } from "../../reasons/catalogue.ts";
import { mapAtOnce } from "../../runtime/at-once.ts";
import { messageOf } from "../../runtime/errors.ts";
import { readJson } from "../../runtime/model/json.ts";
import { counted } from "../../runtime/model/words.ts";
import { CLAIM_RECORD } from "../claim-record.ts";
import type { Context } from "../context.ts";
import { type Entry, entrySchema, type Task } from "../mover/job.ts";
import { accessTo, isDiagnosis, keysOf } from "./access.ts";
import { backupId, COMPLETE_MESSAGE, statusOfEntry } from "./backups.ts";
import type { Movers, Outcome } from "./movers.ts";
import { logOf } from "./pods.ts";
import { bad, good, writeStatus } from "./status.ts";
import { ownerOf, type WorkRecord } from "./work.ts";

type Target = Stored<BackupTarget>;
type Backup = Stored<VolumeBackup>;

const RETRY_MS = 10 * 60_000;
/** Secrets are not watched: that would need the right to list them all. */
const SECRET_POLL: Next = { afterMs: 10_000 };
const MAX_FORGOTTEN_AT_ONCE = 1_000;
const AT_ONCE = 8;

function backupsOf({ backups }: Context, { metadata: { name, namespace = "" } }: Target): Backup[] {
  return backups.indexed(namespace).filter(({ spec }) => spec.targetName === name);
}

/** Begins the work that the target needs, if any. */
export async function planTarget(context: Context, movers: Movers, target: Target): Promise<Next> {
  const { targets, stores, restores, clock } = context;
  const { metadata, spec, status = {} } = target;
  const owner = ownerOf(target);
  const access = accessTo(target, stores.list());
  const ready = currentCondition(target, "Ready");
  const request = metadata.annotations?.[REFRESH_REQUEST];
  const ageOf = (time: string | undefined): number => clock.date().getTime() - (Date.parse(time ?? "") || 0);

  if (isDiagnosis(access) || ready?.status !== "True" || request !== status.lastRequest) {
    const keys = isDiagnosis(access) ? access : await keysOf(context, owner.namespace, access);
    if (isDiagnosis(keys) || isDiagnosis(access)) {
      const fields = { secretVersion: undefined, lastRequest: request };
      if (isDiagnosis(keys)) await writeStatus(context, targets, target, fields, { Ready: bad(keys) });
      return SECRET_POLL;
    }
    const isSame = ready && keys.version === status.secretVersion && request === status.lastRequest;
    if (isSame && ageOf(status.lastCheckTime) < RETRY_MS) return SECRET_POLL;
    const repository = access.mount ? `${spec.storeName}/${owner.namespace}` : access.url;
    const task: Task = { do: "list", create: !spec.readOnly && status.repository !== repository };
    const notes = { generation: String(metadata.generation), request, secretVersion: keys.version, repository };
    await movers.begin({ owner, task, access, notes });
    return "onChange";
  }

  const inUse = new Set(
    restores.indexed(owner.namespace).flatMap((one) => (isFinished(one) ? [] : one.spec.backupName)),
  );
  const doomed = backupsOf(context, target).filter((one) => one.spec.forget && !inUse.has(one.metadata.name));
  if (doomed.length === 0 || spec.readOnly) {
    const refusal = doomed.length > 0 ? bad(diagnosis("TargetReadOnly", { name: owner.name })) : undefined;
    await writeStatus(context, targets, target, {}, { Pruned: refusal });
    return "onChange";
  }
  const waitMs = RETRY_MS - ageOf(status.lastPruneTime);
  if (conditionOf(target, "Pruned", "False") && waitMs > 0) return { afterMs: waitMs };
  await movers.begin({
    owner,
    access,
    task: { do: "forget", ids: doomed.slice(0, MAX_FORGOTTEN_AT_ONCE).map(backupId) },
  });
  return "onChange";
}

/** True once the work has ended. */
export async function advanceTarget(
  context: Context,
  movers: Movers,
  target: Target,
  work: WorkRecord,
): Promise<boolean> {
  const { client, targets, backups, clock, signal } = context;
  const { task, notes = {} } = work;
  // A check of an earlier spec says nothing of this one.
  if (task.do === "list" && notes.generation !== String(target.metadata.generation)) return true;
  const outcome = await movers.advance(work);
  if (outcome.is === "waiting" || outcome.is === "running") {
    const why = outcome.is === "waiting" ? outcome.why : diagnosis("MoverRunning", { detail: "It is being checked." });
    const isFirst = task.do === "list" && (currentCondition(target, "Ready")?.status ?? "Unknown") === "Unknown";
    if (isFirst) await writeStatus(context, targets, target, {}, { Ready: { ...bad(why), status: "Unknown" } });
    return false;
  }
  const now = timestamp(clock.date());
  if (task.do === "forget") {
    const gone =
      outcome.is === "done" ? backupsOf(context, target).filter((one) => task.ids.includes(backupId(one))) : [];
    await mapAtOnce(gone, AT_ONCE, ({ metadata: { name, namespace, uid } }) =>
      client.delete(backups.resource, { name, namespace }, { uid, signal }),
    );
    const Pruned = outcome.is === "failed" ? bad(outcome.why) : undefined;
    await writeStatus(context, targets, target, { lastPruneTime: now }, { Pruned });
    return true;
  }
  const Ready = outcome.is === "failed" ? bad(outcome.why) : await takeListing(context, target, work, outcome);
  if (outcome.is === "failed" && outcome.why.reason === "NoRepository")
    await markMissing(context, backupsOf(context, target), work);
  const fields = { lastCheckTime: now, lastRequest: notes.request, secretVersion: notes.secretVersion };
  const found = outcome.is === "done" ? { repository: notes.repository } : {};
  await writeStatus(context, targets, target, { ...fields, ...found }, { Ready });
  return true;
}

async function takeListing(
  context: Context,
  target: Target,
  work: WorkRecord,
  { verdict, pod }: Extract<Outcome, { is: "done" }>,
): Promise<ConditionResult> {
  const { count = 0, damaged = 0, created = false } = verdict.listed ?? {};
  let [entries, problem]: [Entry[], string] = [[], "its log is incomplete"];
  try {
    if (count > 0) entries = (await logOf(context, pod)).flatMap((line) => readJson(entrySchema, line) ?? []);
  } catch (error) {
    problem = messageOf(error);
  }
  if (entries.length !== count)
    return bad(
      diagnosis("MoverFailed", { detail: `the list of ${count} backups could not be read from its pod: ${problem}.` }),
    );

  const byId = new Map(entries.map((entry) => [entry.id, entry]));
  const known = new Map(backupsOf(context, target).map((backup) => [backupId(backup), backup]));
  await mapAtOnce([...byId.values()], AT_ONCE, async (entry) => {
    const backup = known.get(entry.id) ?? (await importBackup(context, target, entry));
    // One that is under way is its own controller's.
    if (!backup.spec.id && !isFinished(backup)) return;
    const fields = { ...statusOfEntry(entry), phase: "Complete" } as const;
    await writeStatus(context, context.backups, backup, fields, { Ready: good("Complete", COMPLETE_MESSAGE) });
  });
  await markMissing(
    context,
    [...known].flatMap(([id, backup]) => (byId.has(id) ? [] : backup)),
    work,
  );
  if (created) return good("Created", "A new repository was made. Keep a copy of its key outside the cluster.");
  const held = `It held ${counted(byId.size, "backup")} at the last check.`;
  if (damaged === 0) return good("Opened", held);
  // The other backups can still be restored.
  const damage = diagnosis("RepositoryDamaged", { detail: `${counted(damaged, "snapshot")} cannot be read.` });
  return good(damage.reason, `${held} ${bad(damage).message}`);
}

/** It gets no schedule's label: a cluster that only reads another's backups must not expire them. */
async function importBackup({ client, backups, signal }: Context, target: Target, entry: Entry): Promise<Backup> {
  const { name: targetName, namespace } = target.metadata;
  const { apiVersion, kind } = backups.resource;
  const digest = createHash("sha256").update(`${targetName}/${entry.id}`).digest("hex").slice(0, 10);
  const create = async (name: string): Promise<Backup> => {
    const metadata = { name, namespace, annotations: { [CLAIM_RECORD]: entry.record } };
    const made = await client.create<VolumeBackup>(
      { apiVersion, kind, metadata, spec: { targetName, id: entry.id } },
      { signal },
    );
    backups.note(made);
    return made;
  };
  return create(entry.name).catch((error: unknown) => {
    if (!hasStatus(error, 409, 422)) throw error;
    return create(`${entry.claim.slice(0, 200).replaceAll(".", "-")}-${digest}`);
  });
}

/** A backup that ended after the listing began need not be in it. */
async function markMissing(context: Context, unlisted: Backup[], { beganAt }: WorkRecord): Promise<void> {
  const missing = unlisted.filter(
    ({ spec, status }) => spec.id || (status?.phase === "Complete" && (status.completionTime ?? "") < beganAt),
  );
  const Ready = bad(diagnosis("BackupNotListed", {}));
  await mapAtOnce(missing, AT_ONCE, (backup) =>
    writeStatus(context, context.backups, backup, { phase: "Missing" }, { Ready }),
  );
}
