/** What the controller tells a mover, and what the mover answers. Both may be of different releases during an upgrade. */
import * as z from "zod";
import type { Diagnosis } from "../../reasons/catalogue.ts";

export const JOB_VERSION = 1;
/** In the job's folder, beside one file for each key of the target's Secret. */
export const JOB_FILE = "job.json";
export const PASSWORD = "RESTIC_PASSWORD";
export const S3_KEYS = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"];
export const S3_TOKEN = "AWS_SESSION_TOKEN";
export const CA_FILE = "ca.crt";

/** A folder, whose last name must be `data`, or a block device. */
export type Volume = { path: string; block: boolean };
export type Repository = { url: string; region?: string | undefined };

/** What a backup says of itself, in restic's tags. `record` describes the claim. */
export type Identity = { id: string; name: string; namespace: string; claim: string; time: string; record: string };

export type Task =
  | { do: "list"; create: boolean }
  | { do: "backup"; from: Volume; identity: Identity }
  | { do: "restore"; snapshot: string; to: Volume; verify: boolean }
  | { do: "copy"; from: Volume; to: Volume }
  | { do: "forget"; ids: string[] };

export type Job = Task & { version: number; repository?: Repository | undefined };

const bytes = z.number().nonnegative().max(Number.MAX_SAFE_INTEGER);
const name = z.string().regex(/^[a-z0-9]([-.a-z0-9]{0,251}[a-z0-9])?$/);

/** A complete backup. Whoever has the key can write anything into a repository, so every field is checked. */
export const entrySchema = z.object({
  id: z.string().regex(/^[-0-9a-f]{1,64}$/),
  name,
  claim: name,
  time: z.iso.datetime(),
  record: z.string().max(32_768),
  snapshot: z.string().regex(/^[0-9a-f]{64}$/),
  block: z.boolean(),
  bytes,
  addedBytes: bytes,
});
export type Entry = z.infer<typeof entrySchema>;

const diagnosis = z.object({ reason: z.string().regex(/^[A-Za-z]+$/), message: z.string(), remedy: z.string() });

/** A line of the mover's output. `trouble` is what it is trying to get past. */
export const progressSchema = z.object({ doneBytes: bytes, totalBytes: bytes, trouble: diagnosis.optional() });
export type Progress = z.infer<typeof progressSchema>;

/** The pod's termination message, of at most 4 KiB. A mover that leaves none was killed, and is run again. */
export const verdictSchema = z.object({
  version: z.literal(JOB_VERSION),
  failure: diagnosis.optional(),
  backup: entrySchema.omit({ record: true }).optional(),
  /** The entries themselves are lines of the output. `damaged` counts the snapshots that could not be read. */
  listed: z.object({ count: bytes, damaged: bytes, created: z.boolean() }).optional(),
});
export type Verdict = z.infer<typeof verdictSchema>;

/** Running the job again would not help. */
export class Failure extends Error {
  readonly diagnosis: Diagnosis;

  constructor(diagnosis: Diagnosis) {
    super(diagnosis.message);
    this.diagnosis = diagnosis;
  }
}
