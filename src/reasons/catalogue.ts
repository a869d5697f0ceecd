/**
 * Every reason that Zea gives for trouble. docs/runbook.md is generated from this catalogue.
 *
 * A key is the reason's code, which users see. `Code.variant` words the same code for a special case.
 */
import { BACKUP_REASONS } from "./backups.ts";
import { CAPACITY_REASONS } from "./capacity.ts";
import { CLAIM_REASONS } from "./claims.ts";
import { CLASS_REASONS } from "./classes.ts";
import { CONDITION_REASONS } from "./conditions.ts";
import { HOST_REASONS } from "./hosts.ts";
import { MOVE_REASONS } from "./moves.ts";
import { NODE_REASONS } from "./nodes.ts";
import { POD_REASONS } from "./pods.ts";
import { PROGRAM_REASONS } from "./programs.ts";
import { REPAIR_REASONS } from "./repair.ts";
import { SCHEDULE_REASONS } from "./schedules.ts";
import { VOLUME_REASONS } from "./volumes.ts";

export type Entry = {
  /** One sentence for the runbook. */
  meaning: string;
  /** `{name}` is filled in by the caller, in the remedy too. The default is `{detail}`, another program's own words. */
  message?: string;
  remedy: string;
};

/** By the runbook's headings. */
export const SECTIONS = {
  Claims: CLAIM_REASONS,
  StorageClasses: CLASS_REASONS,
  Pods: POD_REASONS,
  Volumes: VOLUME_REASONS,
  Repair: REPAIR_REASONS,
  "Backups of volumes": BACKUP_REASONS,
  Moves: MOVE_REASONS,
  Schedules: SCHEDULE_REASONS,
  Capacity: CAPACITY_REASONS,
  Nodes: NODE_REASONS,
  Hosts: HOST_REASONS,
  "Zea's programs": PROGRAM_REASONS,
  Conditions: CONDITION_REASONS,
} satisfies Record<string, Record<string, Entry>>;

const REASONS = {
  ...CLAIM_REASONS,
  ...CLASS_REASONS,
  ...POD_REASONS,
  ...VOLUME_REASONS,
  ...REPAIR_REASONS,
  ...BACKUP_REASONS,
  ...MOVE_REASONS,
  ...SCHEDULE_REASONS,
  ...CAPACITY_REASONS,
  ...NODE_REASONS,
  ...HOST_REASONS,
  ...PROGRAM_REASONS,
  ...CONDITION_REASONS,
};

export type ReasonKey = keyof typeof REASONS;
type CodeOf<Key> = Key extends `${infer Code}.${string}` ? Code : Key;
export type ReasonCode = CodeOf<ReasonKey>;

type Placeholders<Text> = Text extends `${string}{${infer Name}}${infer Rest}` ? Name | Placeholders<Rest> : never;
type TextsOf<E extends Entry> = E extends { message: string } ? E["message"] | E["remedy"] : "{detail}" | E["remedy"];
/** A value for each placeholder of an entry. The compiler reports one that is missing. */
export type Values<Key extends ReasonKey> = Record<Placeholders<TextsOf<(typeof REASONS)[Key]>>, string | number>;

/** A reason, put into words for one case. */
export type Diagnosis = { reason: string; message: string; remedy: string };

export const codeOf = (key: string): string => key.split(".")[0] ?? key;

/** One pass, so that braces in a value stay as they are. */
export function fill(template: string, value: (name: string) => unknown): string {
  return template.replace(/\{(\w+)\}/g, (_, name: string) => String(value(name)));
}

export function diagnosis<Key extends ReasonKey>(key: Key, values: Values<Key>): Diagnosis {
  const { message = "{detail}", remedy }: Entry = REASONS[key];
  const value = (name: string): unknown => (values as Record<string, unknown>)[name];
  return { reason: codeOf(key), message: fill(message, value), remedy: fill(remedy, value) };
}

/** For `zea status`, which shows a command in place of the remedy. */
export function brief<Key extends ReasonKey>(key: Key, values: Values<Key>): Omit<Diagnosis, "remedy"> {
  const { reason, message } = diagnosis(key, values);
  return { reason, message };
}

/** The runbook's remedy for a code that was read from a report. */
export function remedyFor(code: string): string | undefined {
  const entry = Object.entries<Entry>(REASONS).find(([key]) => key === code)?.[1];
  return entry && fill(entry.remedy, (name) => name.toUpperCase());
}

/** For a condition that was read from the cluster. Its message may hold a remedy that is more exact. */
export function fromCondition({ reason, message }: { reason: string; message: string }): Diagnosis {
  const entry = Object.entries({
    ...CONDITION_REASONS,
    ...REPAIR_REASONS,
    ReplicasDisconnected: REASONS.ReplicasDisconnected,
  }).find(([key]) => codeOf(key) === reason)?.[1];
  return { reason, message, remedy: entry?.remedy ?? "Fix what the message names." };
}
