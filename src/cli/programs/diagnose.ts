import { Command } from "commander";
import { messageOf } from "../../runtime/errors.ts";
import { invoked } from "../completion.ts";
import { EXIT } from "../diagnose/command.ts";
import { defineDoctor } from "../diagnose/doctor.ts";
import { definePlan } from "../diagnose/plan.ts";
import { defineStatus } from "../diagnose/status.ts";
import { defineVolumes } from "../diagnose/volumes.ts";
import { defineWhy } from "../diagnose/why.ts";
import { endOnWriteError } from "../output.ts";
import { printableLines } from "../terminal.ts";

for (const stream of [process.stdout, process.stderr]) stream.on("error", endOnWriteError);

const program = new Command("zea")
  .configureOutput({ outputError: (text, write) => write(printableLines(text)) })
  .showHelpAfterError("Add --help to see the usage.");

// Each command is defined in its own file in ../diagnose.
defineStatus(program);
defineVolumes(program);
defineWhy(program);
definePlan(program);
defineDoctor(program);

try {
  await invoked(program).parseAsync();
} catch (error) {
  process.stderr.write(`error: ${printableLines(messageOf(error))}\n`);
  process.exitCode = EXIT.failed;
}
