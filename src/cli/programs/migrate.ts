import { Command } from "commander";
import { messageOf } from "../../runtime/errors.ts";
import { invoked } from "../completion.ts";
import { defineCheck } from "../migrate/check.ts";
import { defineDatabase } from "../migrate/database.ts";
import { defineV1 } from "../migrate/v1.ts";
import { printableLines } from "../terminal.ts";

const program = new Command("zea migrate")
  .description("Come to Zea from Piraeus Operator v1 or v2 or from TopoLVM, or move LINSTOR's database.")
  .configureOutput({ outputError: (text, write) => write(printableLines(text)) })
  .showHelpAfterError("Add --help to see the usage.");

// Each subcommand is defined in its own file in ../migrate.
defineCheck(program);
defineV1(program);
defineDatabase(program);

try {
  await invoked(program).parseAsync();
} catch (error) {
  process.stderr.write(`error: ${printableLines(messageOf(error))}\n`);
  process.exitCode = 1;
}
