/**
 * Split brain and verification. A volume's request and record are annotations of its PersistentVolume, which the
 * users of a namespace cannot write. The operator writes only the record, so GitOps may own the request.
 */
import * as z from "zod";
import { parseDuration } from "../kube/model/duration.ts";
import type { Named } from "../kube/model/object.ts";
import { parseQuantity } from "../kube/model/quantity.ts";
import type { PersistentVolume } from "../kube/model/types.generated.ts";
import { readJson } from "../runtime/model/json.ts";
import { text } from "./fields.ts";
import { error, type Problem, quote } from "./problem.ts";

export const INTEGRITY_REQUEST = "integrity.zea.piraeus.io/request-v1";
export const INTEGRITY_RECORD = "integrity.zea.piraeus.io/status-v1";

export const verify = z
  .object({
    interval: text("How often each volume is verified, such as `720h`. Default: only on request."),
    window: text("The hours in UTC to which scheduled runs keep, such as `22:00-05:00`. Default: all day."),
    maxRate: text("The bytes per second that a verification reads on a node, on average. Default: `32Mi`."),
  })
  .optional()
  .describe("Compares the replicas of each volume block by block, to find silent corruption.");

type VerifySpec = z.input<typeof verify>;
/** The window is in minutes since midnight. */
export type VerifySettings = { intervalMs?: number | undefined; window?: number[] | undefined; bytesPerSecond: number };

export function verifySettings({ interval = "", window = "", maxRate = "" }: VerifySpec = {}): VerifySettings {
  const [, ...clock] = /^([01]\d|2[0-3]):([0-5]\d)-([01]\d|2[0-3]):([0-5]\d)$/.exec(window) ?? [];
  const [from, to] = [0, 2].map((at) => Number(clock[at]) * 60 + Number(clock[at + 1]));
  const [intervalMs = 0, rate] = [parseDuration(interval), Number(parseQuantity(maxRate))];
  return {
    intervalMs: intervalMs > 0 ? intervalMs : undefined,
    window: clock.length > 0 && from !== to ? [from ?? 0, to ?? 0] : undefined,
    bytesPerSecond: rate >= 2 ** 20 ? rate : 32 * 2 ** 20,
  };
}

export function* checkVerify(spec: VerifySpec): Iterable<Problem> {
  const { intervalMs, window, bytesPerSecond } = verifySettings(spec);
  const rules = [
    ["interval", intervalMs, "a duration above zero", "168h"],
    ["window", window, "a span of the day", "22:00-05:00"],
    ["maxRate", bytesPerSecond === Number(parseQuantity(spec?.maxRate ?? "")), "a quantity of 1Mi or more", "32Mi"],
  ] as const;
  for (const [field, isValid, what, example] of rules) {
    const value = spec?.[field];
    if (value !== undefined && !isValid)
      yield error(["spec", "verify", field], `${quote(value)} is not ${what}`, `write it like ${example}`);
  }
}

/** Each text is carried out once. `id` is free, and makes the same request a new one. */
const id = z.string().optional();
const request = z.discriminatedUnion("action", [
  z.strictObject({ action: z.literal("verify"), id }),
  /** `found` is the time of the verification whose differences are meant. */
  z.strictObject({ action: z.literal("repair"), id, from: z.string(), found: z.string() }),
  /** `generations` has DRBD's data generation, as the user saw it, on the kept node and on each that is overwritten. */
  z.strictObject({
    action: z.literal("resolve"),
    id,
    keep: z.string(),
    generations: z.record(z.string(), z.string()),
    /** Later writes to a side that stays apart make no new generation, so these bind what is overwritten too. */
    seen: z.record(z.string(), z.strictObject({ writtenBytes: z.number(), changedBytes: z.number() })),
    snapshot: z.boolean().default(true),
    /** The nodes of which the user was promised a snapshot. Nothing is overwritten without those. */
    snapshotsOn: z.array(z.string()).optional(),
  }),
]);

const difference = z.object({ nodes: z.tuple([z.string(), z.string()]), volume: z.number(), bytes: z.number() });

/** How far DRBD has been told to compare two replicas, how much differs, and whether it has been seen to end. */
const pair = z.object({ offset: z.number(), bytes: z.number(), done: z.boolean(), restarted: z.boolean().optional() });

const job = z.object({
  /** The request's text. A scheduled verification has none. */
  request: z.string().optional(),
  message: z.string().optional(),
  doneBytes: z.number().optional(),
  totalBytes: z.number().optional(),
  /** In milliseconds since 1970: the earliest time for the next slice, or the next try to connect. */
  notBefore: z.number().optional(),
  /** The request has been found to match the split. */
  accepted: z.boolean().optional(),
  /** By node, the snapshot of what it loses. */
  snapshots: z.record(z.string(), z.string()).optional(),
  /** The pairs whose differing blocks have been copied. */
  repaired: z.array(z.string()).optional(),
  pairs: z.record(z.string(), pair).optional(),
  /** By node, what its count of bytes read is at least once the slice has ended. */
  expectRead: z.record(z.string(), z.number()).optional(),
  /** A link or node has failed since the last slice began. */
  interrupted: z.boolean().optional(),
});

const record = z.object({
  /** The nodes whose data has diverged. */
  split: z.array(z.string()).optional(),
  verified: z.object({ at: z.string(), differences: z.array(difference) }).optional(),
  job: job.optional(),
  /** How the last request ended. */
  outcome: z.object({ request: z.string(), refused: z.boolean(), message: z.string() }).optional(),
});

export type IntegrityRequest = z.output<typeof request>;
export type IntegrityRecord = z.output<typeof record>;
export type Job = z.output<typeof job>;
export type Difference = z.output<typeof difference>;

/** Text says what is wrong with it. */
export function parseRequest(json: string): IntegrityRequest | string {
  const { data, error } = request.safeParse(readJson(z.unknown(), json));
  const [{ path = [], message = "" } = {}] = error?.issues ?? [];
  const fault = [INTEGRITY_REQUEST, ...path, message].join(": ");
  return data ?? `${fault}; the --dry-run of zea volumes verify or resolve prints a valid request`;
}

/** A damaged record counts as none. That only makes the operator look again. */
export function recordOf({ metadata }: Pick<PersistentVolume, "metadata">): IntegrityRecord {
  return readJson(record, metadata?.annotations?.[INTEGRITY_RECORD]) ?? {};
}

/** The request's text, unless it has been answered. */
export function openRequestOf(volume: Named): string | undefined {
  const json = volume.metadata.annotations?.[INTEGRITY_REQUEST];
  return json && json !== recordOf(volume).outcome?.request ? json : undefined;
}
