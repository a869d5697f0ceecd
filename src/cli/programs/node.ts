import { Command, InvalidArgumentError } from "commander";
import { isDnsSubdomain } from "../../kube/model/labels.ts";
import { invoked } from "../completion.ts";
import { withConnectionFlags } from "../connection.ts";
import type { Choices, Ending } from "../node/dialogue.ts";
import { remove } from "../node/remove.ts";
import { restore } from "../node/restore.ts";
import { Session } from "../node/session.ts";
import { type OperationFlags, operate, withOperationFlags } from "../operation.ts";
import { withPlainErrors } from "../program.ts";
import type { Progress } from "../progress.ts";

type Work = (session: Session, choices: Choices, progress: Progress) => Promise<Ending>;

function nodeName(text: string): string {
  // LINSTOR ignores case, and may show a name in another.
  const name = text.toLowerCase();
  if (isDnsSubdomain(name)) return name;
  throw new InvalidArgumentError("Write a node's name, as `kubectl get nodes` shows it.");
}

const program = withPlainErrors(new Command("zea node")).description(
  "Remove a storage node, or take a removal back. Each command shows what will happen, and asks.",
);

function define(word: string, description: string, work: Work): Command {
  const command = program.command(word).description(description).argument("<name>", "the node", nodeName);
  return withConnectionFlags(withOperationFlags(command)).action((name: string, flags: OperationFlags) =>
    operate(flags, (connection, progress) => work(new Session(name, connection), flags, progress)),
  );
}

define("evacuate", "move a node's replicas to other nodes, then remove it", (session, choices, progress) =>
  remove(session, "Evacuate", choices, progress),
);
define("restore", "cancel a removal, or bring back a removed or evicted node", restore);
define("lost", "remove a node that is dead and gone, and give up its replicas", (session, choices, progress) =>
  remove(session, "Lost", choices, progress),
).option("--accept-loss <name>", "name the node again, to consent to losing volumes that have no other good copy");

await invoked(program).parseAsync();
