/** What the commands that diagnose have in common: flags, JSON, and exit codes. */
import { setMaxListeners } from "node:events";
import { type Command, Option } from "commander";
import type { Unseen } from "../../cluster/unseen.ts";
import { type ConnectionFlags, withConnectionFlags } from "../connection.ts";
import { jsonText } from "../terminal.ts";
import { Screen, shapeOf } from "./screen.ts";

export const EXIT = { fine: 0, failed: 1, found: 2, unseen: 3 } as const;

export type DiagnoseFlags = ConnectionFlags & { output: "text" | "json" };

export function withDiagnoseFlags(command: Command): Command {
  const output = new Option("-o, --output <format>", "for people, or for programs").choices(["text", "json"]);
  return withConnectionFlags(command.addOption(output.default("text")));
}

export function exitCodeOf(found: boolean, unseen: readonly Unseen[]): number {
  return found ? EXIT.found : unseen.length > 0 ? EXIT.unseen : EXIT.fine;
}

/** Prints `report` as JSON, or as `draw` shows it with the footer of what was not seen. Sets the exit code. */
export function present(
  flags: DiagnoseFlags,
  report: { unseen: readonly Unseen[] },
  found: boolean,
  draw: (screen: Screen) => void,
): void {
  process.exitCode = exitCodeOf(found, report.unseen);
  if (flags.output === "json") return void process.stdout.write(jsonText(report));
  const screen = new Screen({ ...shapeOf(), connection: flags });
  draw(screen);
  process.stdout.write(screen.unseen(report.unseen).toString());
}

/** The first Ctrl-C lets `work` clean up. The second ends the process. */
export async function interruptible<T>(work: (signal: AbortSignal) => Promise<T>): Promise<T> {
  const stop = new AbortController();
  setMaxListeners(0, stop.signal);
  const abort = (): void => stop.abort(new Error("interrupted"));
  const names = ["SIGINT", "SIGTERM", "SIGHUP"] as const;
  for (const name of names) process.once(name, abort);
  try {
    return await work(stop.signal);
  } finally {
    for (const name of names) process.off(name, abort);
  }
}
