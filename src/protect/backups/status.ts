/** Writes the status of backups, restores and targets. */
import { isDeepStrictEqual } from "node:util";
import type { BackupTarget, VolumeBackup, VolumeRestore } from "../../api/volume-backups.ts";
import { type ConditionResult, withConditions } from "../../kube/model/conditions.ts";
import { timestamp } from "../../kube/model/object.ts";
import type { Condition } from "../../kube/model/types.generated.ts";
import type { Stored } from "../../kube/resources.ts";
import { type Diagnosis, diagnosis } from "../../reasons/catalogue.ts";
import type { Context } from "../context.ts";
import type { Outcome } from "./movers.ts";

type Reporting = BackupTarget | VolumeBackup | VolumeRestore;
type Cache<T> = { note(object: Stored<NoInfer<T>>): void };
/** `message` is for the condition. */
export type Standing = Exclude<Outcome, { is: "done" }> | { is: "complete"; message: string };

export const good = (reason: string, message: string): ConditionResult => ({ status: "True", reason, message });

export function bad({ reason, message, remedy }: Diagnosis): ConditionResult {
  return { status: "False", reason, message: `${message.replace(/\.?$/, ".")} ${remedy}` };
}

/** Writes only what differs. Fails with 409 if the object has changed since it was read. */
export async function writeStatus<T extends Reporting>(
  { client, clock, signal }: Context,
  cache: Cache<T>,
  object: T,
  fields: T["status"],
  findings: Record<string, ConditionResult | undefined>,
): Promise<void> {
  const conditions = withConditions(
    object.status?.conditions as Condition[] | undefined,
    findings,
    object.metadata.generation,
    clock.date(),
  );
  const status = JSON.parse(JSON.stringify({ ...object.status, ...fields, conditions }));
  if (isDeepStrictEqual(status, object.status)) return;
  cache.note(await client.replace({ ...object, status }, { subresource: "status", signal }));
}

export const waiting = (why: Diagnosis): Outcome & Standing => ({ is: "waiting", why });

export async function report<T extends VolumeBackup | VolumeRestore>(
  context: Context,
  cache: Cache<T>,
  object: T,
  outcome: Standing,
  fields: T["status"] = {},
): Promise<void> {
  const { clock, events, signal } = context;
  const write = (own: VolumeRestore["status"], Ready: ConditionResult): Promise<void> =>
    writeStatus(context, cache, object, { doneBytes: undefined, totalBytes: undefined, ...fields, ...own }, { Ready });
  if (outcome.is === "waiting") return write({ phase: "Pending" }, bad(outcome.why));
  if (outcome.is === "running") {
    const { doneBytes, totalBytes } = outcome.progress ?? object.status ?? {};
    const why = outcome.progress?.trouble ?? diagnosis("MoverRunning", { detail: "The data is being copied." });
    return write({ phase: "Running", doneBytes, totalBytes }, bad(why));
  }
  const completionTime = timestamp(clock.date());
  if (outcome.is === "complete") return write({ phase: "Complete", completionTime }, good("Complete", outcome.message));
  const failure = bad(outcome.why);
  await write({ phase: "Failed", completionTime }, failure);
  events.record(object, { type: "Warning", reason: failure.reason, message: failure.message }, signal);
}
