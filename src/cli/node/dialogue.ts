import { createInterface } from "node:readline";
import { sleep, systemClock } from "../../runtime/clock.ts";
import { messageOf } from "../../runtime/errors.ts";
import type { Progress } from "../progress.ts";

export const EXIT = { done: 0, failed: 1, unconfirmed: 2, timedOut: 3 } as const;

export type Choices = { yes?: boolean; dryRun?: boolean; wait: boolean; timeout?: number; acceptLoss?: string };
export type Ending = { code: number; message: string };

const POLL_MS = 500;

/** The line that is typed, which is empty if the input ends first. */
export async function answerTo(question: string): Promise<string> {
  process.stderr.write(question);
  const lines = createInterface({ input: process.stdin });
  const { value = "" } = await lines[Symbol.asyncIterator]().next();
  lines.close();
  if (!process.stdin.isTTY) process.stderr.write("\n");
  return String(value).trim();
}

/** Undefined if the command may go on. */
export async function confirm({ yes, dryRun }: Choices): Promise<Ending | undefined> {
  if (dryRun) return { code: EXIT.done, message: "This was a dry run; nothing was changed." };
  if (yes || /^y(es)?$/i.test(await answerTo("Go on? [y/N] "))) return undefined;
  return { code: EXIT.unconfirmed, message: "Nothing was changed. To go on without a question, add --yes." };
}

/** Shows what `look` says is going on, until it gives an ending. The operator goes on if this command ends. */
export async function follow(
  progress: Progress,
  { wait, timeout = Infinity }: Choices,
  look: () => Promise<Ending | string>,
  goesOn = "The operator carries on; `kubectl describe linstorcluster` shows where it is.",
): Promise<Ending> {
  if (!wait) return { code: EXIT.done, message: `Requested. ${goesOn}` };
  const deadline = systemClock.now() + timeout;
  do {
    const seen = await look().catch((error: unknown) => `cannot look at present: ${messageOf(error)}`);
    if (typeof seen !== "string") return seen;
    progress.doing(seen.split("\n").join(" | ").replaceAll(": | ", ": "));
    await sleep(systemClock, POLL_MS);
  } while (systemClock.now() < deadline);
  return { code: EXIT.timedOut, message: `Not finished within --timeout. ${goesOn}` };
}
