import { isIP } from "node:net";
import { constants } from "node:os";
import { Command, InvalidArgumentError } from "commander";
import { isDnsSubdomain } from "../../kube/model/labels.ts";
import { parseControllerUrls } from "../../linstor/model/urls.ts";
import { messageOf } from "../../runtime/errors.ts";
import type { RealSatellite } from "../../sandbox/real-satellites.ts";
import { invoked } from "../completion.ts";
import { namespaceOption } from "../namespace.ts";
import { withPlainErrors } from "../program.ts";
import { startProgress } from "../progress.ts";
import { runSandbox, type SandboxFlags } from "../sandbox.ts";
import { printableLines } from "../terminal.ts";

const command = withPlainErrors(new Command("zea sandbox"))
  .description(
    "Try Zea on this machine: real Kubernetes, the real operator and real local volumes, with simulated nodes and a simulated LINSTOR. Your own kubeconfig and cluster are never used.",
  )
  .option("-f, --filename <paths...>", "manifests to apply in place of the example: files, directories, or -")
  .addOption(namespaceOption())
  .option("--once", "exit when the cluster is Ready (0) or the time is up (1)")
  .option("--timeout <seconds>", "how long the cluster may take to become Ready", secondsOf, 120)
  .option("--linstor <url>", "use this real LINSTOR controller, and change its configuration")
  .option(
    "--satellite <[name=]address...>",
    "with --linstor, the real satellites (default: node-1 to node-3 as registered, else at 127.0.0.11 to .13)",
    satellitesOf,
  );
invoked(command).parse();

const flags = command.opts<SandboxFlags>();
if (flags.satellite && flags.linstor === undefined) command.error("error: --satellite needs --linstor");
try {
  // Not as an argument parser, since Commander would repeat a URL that may hold a password.
  if (flags.linstor !== undefined) parseControllerUrls(flags.linstor, false);
} catch (error) {
  command.error(`error: --linstor: ${messageOf(error)}`);
}

const interruption = new AbortController();
for (const name of ["SIGINT", "SIGTERM", "SIGHUP"] as const) process.on(name, () => interruption.abort(name));
const progress = startProgress(process.stdout);
try {
  await runSandbox(flags, progress, interruption.signal);
} catch (error) {
  const signal: NodeJS.Signals | undefined = interruption.signal.reason;
  progress.idle();
  process.stderr.write(signal ? "Interrupted.\n" : `error: ${printableLines(messageOf(error))}\n`);
  process.exitCode = signal ? 128 + constants.signals[signal] : 1;
}
// An interrupted read of the standard input would keep the process alive.
process.stdin.destroy();

function secondsOf(text: string): number {
  const seconds = /^\d+(\.\d+)?s?$/.test(text) ? Number.parseFloat(text) : 0;
  if (seconds > 0) return seconds;
  throw new InvalidArgumentError("Give a positive number of seconds.");
}

function satellitesOf(text: string, earlier: RealSatellite[] = []): RealSatellite[] {
  const split = text.indexOf("=");
  const name = split < 0 ? `node-${earlier.length + 1}` : text.slice(0, split);
  const address = text.slice(split + 1);
  if (!isDnsSubdomain(name))
    throw new InvalidArgumentError("The name must be the satellite's host name, in lower case.");
  if (!isIP(address)) throw new InvalidArgumentError("Give an IP address, as in node-1=127.0.0.11.");
  if (earlier.some((other) => other.name === name || other.address === address)) {
    throw new InvalidArgumentError("Each satellite needs a name and an address of its own.");
  }
  return [...earlier, { name, address }];
}
