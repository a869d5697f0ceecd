import { Command } from "commander";
import { invoked } from "../completion.ts";
import { defineCheck } from "../migrate/check.ts";
import { defineDatabase } from "../migrate/database.ts";
import { defineV1 } from "../migrate/v1.ts";
import { fail, withPlainErrors } from "../program.ts";
import { tuneV8 } from "../v8-flags.ts";

const program = withPlainErrors(new Command("zea migrate")).description(
  "Come to Zea from Piraeus Operator v1 or v2 or from TopoLVM, or move LINSTOR's database.",
);

// Each subcommand is defined in its own file in ../migrate.
defineCheck(program);
defineV1(program);
defineDatabase(program);

tuneV8("command");
await invoked(program).parseAsync().catch(fail);
