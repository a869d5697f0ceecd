/** How every program tells a terminal that it has failed. */
import type { Command } from "commander";
import { messageOf } from "../runtime/errors.ts";
import { printableLines } from "./terminal.ts";

/** Subcommands inherit this only if they are added afterwards. */
export function withPlainErrors(command: Command): Command {
  return command
    .configureOutput({ outputError: (text, write) => write(printableLines(text)) })
    .showHelpAfterError("Add --help to see the usage.");
}

export function fail(error: unknown, exitCode = 1): void {
  process.stderr.write(`error: ${printableLines(messageOf(error))}\n`);
  process.exitCode = exitCode;
}
