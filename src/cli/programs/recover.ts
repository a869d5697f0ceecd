import { Command, Option } from "commander";
import { invoked } from "../completion.ts";
import { withDiagnoseFlags } from "../diagnose/command.ts";
import { durationFlag } from "../go-flags.ts";
import { nodeName } from "../node/name.ts";
import { operate } from "../operation.ts";
import { withPlainErrors } from "../program.ts";
import { type RecoverFlags, recover } from "../recover/recover.ts";
import { tuneV8 } from "../v8-flags.ts";

const program = withPlainErrors(new Command("zea recover"))
  .description(
    "List the volumes on the nodes' disks that this cluster lacks, and give their claims back. It asks first.",
  )
  .argument("[volumes...]", "only these, even if their claims had been deleted")
  .option("-y, --yes", "do not ask")
  .option("--dry-run", "only list")
  .option(
    "--without-node <name>",
    "leave out this node's disks, even if they may have newer data; can be repeated",
    (text: string, earlier: string[] = []) => [...earlier, nodeName(text)],
  )
  .addOption(
    new Option("--timeout <duration>", "stop waiting for a volume after this long, with exit code 3")
      .argParser(durationFlag)
      .default(300_000, "5m"),
  );

withDiagnoseFlags(program).action((names: string[], flags: RecoverFlags) =>
  operate(flags, (connection, progress, report) => recover(connection, names, flags, progress, report)),
);

tuneV8("command");
await invoked(program).parseAsync();
