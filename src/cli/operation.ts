/** What the commands share that ask the operator for something, and then follow it: flags, the ending, and a meter. */
import type { Command } from "commander";
import type { Connection } from "../cluster/connection.ts";
import { ageText, sizeText } from "../diagnose/words.ts";
import { messageOf } from "../runtime/errors.ts";
import { type ConnectionFlags, connected } from "./connection.ts";
import { durationFlag } from "./go-flags.ts";
import { type Choices, type Ending, EXIT } from "./node/dialogue.ts";
import { type Progress, startProgress } from "./progress.ts";
import { commandForCluster, withCommands } from "./suggested-command.ts";
import { jsonText, printableLines } from "./terminal.ts";

export type OperationFlags = Choices & ConnectionFlags & { output?: "text" | "json" };

/** The flags of `Choices`. */
export function withOperationFlags(command: Command): Command {
  return command
    .option("-y, --yes", "do not ask")
    .option("--dry-run", "only show what would happen")
    .option("--no-wait", "end once the operator has been asked")
    .option("--timeout <duration>", "stop waiting after this long, with exit code 3", durationFlag);
}

/**
 * Runs `work`, prints its ending and sets the exit code. With `-o json`, progress goes to standard error, and standard
 * output gets one object: the ending, and what `work` has put into `report`.
 */
export async function operate(
  flags: OperationFlags,
  work: (connection: Connection, progress: Progress, report: Record<string, unknown>) => Promise<Ending>,
): Promise<void> {
  const isJson = flags.output === "json";
  const progress = startProgress(isJson ? process.stderr : process.stdout);
  const report = {};
  const { code, message } = await connected(flags, (connection) => work(connection, progress, report)).catch(
    (error: unknown): Ending => ({ code: EXIT.failed, message: `error: ${messageOf(error)}` }),
  );
  progress.idle();
  process.exitCode = code;
  const text = withCommands(message, (command) => commandForCluster(command, flags));
  if (isJson) process.stdout.write(jsonText({ ...report, exitCode: code, message: text }));
  else (code === EXIT.done ? process.stdout : process.stderr).write(`${printableLines(text)}\n`);
}

const WINDOW_MS = 30_000;

/** Words the progress of a copy, such as `42% of 10Gi, 85Mi/s, 70s left`. The rate is that of the last half minute. */
export function startMeter(now: () => number = Date.now): (doneBytes: number, totalBytes: number) => string {
  let samples: { at: number; left: number }[] = [];
  return (doneBytes, totalBytes) => {
    const [at, left] = [now(), totalBytes - doneBytes];
    // More is left than before when another copy has begun.
    samples = [...samples.filter((one) => one.at >= at - WINDOW_MS && one.left >= left), { at, left }];
    const [first = { at, left }] = samples;
    const perMs = (first.left - left) / (at - first.at);
    const done = `${Math.floor((100 * doneBytes) / Math.max(totalBytes, 1))}% of ${sizeText(totalBytes)}`;
    if (!(perMs > 0 && Number.isFinite(perMs))) return done;
    const time = ageText(new Date(0).toISOString(), new Date(left / perMs));
    return `${done}, ${sizeText(Math.round(perMs * 1000))}/s, ${time} left`;
  };
}
