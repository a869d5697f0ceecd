import { Command, InvalidArgumentError } from "commander";
import { DEVICE_PATH } from "../../decide/disks/records.ts";
import { invoked } from "../completion.ts";
import { connected, withConnectionFlags } from "../connection.ts";
import { type DiagnoseFlags, withDiagnoseFlags } from "../diagnose/command.ts";
import type { Choices, Ending } from "../node/dialogue.ts";
import { showDisks } from "../node/disks.ts";
import { evacuate } from "../node/evacuate.ts";
import { nodeName } from "../node/name.ts";
import { remove } from "../node/remove.ts";
import { type ReplaceChoices, replaceDisk } from "../node/replace-disk.ts";
import { restore } from "../node/restore.ts";
import { Session } from "../node/session.ts";
import { type OperationFlags, operate, withOperationFlags } from "../operation.ts";
import { fail, withPlainErrors } from "../program.ts";
import type { Progress } from "../progress.ts";
import { tuneV8 } from "../v8-flags.ts";

type Work = (session: Session, choices: Choices, progress: Progress) => Promise<Ending>;

const program = withPlainErrors(new Command("zea node")).description(
  "Remove a storage node, take a removal back, or look after its disks. A command that changes something asks first.",
);

function define(word: string, description: string, work: Work): Command {
  const command = program.command(word).description(description).argument("<name>", "the node", nodeName);
  return withConnectionFlags(withOperationFlags(command)).action((name: string, flags: OperationFlags) =>
    operate(flags, (connection, progress) => work(new Session(name, connection), flags, progress)),
  );
}

withConnectionFlags(withOperationFlags(program.command("evacuate")))
  .description("move a node's replicas to other nodes, then remove it")
  .argument("<name>", "the node", nodeName)
  .option("--move-local", "first move its local volumes, which restarts their pods")
  .action((name: string, flags: OperationFlags & { moveLocal?: boolean }) =>
    operate(flags, (connection, progress, report) => evacuate({ connection, progress, report, flags }, name)),
  );
define("restore", "cancel a removal, or bring back a removed or evicted node", restore);
define("lost", "remove a node that is dead and gone, and give up its replicas", (session, choices, progress) =>
  remove(session, "Lost", choices, progress),
).option("--accept-loss <name>", "name the node again, to consent to losing volumes that have no other good copy");

withDiagnoseFlags(program.command("disks"))
  .description("show each disk of a node, or of all, and why it is taken or not")
  .argument("[name]", "the node", nodeName)
  .action((name: string | undefined, flags: DiagnoseFlags) =>
    connected(flags, (connection) => showDisks(connection, name, flags)).catch(fail),
  );

function devicePaths(text: string, earlier: string[] = []): string[] {
  if (DEVICE_PATH.test(text)) return [...earlier, text];
  throw new InvalidArgumentError("Write a path under /dev, as `zea node disks` shows it.");
}

withDiagnoseFlags(withOperationFlags(program.command("replace-disk")))
  .description("take a failed pool onto a blank disk, and refill it")
  .argument("<name>", "the node", nodeName)
  .option("--pool <name>", "the pool; by default the one that has failed")
  .option(
    "--device <path>",
    "a blank disk to use, in place of those that the pool's source gives; can be repeated",
    devicePaths,
  )
  .option("--accept-loss <name>", "name the node again, to give up volumes that have no other good copy")
  .action((name: string, flags: OperationFlags & ReplaceChoices) =>
    operate(flags, (connection, progress, report) => replaceDisk(connection, name, flags, progress, report)),
  );

tuneV8("command");
await invoked(program).parseAsync();
