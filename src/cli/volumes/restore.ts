/** `zea volumes restore`. */
import { type Command, InvalidArgumentError, Option } from "commander";
import * as z from "zod";
import { SCHEDULE_LABEL } from "../../api/schedule.ts";
import { BACKUP_TARGETS, BACKUPS, ifServed, SNAPSHOTS } from "../../cluster/kinds.ts";
import { currentCondition } from "../../kube/model/conditions.ts";
import { parseDuration } from "../../kube/model/duration.ts";
import { type Named, timestamp } from "../../kube/model/object.ts";
import { kinds, type Resource } from "../../kube/resources.ts";
import {
  checkRestores,
  createClaims,
  isAlike,
  type Outcome,
  outcomeOf,
  readClasses,
} from "../../protect/restore/apply.ts";
import { backupCandidates } from "../../protect/restore/backups.ts";
import { planRestore, type Request, type Restore } from "../../protect/restore/plan.ts";
import { snapshotCandidates } from "../../protect/restore/snapshots.ts";
import { mapAtOnce } from "../../runtime/at-once.ts";
import { counted, some } from "../../runtime/model/words.ts";
import { namespacedName, namespaceName } from "../namespace.ts";
import { confirm, type Ending, EXIT, follow } from "../node/dialogue.ts";
import { startMeter } from "../operation.ts";
import { defineOperation, type Run } from "./command.ts";

type Flags = {
  all?: boolean;
  snapshot?: string;
  backup?: string;
  from?: "snapshots" | "backups";
  into?: string;
  node?: string;
  at?: number;
  schedule?: string;
  to?: string;
  suffix?: string;
  class?: string;
  skipExisting?: boolean;
};

/** A time without a zone is refused: an hour's error could restore the very damage that is to be undone. */
export function timeFlag(text: string, nowMs = Date.now()): number {
  const ago = parseDuration(text);
  if (ago !== undefined && ago >= 0) return nowMs - ago;
  const time = text.replace(
    /^([\d-]{10})[T ](\d\d:\d\d)(:\d\d)?/,
    (_, day, minute, second = ":00") => `${day}T${minute}${second}`,
  );
  if (z.iso.datetime({ offset: true }).safeParse(time).success) return Date.parse(time);
  throw new InvalidArgumentError(
    "Write a time with its zone, such as 2027-01-31T14:30Z or 2027-01-31T15:30+01:00, or an age such as 90m.",
  );
}

export function defineRestore(volumes: Command): void {
  defineOperation<Flags>(
    volumes,
    "restore",
    "Make a new claim from a snapshot or a backup. No claim is ever overwritten.",
    restore,
  )
    .argument("<claim>", "NAMESPACE/NAME of the claim whose data you want, or with --all a namespace")
    .addOption(
      new Option("--snapshot <name>", "from this VolumeSnapshot; default: the newest").conflicts([
        "at",
        "all",
        "schedule",
      ]),
    )
    .addOption(new Option("--backup <name>", "from this VolumeBackup").conflicts(["snapshot", "at", "all", "schedule"]))
    .addOption(
      new Option("--from <kind>", "only from these")
        .choices(["snapshots", "backups"])
        .conflicts(["snapshot", "backup"]),
    )
    .option("--at <time>", "from the newest that is not after this time, such as 2027-01-31T14:30Z or 90m", (text) =>
      timeFlag(text),
    )
    .option("--schedule <name>", "only from the copies of this VolumeSchedule")
    .option("--all", "restore every claim of the namespace that has a copy")
    .addOption(new Option("--to <name>", "the new claim's name; default: the old one's").conflicts(["all", "suffix"]))
    .option("--into <namespace>", "make the new claims in this namespace", namespaceName)
    .option("--node <name>", "make the new volumes on this node")
    .option("--suffix <text>", "add this to each new claim's name")
    .option("--skip-existing", "pass over claims that exist")
    .option("--class <name>", "the new claims' StorageClass; default: the old ones'");
}

function requestOf(target: string, flags: Flags): Request {
  if (target.includes("/") === Boolean(flags.all))
    throw new Error("write NAMESPACE/NAME for one claim, or NAMESPACE --all for all of a namespace");
  const { namespace, name } = flags.all
    ? { namespace: namespaceName(target), name: undefined }
    : namespacedName(target);
  const { snapshot, backup, at: atMs, to, suffix, class: storageClass, skipExisting, node } = flags;
  const into = flags.into === namespace ? undefined : flags.into;
  return { namespace, claim: name, from: snapshot ?? backup, atMs, to, suffix, storageClass, skipExisting, into, node };
}

