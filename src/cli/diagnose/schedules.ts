/** `zea schedules`, and `zea schedules run`. */
import { randomUUID } from "node:crypto";
import type { Command } from "commander";
import { RUN_REQUEST } from "../../api/schedule.ts";
import { ifServed, SCHEDULES } from "../../cluster/kinds.ts";
import { RECENT_MS } from "../../diagnose/protection.ts";
import { listSchedules, type ScheduleEntry } from "../../diagnose/status/schedules.ts";
import { ageText } from "../../diagnose/words.ts";
import type { KubeClient } from "../../kube/client.ts";
import { hasStatus } from "../../kube/errors.ts";
import { currentCondition } from "../../kube/model/conditions.ts";
import { counted } from "../../runtime/model/words.ts";
import { connected } from "../connection.ts";
import { durationOption } from "../go-flags.ts";
import { namespacedName, namespaceName } from "../namespace.ts";
import { confirm, type Ending, EXIT, follow } from "../node/dialogue.ts";
import { type OperationFlags, operate, withOperationFlags } from "../operation.ts";
import type { Progress } from "../progress.ts";
import { type DiagnoseFlags, present, withDiagnoseFlags } from "./command.ts";
import { showProtection } from "./protection.ts";
import { type Screen, toned } from "./screen.ts";

export function defineSchedules(program: Command): void {
  const schedules = program
    .command("schedules")
    .description("List VolumeSchedules, with their last success and any failure.")
    .argument("[namespace]", "default: all", namespaceName)
    .option("--claims", "list the claims instead, those without a recent backup first")
    .addOption(durationOption("--recent", "with --claims, how old a recent backup may be", RECENT_MS));
  withDiagnoseFlags(schedules).action(list);
  withOperationFlags(schedules.command("run").description("Take a schedule's snapshots now, and wait for them."))
    .argument("<schedule>", "NAMESPACE/NAME", namespacedName)
    .action((target: Target, _flags: object, command: Command) => {
      const flags = command.optsWithGlobals<OperationFlags>();
      return operate(flags, ({ client }, progress, report) => run(client, target, flags, progress, report));
    });
}

async function list(
  namespace: string | undefined,
  flags: DiagnoseFlags & { claims?: boolean; recent: number },
): Promise<void> {
  if (flags.claims) return showProtection(namespace, flags);
  const found = await connected(flags, ({ client }) =>
    ifServed(client, SCHEDULES, client.list(SCHEDULES, { namespace })),
  ).catch((error: unknown) => {
    if (namespace || !hasStatus(error, 403)) throw error;
    throw new Error("you may not list the schedules of all namespaces; name yours, as in `zea schedules shop`");
  });
  if (!found) throw new Error("the cluster has no CRD for VolumeSchedules; set the chart's protect.enabled");
  const now = new Date();
  const report = { schedules: listSchedules(found, now), unseen: [] };
  const isFailing = report.schedules.some(({ reason }) => reason);
  present(flags, report, isFailing, (screen) => draw(screen, report.schedules, now, namespace));
}

function draw(screen: Screen, entries: ScheduleEntry[], now: Date, namespace: string | undefined): void {
  if (entries.length === 0)
    return void screen.paragraph(`There is no VolumeSchedule${namespace ? ` in namespace ${namespace}` : ""}.`);
  const timeLeft = (time: string): string =>
    Date.parse(time) > now.getTime() ? `in ${ageText(now.toISOString(), new Date(time))}` : "due";
  screen.table(
    ["SCHEDULE", "WHEN", "STATE", "CLAIMS", "SNAPSHOTS", "LAST SUCCESS", "NEXT"].map((title) => ({ title })),
    entries.map(
      ({ name, schedule, timeZone, state, claims, snapshots, lastSuccessfulTime: last, nextScheduleTime: next }) => [
        name,
        timeZone ? `${schedule} ${timeZone}` : schedule,
        state === "Failing" ? toned("bad", state) : state,
        String(claims ?? "-"),
        String(snapshots ?? "-"),
        last ? `${ageText(last, now)} ago` : "never",
        next ? timeLeft(next) : "-",
      ],
    ),
  );
  for (const { name, message } of entries.filter(({ reason }) => reason)) {
    screen.gap().line(`${name}:`);
    for (const line of message?.split("\n") ?? []) screen.paragraph(line, { lead: "  " });
  }
}

type Target = { namespace: string; name: string };

async function run(
  client: KubeClient,
  target: Target,
  flags: OperationFlags,
  progress: Progress,
  report: object,
): Promise<Ending> {
  const key = `${target.namespace}/${target.name}`;
  const missing = {
    code: EXIT.failed,
    message: `error: there is no VolumeSchedule ${key}; see \`zea schedules ${target.namespace}\``,
  };
  Object.assign(report, { schedule: key });
  if (!(await client.get(SCHEDULES, target))) return missing;
  const ending = await confirm({ ...flags, yes: true });
  if (ending) return ending;
  await client.patch(
    SCHEDULES,
    target,
    "merge",
    { metadata: { annotations: { [RUN_REQUEST]: randomUUID() } } },
    { manager: "zea" },
  );

  async function look(): Promise<Ending | string> {
    const schedule = await client.get(SCHEDULES, target);
    if (!schedule) return missing;
    const ready = currentCondition(schedule, "Ready");
    if (ready?.reason === "ScheduleInvalid") return { code: EXIT.failed, message: `error: ${ready.message}` };
    const { phase, lastRequest, lastScheduleTime, waitingFor, failures = [], claims = 0 } = schedule.status ?? {};
    // Somebody else's later request does as well as this one.
    if (lastRequest !== schedule.metadata.annotations?.[RUN_REQUEST])
      return phase === "Running" ? "an earlier run is finishing" : "waiting for zea-protect-controller to begin";
    if (phase === "Running") return waitingFor ?? `taking snapshots of ${counted(claims, "claim")}`;
    Object.assign(report, { time: lastScheduleTime, claims, failures });
    if (phase === "Succeeded") {
      const lines = [`Took a snapshot of ${counted(claims, "claim")}.`];
      if (schedule.spec.backup) {
        lines.push(`The backup is not done yet; see \`kubectl get volumebackups -n ${target.namespace}\`.`);
        if (ready?.status === "False") lines.push(`warning: ${ready.message}`);
      }
      return { code: EXIT.done, message: lines.join("\n") };
    }
    const lines = failures.map(({ claim, message }) => `  ${claim ? `${claim}: ` : ""}${message}`);
    return { code: EXIT.failed, message: ["error: the run failed", ...lines].join("\n") };
  }
  return follow(progress, flags, look, `The run goes on; \`zea schedules ${target.namespace}\` shows how it ends.`);
}
