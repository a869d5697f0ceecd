import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { Command } from "commander";
import { JOB_FILE, type Job } from "../../protect/mover/job.ts";
import { runJob } from "../../protect/mover/run.ts";
import { systemClock } from "../../runtime/clock.ts";
import { version } from "../../runtime/version.ts";
import { invoked } from "../completion.ts";
import { durationFlag } from "../go-flags.ts";
import { fail, withPlainErrors } from "../program.ts";

type Flags = { job: string; scratch: string; verdict: string; patience?: number };

async function move({ job: folder, scratch, verdict: file, patience }: Flags): Promise<void> {
  const stop = new AbortController();
  for (const name of ["SIGTERM", "SIGINT"]) process.once(name, () => stop.abort(new Error("the mover was stopped")));
  const job: Job = JSON.parse(readFileSync(join(folder, JOB_FILE), "utf8"));
  const verdict = await runJob(job, {
    folder,
    scratch,
    path: process.env.PATH,
    patienceMs: patience ?? (job.do === "list" ? 10_000 : 10 * 60_000),
    clock: systemClock,
    signal: stop.signal,
    print: (line) => process.stdout.write(`${JSON.stringify(line)}\n`),
  });
  writeFileSync(file, JSON.stringify(verdict));
  if (verdict.failure) fail(`${verdict.failure.message} ${verdict.failure.remedy}`);
}

const command = withPlainErrors(new Command("zea mover"))
  .description("Copy one volume to or from a backup. The protect controller starts it in a pod.")
  .version(version)
  .requiredOption("--job <folder>", "holds the job and the keys")
  .requiredOption("--scratch <folder>", "for restic's cache")
  .option("--verdict <file>", "where the result goes", "/dev/termination-log")
  .option("--patience <duration>", "how long the target may fail; default: 10m, or 10s for a check", durationFlag)
  .action((flags: Flags) => move(flags).catch(fail));

await invoked(command).parseAsync();
