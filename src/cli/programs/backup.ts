import { Command, InvalidArgumentError, Option } from "commander";
import { create, keygen, list, restoreBackup, verify } from "../backup/actions.ts";
import { invoked } from "../completion.ts";
import { withConnectionFlags } from "../connection-flags.ts";
import { durationOption } from "../go-flags.ts";
import { fail, withPlainErrors } from "../program.ts";
import { tuneV8 } from "../v8-flags.ts";

function keepFlag(text: string): number {
  if (/^[1-9]\d*$/.test(text)) return Number(text);
  throw new InvalidArgumentError("Write a whole number from 1.");
}

const program = withPlainErrors(new Command("zea backup")).description(
  "Save and restore the control state: LINSTOR's database, volumes' objects and claims. Not their data.",
);

function define(word: string, description: string, flag: string, place: string): Command {
  return program
    .command(word)
    .description(description)
    .requiredOption(`${flag} <place>`, place)
    .optionsGroup("S3, with AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and perhaps AWS_SESSION_TOKEN:")
    .option("--s3-endpoint <url>", "default: AWS_ENDPOINT_URL_S3, AWS_ENDPOINT_URL, Amazon's")
    .option("--s3-region <name>", "default: AWS_REGION, AWS_DEFAULT_REGION, us-east-1")
    .option("--s3-ca-file <file>", "the CA of the endpoint's certificate; default: AWS_CA_BUNDLE")
    .optionsGroup("Options:");
}

function reading(word: string, description: string): Command {
  return define(word, description, "--from", "a file, or s3://BUCKET/PREFIX/NAME.zeabackup")
    .option("--identity-file <file>", "decrypt with the private age key in this file")
    .option("--passphrase-file <file>", "decrypt with the passphrase in this file");
}

const withCluster = (command: Command): Command => withConnectionFlags(command, { linstor: false });

withCluster(define("create", "take a backup", "--to", "a new file, DIRECTORY/ or s3://BUCKET/PREFIX"))
  .option("--keep <number>", "then remove this cluster's good backups beyond the newest so many", keepFlag)
  .option("--skip-database", "accept a backup without LINSTOR's database, because you save that with its own tools")
  .option("--recipient <key>", "encrypt for this public age key; can be repeated", (one, all: string[] = []) => [
    ...all,
    one,
  ])
  .addOption(new Option("--passphrase-file <file>", "encrypt with the passphrase in this file").conflicts("recipient"))
  .action(create);
define("list", "show the backups and whether each is whole", "--from", "a directory or s3://BUCKET/PREFIX")
  .addOption(new Option("-o, --output <format>", "for scripts").choices(["json"]))
  .action(list);
reading("verify", "check one backup, without a cluster").action(verify);
withCluster(reading("restore", "create what a backup holds and the cluster lacks; overwrites nothing"))
  .option("--dry-run", "only show what would happen")
  .option("--skip-database", "restore everything but LINSTOR's database")
  .addOption(durationOption("--timeout", "stop waiting for claims to bind after this long, with exit code 3", 600_000))
  .action(restoreBackup);
program
  .command("keygen")
  .description("make an age key, and print its public half for --recipient")
  .requiredOption("--to <file>", "a new file for the private half")
  .action(keygen);

// A closed pipe, as after `head`, must not cut a restore short.
for (const stream of [process.stdout, process.stderr]) stream.on("error", () => {});
tuneV8("command");
await invoked(program).parseAsync().catch(fail);
