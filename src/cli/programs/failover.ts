import { Command, InvalidArgumentError, Option } from "commander";
import { runFailover } from "../../failover/start.ts";
import { parseDuration } from "../../kube/model/duration.ts";
import { isDnsSubdomain, parseSelector } from "../../kube/model/labels.ts";
import { COMPONENT, DEFAULT_NAMESPACE, LABEL } from "../../render/names.ts";
import type { BindAddress } from "../../runtime/endpoints.ts";
import { messageOf } from "../../runtime/errors.ts";
import { createLogger } from "../../runtime/log.ts";
import { version } from "../../runtime/version.ts";
import { addressOption, booleanFlag, durationFlag, durationOption, parseGoFlags } from "../go-flags.ts";
import { refuseIdentityFlags } from "../identity-flags.ts";
import { namespaceName } from "../namespace.ts";
import { findCluster, runService } from "../service.ts";
import { tuneV8 } from "../v8-flags.ts";

type Flags = {
  nodeName?: string;
  failOverTimeout: number;
  reconcileInterval: number;
  operationsTimeout: number;
  gracePeriodSeconds: number;
  podSelector: string;
  satellitePodLabel: string;
  failOverUnsafePods: boolean;
  disableNodeTaints: boolean;
  dryRun: boolean;
  healthBindAddress: BindAddress | "";
  namespace?: string;
  kubeconfig?: string;
  context?: string;
  server?: string;
  v: number;
};

function durationOrZero(text: string): number {
  return parseDuration(text) === 0 ? 0 : durationFlag(text);
}

function wholeNumber(text: string): number {
  if (!/^\d{1,9}$/.test(text)) throw new InvalidArgumentError("Write a whole number, 0 or above.");
  return Number(text);
}

function selectorFlag(text: string): string {
  try {
    parseSelector(text);
    return text;
  } catch (error) {
    throw new InvalidArgumentError(`${messageOf(error)}. Write a label selector, such as app=db.`);
  }
}

function serverFlag(text: string): string {
  if (text.startsWith("https://") && URL.canParse(text)) return text;
  throw new InvalidArgumentError("Write an https:// address.");
}

const duration = (flag: string, help: string, ms: number): Option => durationOption(flag, help, ms, durationOrZero);

const command: Command = new Command("zea failover")
  .description("Follow DRBD on this node, and move workloads off nodes that it has lost.")
  .version(version)
  .addOption(new Option("--node-name <name>", "the Node that this runs on").env("NODE_NAME"))
  .addOption(duration("--fail-over-timeout", "how long a live node may be cut off before anything is done", 5_000))
  .addOption(durationOption("--reconcile-interval", "the longest pause while something is unresolved", 10_000))
  .addOption(duration("--operations-timeout", "the deadline of each action; 0 for twice the grace period", 30_000))
  .option("--grace-period-seconds <seconds>", "the grace period of evicted pods", wholeNumber, 10)
  .option("--pod-selector <selector>", "move only pods with these labels", selectorFlag, "")
  .option(
    "--satellite-pod-label <selector>",
    "finds the satellite pod that a DRBD peer is named after",
    selectorFlag,
    `${LABEL.component}=${COMPONENT.satellite}`,
  )
  .option("--fail-over-unsafe-pods [boolean]", "also move pods with storage that is not fenced", booleanFlag, false)
  .option("--disable-node-taints [boolean]", "neither add nor remove taints", booleanFlag, false)
  .option("--dry-run [boolean]", "log and count what would be done, and change nothing", booleanFlag, false)
  .addOption(addressOption("--health-bind-address", "serves /healthz, /readyz and /metrics; empty for off", 8000))
  .option("-n, --namespace <name>", "where the operator announces restarts; default: the pod's own", namespaceName)
  .option("--kubeconfig <file>", "default: KUBECONFIG, ~/.kube/config, the pod's account")
  .option("--context <name>", "the kubeconfig's context to use")
  .option("-s, --server <url>", "reach the API server here", serverFlag)
  .option("-v, --v <level>", "2 and above log at debug level", wholeNumber, 0);

// Accepted so that Piraeus's DaemonSets start unchanged. Nothing is polled or resynced, and a kubeconfig says the rest.
const ignored = [
  ...["drbd-status-interval", "resync-interval"].map((flag) => duration(`--${flag}`, "", 0)),
  ...["insecure-skip-tls-verify", "disable-compression"].map((flag) => new Option(`--${flag} [ignored]`)),
  ...["cache-dir", "certificate-authority", "request-timeout", "tls-server-name", "vmodule"].map(
    (flag) => new Option(`--${flag} <ignored>`),
  ),
];
for (const option of ignored) command.addOption(option.hideHelp());
refuseIdentityFlags(command);

tuneV8("agent");
// Piraeus's image is given its program as the first argument.
const args = process.argv.slice(process.argv[2] === "/agent" ? 3 : 2);
const flags = parseGoFlags<Flags>(command, args);
const { nodeName, gracePeriodSeconds } = flags;
if (!nodeName || !isDnsSubdomain(nodeName)) {
  command.error("error: give the name of this Node with --node-name or NODE_NAME");
}
const log = createLogger(flags.v >= 2 ? "debug" : "info");

await runService(log, async (signal) => {
  const unused = ignored.filter((option) => command.getOptionValueSource(option.attributeName()) === "cli");
  if (unused.length > 0) log.warn({ flags: unused.map(({ long }) => long) }, "these flags have no effect");
  const found = await findCluster(flags.kubeconfig, flags.context);
  const access = { ...found.access, server: flags.server ?? found.access.server };
  log.info({ version, node: nodeName, server: new URL(access.server).origin, dryRun: flags.dryRun }, "starting");
  await runFailover(
    {
      access,
      nodeName,
      namespace: flags.namespace ?? access.namespace ?? DEFAULT_NAMESPACE,
      drbdsetup: "drbdsetup",
      policy: {
        failOverMs: flags.failOverTimeout,
        reconcileMs: flags.reconcileInterval,
        unsafePods: flags.failOverUnsafePods,
        taints: !flags.disableNodeTaints,
        podSelector: parseSelector(flags.podSelector),
      },
      satelliteSelector: flags.satellitePodLabel,
      graceSeconds: gracePeriodSeconds,
      timeoutMs: flags.operationsTimeout || gracePeriodSeconds * 2000 || 60_000,
      dryRun: flags.dryRun,
      health: flags.healthBindAddress || undefined,
    },
    log,
    signal,
  );
});
