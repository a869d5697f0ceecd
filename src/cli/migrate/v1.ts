import { type Command, Option } from "commander";
import { connected, withConnectionFlags } from "../connection.ts";
import { namespaceName } from "../namespace.ts";
import { formatOption } from "../output.ts";
import { withStepFlags } from "./steps.ts";
import { convertCluster, convertFiles, type Flags } from "./v1-convert.ts";
import { replace } from "./v1-replace.ts";

export function defineV1(program: Command): void {
  const command = program
    .command("v1")
    .description("convert Piraeus Operator v1's objects, and with --apply replace it")
    .addOption(
      new Option("-f, --filename <paths...>", "read files, directories or - instead of the cluster").conflicts([
        "apply",
        "dryRun",
        "fromNamespace",
      ]),
    )
    .addOption(formatOption())
    .option("--from-namespace <name>", "where v1 runs; default: wherever its objects are", namespaceName)
    .option("--apply", "replace v1 in the cluster, step by step")
    .option("--manifests <paths...>", "with --apply, use these reviewed manifests in place of the converted ones");
  withConnectionFlags(withStepFlags(command, "zea-migrate-v1")).action(async (flags: Flags) => {
    const replaces = flags.apply || flags.dryRun;
    if (!replaces && (flags.manifests || flags.yes)) throw new Error("--manifests and --yes need --apply");
    if (flags.filename) return convertFiles(flags.filename, flags);
    await connected(flags, (connection) => (replaces ? replace(connection, flags) : convertCluster(connection, flags)));
  });
}
