import { Command, InvalidArgumentError } from "commander";
import type { Connection } from "../../cluster/connection.ts";
import { isDnsSubdomain } from "../../kube/model/labels.ts";
import { messageOf } from "../../runtime/errors.ts";
import { aimed, withCommands } from "../aim.ts";
import { invoked } from "../completion.ts";
import { type ConnectionFlags, connect, withConnectionFlags } from "../connection.ts";
import { durationFlag } from "../go-flags.ts";
import { type Choices, type Ending, EXIT } from "../node/dialogue.ts";
import { remove } from "../node/remove.ts";
import { restore } from "../node/restore.ts";
import { Session } from "../node/session.ts";
import { withPlainErrors } from "../program.ts";
import { type Progress, startProgress } from "../progress.ts";
import { printableLines } from "../terminal.ts";

type Flags = Choices & ConnectionFlags;
type Work = (session: Session, choices: Choices, progress: Progress) => Promise<Ending>;

function nodeName(text: string): string {
  // LINSTOR ignores case, and may show a name in another.
  const name = text.toLowerCase();
  if (isDnsSubdomain(name)) return name;
  throw new InvalidArgumentError("Write a node's name, as `kubectl get nodes` shows it.");
}

async function run(work: Work, name: string, flags: Flags): Promise<void> {
  const progress = startProgress(process.stdout);
  let connection: Connection | undefined;
  let ending: Ending;
  try {
    connection = await connect(flags);
    ending = await work(new Session(name, connection), flags, progress);
  } catch (error) {
    ending = { code: EXIT.failed, message: `error: ${messageOf(error)}` };
  }
  progress.idle();
  connection?.close();
  const message = withCommands(ending.message, (command) => aimed(command, flags));
  (ending.code === EXIT.done ? process.stdout : process.stderr).write(`${printableLines(message)}\n`);
  process.exitCode = ending.code;
}

const program = withPlainErrors(new Command("zea node")).description(
  "Remove a storage node, or take a removal back. Each command shows what will happen, and asks.",
);

function define(word: string, description: string, work: Work): Command {
  const command = program
    .command(word)
    .description(description)
    .argument("<name>", "the node", nodeName)
    .option("-y, --yes", "do not ask")
    .option("--dry-run", "only show what would happen")
    .option("--no-wait", "end once the operator has been asked")
    .option("--timeout <duration>", "stop waiting after this long, with exit code 3", durationFlag);
  return withConnectionFlags(command).action((name: string, flags: Flags) => run(work, name, flags));
}

define("evacuate", "move a node's replicas to other nodes, then remove it", (session, choices, progress) =>
  remove(session, "Evacuate", choices, progress),
);
define("restore", "cancel a removal, or bring back a removed or evicted node", restore);
define("lost", "remove a node that is dead and gone, and give up its replicas", (session, choices, progress) =>
  remove(session, "Lost", choices, progress),
).option("--accept-loss <name>", "name the node again, to consent to losing volumes that have no other good copy");

await invoked(program).parseAsync();
