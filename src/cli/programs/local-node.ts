import { dirname, resolve } from "node:path";
import { Command, Option } from "commander";
import { LEGACY_LOCAL_DRIVER, LOCAL_DRIVER, localNames } from "../../api/local-names.ts";
import { isDnsSubdomain } from "../../kube/model/labels.ts";
import { DEFAULT_CONFIG_PATH, DEFAULT_LVMD_SOCKET, type LvmMode } from "../../local/devices/open.ts";
import { runLocalNode, usualCsiSocket } from "../../local/node/start.ts";
import type { BindAddress } from "../../runtime/endpoints.ts";
import { createLogger } from "../../runtime/log.ts";
import { version } from "../../runtime/version.ts";
import { addressOption, booleanFlag, parseGoFlags, secureMetricsOption } from "../go-flags.ts";
import { type LoggingFlags, logLevelOf, withLoggingFlags } from "../go-logging.ts";
import { findCluster, runService } from "../service.ts";
import { tuneV8 } from "../v8-flags.ts";

type Flags = LoggingFlags & {
  nodename?: string;
  kubeconfig?: string;
  kubeletDir: string;
  csiSocket?: string;
  kubeletRegistration: boolean;
  kubeletRegistrationPath?: string;
  embedLvmd: boolean;
  lvmdSocket: string;
  config: string;
  lvmMode: LvmMode;
  lvmPath?: string;
  healthProbeBindAddress: BindAddress | "";
  metricsBindAddress: BindAddress | "";
  moveBindAddress: BindAddress | "";
  secureMetricsServer: boolean;
  profilingBindAddress?: string;
};

const command: Command = new Command("zea local-node")
  .description("Make, mount, grow and remove the local volumes of this node.")
  .version(version)
  .addOption(new Option("--nodename <name>", "the Node that this runs on").env("NODE_NAME"))
  .option("--kubeconfig <file>", "default: KUBECONFIG, ~/.kube/config, the pod's account")
  .option("--kubelet-dir <directory>", "the kubelet's root directory", "/var/lib/kubelet")
  .option("--csi-socket <path>", "default: KUBELET_DIR/plugins/DRIVER/node/csi-topolvm.sock")
  .option("--kubelet-registration [boolean]", "false leaves registering to a sidecar", booleanFlag, true)
  .option("--kubelet-registration-path <path>", "the CSI socket's path on the host, if it differs")
  .option("--embed-lvmd [boolean]", "manage the disks from this process, not through an lvmd", booleanFlag, false)
  .option("--lvmd-socket <path>", "the lvmd to use without --embed-lvmd", DEFAULT_LVMD_SOCKET)
  .option("--config <file>", "the device classes, with --embed-lvmd", DEFAULT_CONFIG_PATH)
  .addOption(
    new Option("--lvm-mode <mode>", "run the host's LVM through nsenter, or the image's own")
      .choices(["host", "image"])
      .default("host"),
  )
  .option("--lvm-path <path>", "the lvm program, if it is not /sbin/lvm")
  .addOption(addressOption("--health-probe-bind-address", "serves /healthz and /readyz; 0 for off", 9808))
  .addOption(addressOption("--metrics-bind-address", "serves /metrics; 0 for off", 8080))
  .addOption(addressOption("--move-bind-address", "takes a volume that moves here; 0 for off", 9820))
  .addOption(secureMetricsOption())
  // Accepted so that TopoLVM's DaemonSets start unchanged.
  .addOption(new Option("--profiling-bind-address <ignored>").hideHelp());

tuneV8("agent");
const flags = parseGoFlags<Flags>(withLoggingFlags(command), process.argv.slice(2));
const { nodename: nodeName, lvmMode, lvmPath } = flags;
if (!nodeName || !isDnsSubdomain(nodeName)) {
  command.error("error: give the name of this Node with --nodename or NODE_NAME");
}
const log = createLogger(logLevelOf(flags));

await runService(log, async (signal) => {
  if (flags.profilingBindAddress) log.warn("--profiling-bind-address is ignored: there is no Go profiler to serve");
  const { access } = await findCluster(flags.kubeconfig);
  const names = localNames(process.env.USE_LEGACY ? LEGACY_LOCAL_DRIVER : LOCAL_DRIVER);
  const kubeletDirectory = resolve(flags.kubeletDir);
  const csiSocket = resolve(flags.csiSocket || usualCsiSocket(kubeletDirectory, names.driver));
  const bind = flags.moveBindAddress || undefined;
  const host = process.env.POD_IP || bind?.host;
  log.info({ version, driver: names.driver, node: nodeName, server: access.server }, "starting");
  await runLocalNode(
    {
      access,
      names,
      nodeName,
      podUid: process.env.ZEA_POD_UID || undefined,
      storage: flags.embedLvmd
        ? {
            kind: "embedded",
            configPath: flags.config,
            lvmMode,
            lvmPath: lvmPath || undefined,
            stateDirectory: dirname(csiSocket),
            environment: process.env,
          }
        : { kind: "lvmd", socket: flags.lvmdSocket, stateDirectory: dirname(csiSocket), environment: process.env },
      csiSocket,
      kubeletDirectory,
      registerAs: flags.kubeletRegistration ? flags.kubeletRegistrationPath || csiSocket : undefined,
      health: flags.healthProbeBindAddress || undefined,
      metrics: flags.metricsBindAddress || undefined,
      secureMetrics: flags.secureMetricsServer,
      moves: bind && host ? { bind, host } : undefined,
    },
    log,
    signal,
  );
});
