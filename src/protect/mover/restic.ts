/** Runs restic against one repository. */

import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { createInterface } from "node:readline";
import type { Readable } from "node:stream";
import * as z from "zod";
import type { Diagnosis } from "../../reasons/catalogue.ts";
import { type Clock, sleep } from "../../runtime/clock.ts";
import { readJson } from "../../runtime/model/json.ts";
import { redactor } from "../../runtime/model/redact.ts";
import { decodeText } from "../../runtime/text.ts";
import { openChannel } from "./channel.ts";
import { explain, wordsOf } from "./errors.ts";
import { CA_FILE, Failure, PASSWORD, type Progress, type Repository, S3_KEYS, S3_TOKEN } from "./job.ts";

export type Surroundings = {
  /** Holds the job and the keys. */
  folder: string;
  /** For restic's cache and temporary files. */
  scratch: string;
  /** Where programs are looked for. */
  path: string | undefined;
  /** How long a target may fail before the job does. */
  patienceMs: number;
  clock: Clock;
  signal: AbortSignal;
  print(line: object): void;
};

type Options = {
  cwd?: string;
  /** A file descriptor. */
  input?: number;
  /** Reads the standard output, which then is data and not JSON. A chunk lasts only until the next is asked for. */
  consume?: (output: AsyncIterable<Buffer>) => Promise<void>;
};

/** `last` is the last line of the standard output. */
type Answer = { last: string; complaints: string[] };

/** A little longer than restic takes to call a lock stale. */
const LOCK_PATIENCE_MS = 40 * 60_000;
const LOCK_RETRY_MS = 15_000;
/** restic tries to remove its lock as it ends, even from a target that does not answer. */
const STOP_MS = 5_000;
const MAX_COMPLAINTS = 200;

const status = z.object({
  message_type: z.literal("status"),
  total_bytes: z.number().optional(),
  bytes_done: z.number().optional(),
  bytes_restored: z.number().optional(),
});

/** A Secret made from a file keeps that file's encoding and line end. */
function keyIn(folder: string, name: string): string {
  const bytes = readFileSync(join(folder, name));
  try {
    return decodeText(bytes).trim();
  } catch {
    throw new Error(`${name} of the target's Secret is not text; save it as UTF-8`);
  }
}

export class Restic {
  /** The size of the work, where restic cannot know it. */
  totalBytes = 0;
  readonly #around: Surroundings;
  readonly #env: NodeJS.ProcessEnv;
  readonly #redact: (text: string) => string;
  #doneBytes = 0;

  constructor({ url, region }: Repository, around: Surroundings) {
    const { folder, scratch, path } = around;
    const given = (name: string): boolean => existsSync(join(folder, name));
    // The password is not read here. restic drops its byte-order mark and outer white space, with or without Zea.
    const read = (name: string): string => (given(name) ? keyIn(folder, name) : "");
    const keys = [...S3_KEYS, S3_TOKEN].filter(read);
    // Without keys, restic would ask the cloud for those of the node.
    if (url.startsWith("s3:") && !S3_KEYS.every(read)) throw new Error(`the job lacks ${S3_KEYS.join(" or ")}`);
    this.#around = around;
    this.#redact = redactor([read(S3_KEYS[1] ?? ""), read(S3_TOKEN)].filter(Boolean), "[hidden]");
    this.#env = {
      ...Object.fromEntries(keys.map((name) => [name, read(name)])),
      ...(given(CA_FILE) && { RESTIC_CACERT: join(folder, CA_FILE) }),
      AWS_DEFAULT_REGION: region,
      RESTIC_REPOSITORY: url,
      RESTIC_PASSWORD_FILE: join(folder, PASSWORD),
      RESTIC_CACHE_DIR: join(scratch, "cache"),
      RESTIC_PROGRESS_FPS: "0.5",
      TMPDIR: scratch,
      TZ: "UTC",
      PATH: path,
    };
  }

  /** Throws a `Failure`, unless restic was killed. It waits for others' locks, and removes stale ones. */
  async run(args: string[], options: Options = {}): Promise<Answer> {
    const { clock, signal } = this.#around;
    const began = clock.now();
    for (let attempt = 0; ; attempt++) {
      try {
        return await this.#once(args, options);
      } catch (error) {
        const locked = error instanceof Failure && error.diagnosis.reason === "RepositoryLocked";
        if (!locked || clock.now() - began > LOCK_PATIENCE_MS) throw error;
        this.report(this.#doneBytes, error.diagnosis);
        // The lock of this job's own killed predecessor goes at once, since that had the same host name.
        if (attempt > 0) await sleep(clock, LOCK_RETRY_MS, signal);
        await this.#once(["unlock"], {});
      }
    }
  }

  report(doneBytes: number, trouble?: Diagnosis): void {
    this.#doneBytes = doneBytes;
    this.#around.print({ doneBytes, totalBytes: this.totalBytes, trouble } satisfies Progress);
  }

  async #once(args: string[], { cwd, input, consume }: Options): Promise<Answer> {
    const { signal, clock, patienceMs, scratch } = this.#around;
    signal.throwIfAborted();
    const channel = consume && (await openChannel(scratch));
    const child = spawn("restic", ["--json", ...args], {
      cwd,
      env: this.#env,
      stdio: [input ?? "ignore", channel?.inlet ?? "pipe", "pipe"],
    });
    channel?.inlet.destroy();
    const [stdout, stderr] = [child.stdout as Readable, child.stderr as Readable];
    const answer: Answer = { last: "", complaints: [] };
    let trouble: { since: number; why: Diagnosis } | undefined;
    let givenUp: unknown;
    const stop = (why: unknown): void => {
      if (givenUp) return;
      givenUp = why;
      child.kill("SIGINT");
      setTimeout(() => child.kill("SIGKILL"), STOP_MS).unref();
    };
    const onAbort = (): void => stop(signal.reason);
    signal.addEventListener("abort", onAbort);
    if (signal.aborted) onAbort();

    createInterface({ input: stderr }).on("line", (line) => {
      const words = this.#redact(wordsOf(line));
      if (words.includes("operation successful after")) {
        trouble = undefined;
        answer.complaints = answer.complaints.filter((one) => !one.includes("returned error, retrying"));
      } else if (words) answer.complaints = [...answer.complaints.slice(1 - MAX_COMPLAINTS), words];
      if (!words.includes("returned error, retrying")) return;
      // restic would go on for a quarter of an hour with each request, whatever the error.
      trouble = { since: trouble?.since ?? clock.now(), why: explain([words]) };
      this.report(this.#doneBytes, trouble.why);
      const mayPass = trouble.why.reason === "TargetUnreachable";
      if (clock.now() - trouble.since >= (mayPass ? patienceMs : Math.min(patienceMs, 5_000)))
        stop(new Failure(trouble.why));
    });
    const onLine = (line: string): void => {
      const now = line.startsWith('{"message_type":"status"') ? readJson(status, line) : undefined;
      if (now) {
        this.totalBytes = now.total_bytes ?? this.totalBytes;
        this.report(now.bytes_done ?? now.bytes_restored ?? 0, trouble?.why);
      } else answer.last = line;
    };
    if (!consume) createInterface({ input: stdout }).on("line", onLine);

    await Promise.all([once(child, "close"), channel && consume(channel.chunks).catch(stop)]).finally(() =>
      signal.removeEventListener("abort", onAbort),
    );
    if (givenUp) throw givenUp;
    if (child.exitCode === 0) return answer;
    if (child.exitCode === null || child.exitCode === 130)
      throw new Error("restic was killed, perhaps for want of memory");
    throw new Failure(explain(answer.complaints, child.exitCode));
  }
}
