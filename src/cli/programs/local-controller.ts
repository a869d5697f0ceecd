import { randomUUID } from "node:crypto";
import { hostname } from "node:os";
import { Command, InvalidArgumentError, Option } from "commander";
import { LEGACY_LOCAL_DRIVER, LOCAL_DRIVER, localNames } from "../../api/local-names.ts";
import { DEFAULT_TIMING, type LeaseTiming } from "../../kube/leader.ts";
import { isDnsSubdomain } from "../../kube/model/labels.ts";
import { parseQuantity } from "../../kube/model/quantity.ts";
import { runLocalController } from "../../local/controller/start.ts";
import { localProtection } from "../../render/deletion-protection.ts";
import { DEFAULT_NAMESPACE } from "../../render/names.ts";
import type { BindAddress } from "../../runtime/endpoints.ts";
import { createLogger } from "../../runtime/log.ts";
import { version } from "../../runtime/version.ts";
import { deletionProtectionOption, installProtection } from "../deletion-protection.ts";
import { addressOption, booleanFlag, durationOption, parseGoFlags, secureMetricsOption } from "../go-flags.ts";
import { type LoggingFlags, logLevelOf, withLoggingFlags } from "../go-logging.ts";
import { findCluster, runService } from "../service.ts";
import { tuneV8 } from "../v8-flags.ts";

type Flags = LoggingFlags & {
  kubeconfig?: string;
  namespace?: string;
  csiSocket: string;
  nodeCleanup: boolean;
  skipNodeFinalize: boolean;
  leaderElection: boolean;
  leaderElectionId: string;
  leaderElectionNamespace?: string;
  leaderElectionLeaseDuration: number;
  leaderElectionRenewDeadline: number;
  leaderElectionRetryPeriod: number;
  deletionProtection: boolean;
  healthProbeBindAddress: BindAddress | "";
  metricsBindAddress: BindAddress | "";
  secureMetricsServer: boolean;
  enableWebhooks?: boolean;
  webhookAddr?: string;
  certDir?: string;
  profilingBindAddress?: string;
};

const MINIMUM_MIB = { block: 8, ext4: 32, xfs: 300, btrfs: 200 };

function sizeFlag(text: string): number {
  const bytes = parseQuantity(text);
  if (bytes === undefined || bytes < 0n) throw new InvalidArgumentError("Write a size, such as 64Mi.");
  return Number(bytes);
}

function nameFlag(text: string): string {
  if (text === "" || isDnsSubdomain(text)) return text;
  throw new InvalidArgumentError("Use lower-case letters, digits, '-' and '.'.");
}

function timingOf(flags: Flags): LeaseTiming {
  const { leaderElectionLeaseDuration: durationMs, leaderElectionRenewDeadline: deadlineMs } = flags;
  const retryMs = flags.leaderElectionRetryPeriod;
  if (retryMs < deadlineMs && deadlineMs < durationMs) return { durationMs, deadlineMs, retryMs, renewMs: retryMs };
  throw new Error(
    "--leader-election-retry-period must be shorter than --leader-election-renew-deadline, and that shorter than --leader-election-lease-duration",
  );
}