async function restore(
  { connection: { client }, flags, progress, report }: Run<Flags>,
  target: string,
): Promise<Ending> {
  const request = requestOf(target, flags);
  const { namespace, into = namespace } = request;
  const from = flags.snapshot ? "snapshots" : flags.backup ? "backups" : flags.from;
  const list = async <T>(resource: Resource<T>, kind: Flags["from"]) =>
    (from && from !== kind ? [] : await ifServed(client, resource, client.list(resource, { namespace }))) ?? [];
  // A target is ready only once all its backups are listed, so it is read before them.
  for (const one of await list(BACKUP_TARGETS, "backups")) {
    const { status = "Unknown", message = "" } = currentCondition(one, "Ready") ?? {};
    const what = `BackupTarget ${one.metadata.name}`;
    if (status === "Unknown")
      throw new Error(`${what} has not listed its backups yet; wait until it is Ready, or add --from snapshots`);
    if (status === "False") progress.say(`${what} is not ready: ${message}`);
  }
  const [snapshots, backups, claims, classes] = await Promise.all([
    list(SNAPSHOTS, "snapshots"),
    list(BACKUPS, "backups"),
    client.listLong(kinds.PersistentVolumeClaim, { namespace }),
    readClasses(client),
  ]);
  const isWanted = ({ metadata }: Named): boolean =>
    !flags.schedule || metadata.labels?.[SCHEDULE_LABEL] === flags.schedule;
  const candidates = [
    ...snapshotCandidates(snapshots.filter(isWanted), claims),
    ...backupCandidates(backups.filter(isWanted)),
  ];
  if (flags.schedule && candidates.length === 0)
    throw new Error(`namespace ${namespace} has no snapshot or backup of a schedule ${flags.schedule}`);
  const present = into === namespace ? claims : await client.listLong(kinds.PersistentVolumeClaim, { namespace: into });
  const { restores, skipped } = planRestore(
    { ...request, isAlike: (a, b) => isAlike(classes, a, b) },
    candidates,
    present,
  );

  const outcomes = new Map<Restore, Outcome>();
  const record = (): void => {
    report.restores = restores.map((one) => ({ ...entryOf(one), ...outcomes.get(one) }));
  };
  Object.assign(report, { namespace, into, dryRun: Boolean(flags.dryRun), skipped });
  record();
  for (const { claim, source, time } of restores.map(entryOf))
    progress.say(`${claim} gets the data of ${time}, from ${source.kind} ${source.name}.`);
  for (const { claim, why } of skipped) progress.say(`${claim} is not restored: ${why}.`);
  await checkRestores(client, restores, classes);
  if (restores.length === 0) return { code: EXIT.done, message: "Nothing was changed." };
  // All of a namespace may include claims that were deleted long ago.
  const ending = await confirm({ ...flags, yes: Boolean(flags.yes) || !flags.all });
  if (ending) return ending;
  await createClaims(client, restores, (one) => {
    outcomes.set(one, { state: "Pending" });
    record();
    progress.say(`Made claim ${into}/${one.claim.metadata.name}.`);
  });

  const namesOf = (state: Outcome["state"]): string[] =>
    restores.filter((one) => (outcomes.get(one)?.state ?? "Pending") === state).map(({ claim }) => claim.metadata.name);
  const meter = startMeter();
  async function look(): Promise<Ending | string> {
    const open = restores.filter((one) => outcomes.get(one)?.state !== "Bound");
    await mapAtOnce(open, 8, async (one) => outcomes.set(one, await outcomeOf(client, one)));
    record();
    const [deleted, pending, waiting] = [namesOf("Deleted"), namesOf("Pending"), namesOf("WaitingForPod")];
    if (deleted.length > 0) return { code: EXIT.failed, message: `error: deleted meanwhile: ${some(deleted)}` };
    const under = [...outcomes.values()].filter(({ state }) => state === "Pending");
    const sum = (field: "doneBytes" | "totalBytes"): number => under.reduce((all, one) => all + (one[field] ?? 0), 0);
    const share = sum("totalBytes") > 0 ? meter(sum("doneBytes"), sum("totalBytes")) : undefined;
    const why = under.find(({ message }) => message)?.message ?? share;
    if (pending.length > 0) return `filling ${some(pending)}${why ? `: ${why}` : ""}`;
    const failures = [...outcomes].flatMap(([{ claim }, { state, message }]) =>
      state === "Failed" ? `error: ${claim.metadata.name} was not restored: ${message}` : [],
    );
    if (failures.length > 0)
      return {
        code: EXIT.failed,
        message: `${some(failures, "\n")}\nRun this again to retry. To choose anew, delete the unfilled claim first.`,
      };
    const message =
      waiting.length > 0
        ? `Start the pods of ${some(waiting)}. Each claim is filled when its first pod is scheduled, and needs its snapshot or backup until then.`
        : `Restored ${counted(restores.length, "claim")}.`;
    return { code: EXIT.done, message };
  }
  return follow(
    progress,
    flags,
    look,
    `The cluster goes on; \`kubectl get pvc,volumerestores -n ${into}\` shows how far it is.`,
  );
}

function entryOf({ claim: { metadata, spec }, candidate: { claim, source, timeMs } }: Restore) {
  const { kind, name } = source;
  return {
    claim: metadata.name,
    of: claim,
    source: { kind, name },
    time: timestamp(timeMs),
    storageClass: spec?.storageClassName,
  };
}
