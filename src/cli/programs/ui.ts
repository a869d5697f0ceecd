import { once } from "node:events";
import { Command, InvalidArgumentError } from "commander";
import { serveConsole } from "../../console/server.ts";
import { INTERVAL_MS } from "../../diagnose/status/pace.ts";
import { messageOf } from "../../runtime/errors.ts";
import { invoked } from "../completion.ts";
import { withConnectionFlags } from "../connection.ts";
import { accessOf } from "../connection-flags.ts";
import { interruptible } from "../diagnose/command.ts";
import { inScope, withScopeFlags } from "../diagnose/scope.ts";
import { durationOption } from "../go-flags.ts";
import { fail, withPlainErrors } from "../program.ts";
import { printable } from "../terminal.ts";
import { openPrivately } from "../ui/browser.ts";
import { hostFor, type UiFlags } from "../ui/host.ts";

function portNumber(text: string): number {
  if (/^\d{1,5}$/.test(text) && Number(text) < 2 ** 16) return Number(text);
  throw new InvalidArgumentError("Write a number up to 65535, or 0 for any free port.");
}

async function serve(given: UiFlags): Promise<void> {
  const { access } = await accessOf(given, process.env);
  await inScope({ ...given, context: access.context }, (scope) =>
    interruptible(async (signal) => {
      const ended = once(signal, "abort");
      const { flags } = scope;
      const host = await hostFor(scope, access);
      const { link, visited } = await serveConsole(host, flags.port, signal);
      const warning = "Whoever has this link can act with your rights from this machine. Ctrl-C ends.";
      process.stdout.write(`The console for ${printable(host.cluster)}:\n\n  ${link}\n\n${warning}\n`);
      if (flags.open)
        await openPrivately(link, Promise.race([visited, ended])).catch((error: unknown) =>
          process.stderr.write(`warning: cannot open a browser (${printable(messageOf(error))}); use the link\n`),
        );
      await ended;
    }),
  );
}

const command = withPlainErrors(new Command("zea ui"))
  .description("Open the web console. It is served from this machine, on loopback, with your kubeconfig and rights.")
  .option("--port <number>", "where to listen; 0 takes a free port", portNumber, 0)
  .option("--no-open", "only print the link")
  .addOption(durationOption("--interval", "the least time between two looks at the cluster", INTERVAL_MS));

await invoked(withScopeFlags(withConnectionFlags(command)).action(serve))
  .parseAsync()
  .catch(fail);
// A reading or a rest may be under way.
process.exit();
