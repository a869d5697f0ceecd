import { Argument, Command, Option } from "commander";
import { collectDefaultMetrics, Registry } from "prom-client";
import { dial } from "../../csi/client.ts";
import { Health, HealthCheckResponse_ServingStatus as Serving } from "../../csi/health.generated.ts";
import { listen } from "../../csi/server.ts";
import { loadConfig } from "../../local/devices/config.ts";
import { thawAbandoned } from "../../local/devices/files/freeze.ts";
import { DEFAULT_CONFIG_PATH, type LvmMode, openVolumeManager, toolOf } from "../../local/devices/open.ts";
import { lvmdServices, READINESS } from "../../local/devices/socket/server.ts";
import { systemClock } from "../../runtime/clock.ts";
import { type BindAddress, probe, scrape, serve } from "../../runtime/endpoints.ts";
import { messageOf } from "../../runtime/errors.ts";
import { createLogger } from "../../runtime/log.ts";
import { version } from "../../runtime/version.ts";
import { addressOption, parseGoFlags } from "../go-flags.ts";
import { type LoggingFlags, logLevelOf, withLoggingFlags } from "../go-logging.ts";
import { fail } from "../program.ts";
import { runService } from "../service.ts";
import { printable } from "../terminal.ts";

type Flags = LoggingFlags & {
  config: string;
  lvmMode: LvmMode;
  lvmPath?: string;
  metricsBindAddress: BindAddress | "";
  profilingBindAddress?: string;
  ready?: boolean;
};

const command = new Command("zea lvmd")
  .description("Serve this machine's device classes on a socket, with the API of TopoLVM's lvmd.")
  .version(version)
  .addArgument(
    new Argument(
      "[action]",
      "health: ask the running lvmd; check: only validate the file; thaw: keep thawing what a killed copy left frozen",
    ).choices(["health", "check", "thaw"]),
  )
  .option("--config <file>", "the device classes and the socket", DEFAULT_CONFIG_PATH)
  .addOption(
    new Option("--lvm-mode <mode>", "run the host's LVM through nsenter, or the one beside this program")
      .choices(["host", "image"])
      .default("host"),
  )
  .option("--lvm-path <file>", "deprecated: use lvm-command-prefix in the file")
  .addOption(addressOption("--metrics-bind-address", "serves /metrics, /healthz and /readyz; empty for off", 8080))
  .option("--ready", "with health: fail also while LVM cannot be run")
  .addOption(new Option("--profiling-bind-address <ignored>").hideHelp());

const flags = parseGoFlags<Flags>(withLoggingFlags(command), process.argv.slice(2));

async function health(): Promise<void> {
  const { socket } = await loadConfig(flags.config);
  const client = dial(socket, Health);
  const { status } = await client
    .check({ service: flags.ready ? READINESS : "" }, { timeoutMs: 30_000 })
    .catch((error: unknown) => {
      throw new Error(`lvmd does not answer at ${socket} (${messageOf(error)}); start it`);
    })
    .finally(() => client.close());
  if (status !== Serving.SERVING) throw new Error("lvmd runs, but is not ready; its log says why");
}

async function check(): Promise<void> {
  const { classes, warnings, faults } = await loadConfig(flags.config);
  for (const warning of warnings)
    process.stderr.write(`${faults.includes(warning) ? "error" : "warning"}: ${printable(warning)}\n`);
  for (const { name, type, isDefault } of classes) {
    process.stdout.write(`${name}: ${type}${isDefault ? ", default" : ""}\n`);
  }
  if (faults.length > 0) process.exitCode = 1;
}

const [action] = command.args;
const log = createLogger(logLevelOf(flags));
if (action === "thaw") {
  await runService(log, async (signal) => {
    const { classes } = await loadConfig(flags.config);
    const directories = classes.flatMap((entry) => (entry.type === "file" ? entry.directory : []));
    log.info({ version, directories }, "starting");
    await thawAbandoned(directories, { tool: toolOf(process.env, log), clock: systemClock, log }, signal);
  });
} else if (action) {
  await (action === "health" ? health() : check()).catch(fail);
} else {
  await runService(log, async (signal) => {
    const { config: configPath, lvmMode, lvmPath, metricsBindAddress } = flags;
    const { socket } = await loadConfig(configPath);
    log.info({ version, socket }, "starting");
    if (flags.profilingBindAddress) log.warn("--profiling-bind-address has no effect");
    const environment = process.env;
    const manager = openVolumeManager({ kind: "embedded", configPath, lvmMode, lvmPath, environment }, log, signal);
    if (metricsBindAddress) {
      const register = new Registry();
      collectDefaultMetrics({ register });
      const ready = probe(() => [manager.status().problem ?? []].flat());
      const routes = { "/metrics": scrape(register), "/healthz": probe(() => []), "/readyz": ready };
      await serve(metricsBindAddress, routes, signal);
    }
    // Whoever can connect can destroy volumes.
    const umask = process.umask(0o077);
    const listener = await listen(socket, lvmdServices(manager, log), log);
    process.umask(umask);
    await manager.run(signal);
    await listener.close();
  });
}
