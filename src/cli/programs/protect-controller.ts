import { randomUUID } from "node:crypto";
import { hostname } from "node:os";
import { Command, Option } from "commander";
import { runProtectController } from "../../protect/start.ts";
import { DEFAULT_NAMESPACE } from "../../render/names.ts";
import type { BindAddress } from "../../runtime/endpoints.ts";
import { createLogger } from "../../runtime/log.ts";
import { version } from "../../runtime/version.ts";
import { addressOption, booleanFlag, parseGoFlags } from "../go-flags.ts";
import { type LoggingFlags, logLevelOf, withLoggingFlags } from "../go-logging.ts";
import { namespaceName } from "../namespace.ts";
import { findCluster, runService } from "../service.ts";
import { tuneV8 } from "../v8-flags.ts";

type Flags = LoggingFlags & {
  kubeconfig?: string;
  namespace?: string;
  linstorUrl?: string;
  image?: string;
  pullSecrets?: string;
  leaderElect: boolean;
  createSnapshotClasses: boolean;
  healthProbeBindAddress: BindAddress | "";
};

const command = new Command("zea protect-controller")
  .description("Carry out schedules, backups and restores, for replicated and local volumes.")
  .version(version)
  .option("--kubeconfig <file>", "default: KUBECONFIG, the pod's account, ~/.kube/config")
  .addOption(
    new Option("--namespace <name>", `where Zea runs; default: the pod's own, else ${DEFAULT_NAMESPACE}`)
      .env("NAMESPACE")
      .argParser(namespaceName),
  )
  .addOption(new Option("--image <reference>", "Zea's own image, for the pods that copy data").env("ZEA_IMAGE"))
  .addOption(new Option("--pull-secrets <names>", "image pull Secrets for those, with commas").env("PULL_SECRETS"))
  .option("--linstor-url <urls>", "reach the LINSTOR controller here, whatever the cluster says")
  .option("--leader-elect [boolean]", "work only while holding the Lease", booleanFlag, true)
  .option(
    "--create-snapshot-classes [boolean]",
    "make a VolumeSnapshotClass for a driver of Zea's that has no fitting one",
    booleanFlag,
    true,
  )
  .addOption(addressOption("--health-probe-bind-address", "serves /healthz, /readyz and /metrics; 0 for off", 8081));

tuneV8("agent");
const flags = parseGoFlags<Flags>(withLoggingFlags(command), process.argv.slice(2));
const log = createLogger(logLevelOf(flags));

await runService(log, async (signal) => {
  const { access, inCluster } = await findCluster(flags.kubeconfig);
  const namespace = flags.namespace || (inCluster && access.namespace) || DEFAULT_NAMESPACE;
  log.info({ version, namespace, server: access.server }, "starting");
  await runProtectController(
    {
      access,
      inCluster,
      namespace,
      identity: `${hostname()}_${randomUUID()}`,
      linstorUrl: flags.linstorUrl,
      image: flags.image || undefined,
      pullSecrets: flags.pullSecrets?.split(",").filter(Boolean) ?? [],
      leaderElect: flags.leaderElect,
      createSnapshotClasses: flags.createSnapshotClasses,
      health: flags.healthProbeBindAddress || undefined,
    },
    log,
    signal,
  );
});
