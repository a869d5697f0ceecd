/** What the migrations that run in several steps have in common on the command line. */
import type { Command } from "commander";
import type { KubeClient } from "../../kube/client.ts";
import type { Run } from "../../migrate/common/run.ts";
import { systemClock } from "../../runtime/clock.ts";
import type { ConnectionFlags } from "../connection.ts";
import { durationOption } from "../go-flags.ts";
import { confirm } from "../node/dialogue.ts";
import type { Progress } from "../progress.ts";

export type StepFlags = ConnectionFlags & { stateDir: string; timeout: number; dryRun?: boolean; yes?: boolean };

export function withStepFlags(command: Command, stateDirectory: string): Command {
  return command
    .option("--dry-run", "check everything and show the steps, but change nothing")
    .option("-y, --yes", "do not ask for confirmation")
    .option("--state-dir <directory>", "where progress and saved copies go; it holds secrets", stateDirectory)
    .addOption(durationOption("--timeout", "how long each step may take", 900_000));
}

export function runOf(client: KubeClient, { say, doing }: Progress, { timeout }: StepFlags): Run {
  return { client, clock: systemClock, timeoutMs: timeout, say, doing };
}

export function refusal(obstacles: string[]): Error {
  return new Error(["nothing was changed, because", ...obstacles].join("\n  - "));
}

/** Shows the steps. Unless the command may go on, it says why and sets the exit code. */
export async function agreed(progress: Progress, flags: StepFlags, steps: string[], caution: string): Promise<boolean> {
  progress.say([...steps.map((step, index) => `  ${index + 1}. ${step}`), caution].join("\n"));
  const ending = await confirm({ ...flags, wait: true });
  if (!ending) return true;
  progress.say(ending.message);
  process.exitCode = ending.code;
  return false;
}
