/** `zea volumes restore`. */
import { type Command, InvalidArgumentError, Option } from "commander";
import * as z from "zod";
import { SCHEDULE_LABEL } from "../../api/schedule.ts";
import { ifServed, SNAPSHOTS } from "../../cluster/kinds.ts";
import { parseDuration } from "../../kube/model/duration.ts";
import { timestamp } from "../../kube/model/object.ts";
import { kinds } from "../../kube/resources.ts";
import { checkRestores, createClaims, type Outcome, outcomeOf } from "../../protect/restore/apply.ts";
import { planRestore, type Request, type Restore } from "../../protect/restore/plan.ts";
import { snapshotCandidates } from "../../protect/restore/snapshots.ts";
import { mapAtOnce } from "../../runtime/at-once.ts";
import { counted, some } from "../../runtime/model/words.ts";
import { namespacedName, namespaceName } from "../namespace.ts";
import { confirm, type Ending, EXIT, follow } from "../node/dialogue.ts";
import { defineOperation, type Run } from "./command.ts";

type Flags = {
  all?: boolean;
  snapshot?: string;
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
  defineOperation<Flags>(volumes, "restore", "Make a new claim from a snapshot. No claim is ever overwritten.", restore)
    .argument("<claim>", "NAMESPACE/NAME of the claim whose data you want, or with --all a namespace")
    .addOption(
      new Option("--snapshot <name>", "from this VolumeSnapshot; default: the newest").conflicts([
        "at",
        "all",
        "schedule",
      ]),
    )
    .option("--at <time>", "from the newest that is not after this time, such as 2027-01-31T14:30Z or 90m", (text) =>
      timeFlag(text),
    )
    .option("--schedule <name>", "only from snapshots of this VolumeSchedule")
    .option("--all", "restore every claim of the namespace that has a snapshot")
    .addOption(new Option("--to <name>", "the new claim's name; default: the old one's").conflicts(["all", "suffix"]))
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
  const { snapshot: from, at: atMs, to, suffix, class: storageClass, skipExisting } = flags;
  return { namespace, claim: name, from, atMs, to, suffix, storageClass, skipExisting };
}

async function restore(
  { connection: { client }, flags, progress, report }: Run<Flags>,
  target: string,
): Promise<Ending> {
  const request = requestOf(target, flags);
  const { namespace } = request;
  const [listed, claims] = await Promise.all([
    ifServed(client, SNAPSHOTS, client.list(SNAPSHOTS, { namespace })),
    client.list(kinds.PersistentVolumeClaim, { namespace }),
  ]);
  const snapshots = (listed ?? []).filter(
    ({ metadata }) => !flags.schedule || metadata.labels?.[SCHEDULE_LABEL] === flags.schedule,
  );
  if (flags.schedule && snapshots.length === 0)
    throw new Error(`namespace ${namespace} has no snapshot of a schedule ${flags.schedule}`);
  const { restores, skipped } = planRestore(request, snapshotCandidates(snapshots, claims), claims);

  const outcomes = new Map<Restore, Outcome>();
  const record = (): void => {
    report.restores = restores.map((one) => ({ ...entryOf(one), ...outcomes.get(one) }));
  };
  Object.assign(report, { namespace, dryRun: Boolean(flags.dryRun), skipped });
  record();
  for (const { claim, source, time } of restores.map(entryOf))
    progress.say(`${claim} gets the data of ${time}, from ${source.kind} ${source.name}.`);
  for (const { claim, why } of skipped) progress.say(`${claim} is not restored: ${why}.`);
  await checkRestores(client, restores);
  if (restores.length === 0) return { code: EXIT.done, message: "Nothing was changed." };
  // All of a namespace may include claims that were deleted long ago.
  const ending = await confirm({ ...flags, yes: Boolean(flags.yes) || !flags.all });
  if (ending) return ending;
  await createClaims(client, restores, (one) => {
    outcomes.set(one, { state: "Pending" });
    record();
    progress.say(`Made claim ${namespace}/${one.claim.metadata.name}.`);
  });

  const namesOf = (state: Outcome["state"]): string[] =>
    restores.filter((one) => (outcomes.get(one)?.state ?? "Pending") === state).map(({ claim }) => claim.metadata.name);
  async function look(): Promise<Ending | string> {
    const open = restores.filter((one) => outcomes.get(one)?.state !== "Bound");
    await mapAtOnce(open, 8, async (one) => outcomes.set(one, await outcomeOf(client, one)));
    record();
    const [deleted, pending, waiting] = [namesOf("Deleted"), namesOf("Pending"), namesOf("WaitingForPod")];
    if (deleted.length > 0) return { code: EXIT.failed, message: `error: deleted meanwhile: ${some(deleted)}` };
    const why = [...outcomes.values()].find(({ message }) => message)?.message;
    if (pending.length > 0) return `filling ${some(pending)}${why ? `: ${why}` : ""}`;
    const message =
      waiting.length > 0
        ? `Start the pods of ${some(waiting)}. Each claim is filled when its first pod is scheduled, and needs its snapshot until then.`
        : `Restored ${counted(restores.length, "claim")}.`;
    return { code: EXIT.done, message };
  }
  return follow(progress, flags, look, `Kubernetes goes on; \`kubectl get pvc -n ${namespace}\` shows how far it is.`);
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
