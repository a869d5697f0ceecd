import * as z from "zod";
import type { Named } from "../kube/model/object.ts";
import {
  conditionColumn,
  conditions,
  flag,
  integer,
  type KindDefinition,
  NAME_PATTERN,
  text,
  texts,
} from "./fields.ts";

/** On a snapshot, the schedule that made it. Without this label no schedule deletes it. */
export const SCHEDULE_LABEL = "zea.piraeus.io/schedule";
/** On a snapshot, when the run that made it began. */
export const RUN_TIME = "zea.piraeus.io/run-time";
/** On a schedule. Each new value asks for one run. */
export const RUN_REQUEST = "zea.piraeus.io/run";
/** On a claim that Zea makes for its own work. No schedule selects it. */
export const TEMPORARY_LABEL = "zea.piraeus.io/temporary";

export const MAX_LISTED_FAILURES = 20;

const PERIODS = ["last", "hourly", "daily", "weekly", "monthly"];
const newestOf = (periods: string) =>
  integer("int32", `The newest of each of the last so many ${periods} that have one.`, 0);
const time = (description: string) => text(description).meta({ description, format: "date-time" });

export const keep = z
  .object({
    last: integer("int32", "The newest so many.", 0),
    hourly: newestOf("hours"),
    daily: newestOf("days"),
    weekly: newestOf("weeks, from Monday to Sunday,"),
    monthly: newestOf("months"),
  })
  .meta({
    "x-kubernetes-validations": [
      {
        rule: PERIODS.map((name) => `(has(self.${name}) && self.${name} > 0)`).join(" || "),
        message: `set one of ${PERIODS.join(", ")} to 1 or more`,
      },
    ],
  });

const selector = z.object({
  matchLabels: z.record(z.string(), z.string()).optional().describe("Labels that a claim must have."),
  matchExpressions: z
    .array(
      z.object({
        key: z.string().describe("The label to test."),
        operator: z.enum(["In", "NotIn", "Exists", "DoesNotExist"]).describe("How to test it."),
        values: texts("The values for `In` and `NotIn`."),
      }),
    )
    .optional()
    .describe("Tests that must all hold."),
});

const spec = z.object({
  schedule: z
    .string()
    .max(200)
    .describe("When to run: minute, hour, day of the month, month and day of the week, or a word such as `@daily`."),
  timeZone: z
    .string()
    .max(64)
    .optional()
    .describe("The zone of `schedule` and of the periods in `keep`, such as `Europe/Vienna`. Default: UTC."),
  keep: keep.describe("Which good snapshots of each claim to keep. One that any rule wants is kept."),
  selector: selector.optional().describe("Which claims of the namespace to snapshot. Default: all."),
  volumeSnapshotClassName: text("The class of every snapshot. Default: one that fits each claim's driver."),
  backup: z
    .object({
      targetName: z.string().max(253).meta({ pattern: NAME_PATTERN }).describe("The BackupTarget."),
      keep: keep.describe("Which complete backups of each claim to keep."),
      testEveryDays: integer(
        "int32",
        "Restore each claim's newest backup into a scratch volume this often. Default: never.",
        1,
      ),
    })
    .optional()
    .describe("Also copy each snapshot to a target."),
  suspend: flag("While true, only requested runs happen, and no snapshot or backup is deleted."),
});

const failure = z.object({
  claim: text("The claim, unless the whole run failed."),
  reason: z.string().describe("Its entry in the runbook."),
  message: z.string().describe("What went wrong."),
});

const status = z.object({
  conditions: conditions.describe(
    "`Ready` is true if the last run succeeded, and nothing known is in the next one's way.",
  ),
  phase: z.enum(["Running", "Succeeded", "Failed"]).optional().describe("Of the latest run."),
  waitingFor: text("What a run that is under way is held up by."),
  lastScheduleTime: time("When the latest run began."),
  lastSuccessfulTime: time("When the last run began that gave every claim a good snapshot."),
  nextScheduleTime: time("When the next run is due."),
  lastRequest: text(`The last value of the annotation \`${RUN_REQUEST}\` that a run was begun for.`),
  failures: z
    .array(failure)
    .optional()
    .describe(`What failed in the last finished run, for up to ${MAX_LISTED_FAILURES} claims.`),
  backup: z
    .object({
      lastSuccessfulTime: time("Every selected claim has a complete backup of this time or later."),
      lastTestTime: time("Every selected claim has passed a restore test at this time or later."),
    })
    .optional()
    .describe("How the backups have gone. A failure shows in `Ready`."),
  claims: integer("int32", "How many claims are selected."),
  snapshots: integer("int32", "How many good snapshots are kept."),
});

export type Keep = z.input<typeof keep>;
export type ScheduleSpec = z.input<typeof spec>;
export type ScheduleStatus = z.input<typeof status>;
export type Failure = z.input<typeof failure>;
export type VolumeSchedule = Named & { spec: ScheduleSpec; status?: ScheduleStatus };

export const scheduleKind: KindDefinition = {
  kind: "VolumeSchedule",
  plural: "volumeschedules",
  description: "Takes snapshots of a namespace's claims at set times, and deletes old ones.",
  spec: spec.describe("When to take snapshots, of what, and which to keep."),
  status: status.optional().describe("How the runs have gone."),
  rules: [{ rule: "size(self.metadata.name) <= 63", message: "use a name of at most 63 characters" }],
  columns: [
    { name: "Schedule", type: "string", jsonPath: ".spec.schedule" },
    conditionColumn("Ready"),
    { name: "Reason", type: "string", jsonPath: ".status.conditions[?(@.type=='Ready')].reason" },
    { name: "Claims", type: "integer", jsonPath: ".status.claims" },
    { name: "Snapshots", type: "integer", jsonPath: ".status.snapshots" },
    { name: "Last Success", type: "date", jsonPath: ".status.lastSuccessfulTime" },
    { name: "Last Backup", type: "date", jsonPath: ".status.backup.lastSuccessfulTime" },
    { name: "Next", type: "string", jsonPath: ".status.nextScheduleTime", priority: 1 },
  ],
};
