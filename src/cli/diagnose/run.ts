import { Command } from "commander";
import { invoked } from "../completion.ts";
import { endOnWriteError } from "../output.ts";
import { fail, withPlainErrors } from "../program.ts";
import { tuneV8 } from "../v8-flags.ts";

/** Runs the command in `process.argv`, which `define` adds to the program. */
export async function runDiagnosis(define: (program: Command) => void): Promise<void> {
  for (const stream of [process.stdout, process.stderr]) stream.on("error", endOnWriteError);
  tuneV8("command");
  const program = withPlainErrors(new Command("zea"));
  define(program);
  await invoked(program).parseAsync().catch(fail);
}