const LEASE = "zea-local-controller";
const command = new Command("zea local-controller")
  .description("Create, grow and delete local volumes for claims, and publish the nodes' capacity.")
  .version(version)
  .option("--kubeconfig <file>", "default: KUBECONFIG, ~/.kube/config, the pod's account")
  .addOption(
    new Option(
      "--namespace <name>",
      `of the Lease and the capacity objects; default: the pod's own, else ${DEFAULT_NAMESPACE}`,
    )
      .env("NAMESPACE")
      .argParser(nameFlag),
  )
  .option("--csi-socket <path>", "serves the CSI controller API; empty for off", "/run/topolvm/csi-topolvm.sock")
  .option("--node-cleanup [boolean]", "when a Node is deleted, delete the claims of its volumes", booleanFlag, false)
  .option("--skip-node-finalize [boolean]", "no node clean-up, whatever --node-cleanup says", booleanFlag, false)
  .option("--leader-election [boolean]", "work only while holding the Lease", booleanFlag, true)
  .option("--leader-election-id <name>", "the Lease's name", nameFlag, LEASE)
  .option("--leader-election-namespace <name>", "the Lease's namespace; default: --namespace", nameFlag)
  .addOption(
    durationOption(
      "--leader-election-lease-duration",
      "how long others wait for a silent leader",
      DEFAULT_TIMING.durationMs,
    ),
  )
  .addOption(
    durationOption(
      "--leader-election-renew-deadline",
      "how long a leader goes on unrenewed",
      DEFAULT_TIMING.deadlineMs,
    ),
  )
  .addOption(durationOption("--leader-election-retry-period", "between attempts on the Lease", DEFAULT_TIMING.retryMs))
  .addOption(deletionProtectionOption())
  .addOption(addressOption("--health-probe-bind-address", "serves /healthz and /readyz; 0 for off", 8081))
  .addOption(addressOption("--metrics-bind-address", "serves /metrics; 0 for off", 8080))
  .addOption(secureMetricsOption());
const minimumOptions = Object.entries(MINIMUM_MIB).map(([kind, mib]) => {
  const option = new Option(`--minimum-allocation-${kind} <size>`, `the smallest ${kind} volume`);
  command.addOption(option.argParser(sizeFlag).default(mib * 2 ** 20, `${mib}Mi`));
  return [kind, option.attributeName()] as const;
});
// Accepted so that TopoLVM's Deployments start unchanged.
command.addOption(new Option("--enable-webhooks [boolean]").argParser(booleanFlag).hideHelp());
for (const flag of ["webhook-addr", "cert-dir", "profiling-bind-address"]) {
  command.addOption(new Option(`--${flag} <ignored>`).hideHelp());
}

tuneV8("controller");

const flags = parseGoFlags<Flags>(withLoggingFlags(command), process.argv.slice(2));
const minimums = new Map<string, number>(minimumOptions.map(([kind, name]) => [kind, command.getOptionValue(name)]));
const log = createLogger(logLevelOf(flags));

await runService(log, async (signal) => {
  const timing = flags.leaderElection ? timingOf(flags) : undefined;
  if (flags.enableWebhooks ?? Boolean(flags.webhookAddr || flags.certDir)) {
    log.warn(
      "the webhook flags are ignored: pods are scheduled by capacity tracking; see docs/migrate/leave-the-extender.md",
    );
  }
  if (flags.profilingBindAddress) log.warn("--profiling-bind-address is ignored: there is no Go profiler to serve");

  const { access, inCluster } = await findCluster(flags.kubeconfig);
  const namespace =
    flags.namespace || (inCluster && access.namespace) || flags.leaderElectionNamespace || DEFAULT_NAMESPACE;
  const names = localNames(process.env.USE_LEGACY ? LEGACY_LOCAL_DRIVER : LOCAL_DRIVER);
  const nodeCleanup = flags.nodeCleanup && !flags.skipNodeFinalize;
  log.info({ version, driver: names.driver, namespace, nodeCleanup, server: access.server }, "starting");
  if (flags.deletionProtection) void installProtection(access, localProtection(names.driver), log, signal);
  await runLocalController(
    {
      access,
      names,
      namespace,
      identity: `${hostname()}_${randomUUID()}`,
      lease: timing && {
        name: flags.leaderElectionId || LEASE,
        namespace: flags.leaderElectionNamespace || namespace,
        timing,
      },
      minimums,
      nodeCleanup,
      csiSocket: flags.csiSocket || undefined,
      health: flags.healthProbeBindAddress || undefined,
      metrics: flags.metricsBindAddress || undefined,
      secureMetrics: flags.secureMetricsServer,
    },
    log,
    signal,
  );
});
