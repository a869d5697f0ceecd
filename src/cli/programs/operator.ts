import { randomUUID } from "node:crypto";
import { hostname } from "node:os";
import { Command, InvalidArgumentError, Option } from "commander";
import { kubeconfigAccess } from "../../kube/kubeconfig.ts";
import { DEFAULT_TIMING } from "../../kube/leader.ts";
import { parseControllerUrls } from "../../linstor/model/urls.ts";
import { runOperator } from "../../operator/start.ts";
import { replicatedProtection } from "../../render/deletion-protection.ts";
import { DEFAULT_NAMESPACE, IMAGE_CONFIG_MAP } from "../../render/names.ts";
import type { BindAddress } from "../../runtime/endpoints.ts";
import { messageOf } from "../../runtime/errors.ts";
import { createLogger } from "../../runtime/log.ts";
import { version } from "../../runtime/version.ts";
import { deletionProtectionOption, installProtection } from "../deletion-protection.ts";
import { addressOption, booleanFlag, durationOption, numberFlag, parseGoFlags } from "../go-flags.ts";
import { type LoggingFlags, logLevelOf, withLoggingFlags } from "../go-logging.ts";
import { findCluster, runService } from "../service.ts";
import { tuneV8 } from "../v8-flags.ts";

type Flags = LoggingFlags & {
  kubeconfig?: string;
  clusterApiKubeconfig?: string;
  namespace?: string;
  pullSecret?: string;
  image?: string;
  imageConfigMapName: string;
  requeueInterval: number;
  linstorUrl?: string;
  linstorApiQps: number;
  linstorApiTimeout: number;
  linstorNodeCacheDuration: number;
  leaderElect: boolean;
  leaderElectLeaseDuration: number;
  deletionProtection: boolean;
  healthProbeBindAddress: BindAddress | "";
  metricsBindAddress: BindAddress | "";
  webhook: boolean;
  webhookBindAddress: BindAddress | "";
  webhookUrl?: string;
  webhookService: string;
  failoverPolicy: boolean;
};

/** LINSTOR's events say nothing of a lost satellite, so this is how late the operator may learn of one. */
const NODE_POLL_MS = 10_000;

function imageFlag(text: string): string {
  if (/^[\w.:/@[\]-]*$/.test(text)) return text;
  throw new InvalidArgumentError("Write an image reference, such as registry.example.com/zea:v1.");
}

function urlsFlag(text: string): string {
  try {
    parseControllerUrls(text, false);
    return text;
  } catch (error) {
    throw new InvalidArgumentError(messageOf(error));
  }
}

const command = new Command("zea operator")
  .description("Run LINSTOR and its CSI driver as the piraeus.io resources describe them.")
  .version(version)
  .option("--kubeconfig <file>", "default: KUBECONFIG, ~/.kube/config, the pod's account")
  .addOption(
    new Option("--namespace <name>", `where the components run; default: the pod's own, else ${DEFAULT_NAMESPACE}`).env(
      "NAMESPACE",
    ),
  )
  .addOption(
    new Option("--image <reference>", "Zea's own image; without it, the fail-over agent is Piraeus's")
      .env("ZEA_IMAGE")
      .argParser(imageFlag),
  )
  .addOption(
    new Option("--cluster-api-kubeconfig <file>", "where Cluster API's Machines are; default: this cluster").env(
      "CLUSTER_API_KUBECONFIG",
    ),
  )
  .addOption(new Option("--pull-secret <name>", "image pull Secret for every component").env("PULL_SECRET"))
  .addOption(
    new Option("--image-config-map-name <name>", "ConfigMap that overrides the default images")
      .env("IMAGE_CONFIG_MAP_NAME")
      .default(IMAGE_CONFIG_MAP),
  )
  .addOption(durationOption("--requeue-interval", "how often all of LINSTOR is read again", 60_000))
  .option("--linstor-url <urls>", "reach the LINSTOR controller here, whatever the cluster says", urlsFlag)
  .option("--linstor-api-qps <number>", "requests a second to LINSTOR; 0 for no limit", numberFlag, 100)
  .addOption(durationOption("--linstor-api-timeout", "how long LINSTOR may take to answer", 30_000))
  .addOption(
    durationOption("--linstor-node-cache-duration", "how often LINSTOR's nodes are read; 10s at most", NODE_POLL_MS),
  )
  .option(
    "--leader-elect [boolean]",
    "work only while holding the Lease; needed with several replicas",
    booleanFlag,
    false,
  )
  .addOption(
    durationOption(
      "--leader-elect-lease-duration",
      "how long others wait for a silent leader",
      DEFAULT_TIMING.durationMs,
    ),
  )
  .addOption(deletionProtectionOption())
  .addOption(addressOption("--health-probe-bind-address", "serves /healthz, /readyz and /metrics; 0 for off", 8081))
  .addOption(addressOption("--metrics-bind-address", "a second listener for /metrics"))
  .option("--no-webhook", "serve no admission webhook")
  .addOption(addressOption("--webhook-bind-address", "serves the admission webhook", 9443))
  .option("--webhook-service <name>", "the Service in front of the webhook", "zea-operator")
  .option("--webhook-url <url>", "where the API server reaches the webhook, in place of the Service")
  .option("--no-failover-policy", "do not limit which fields the fail-over agent may write");

tuneV8("controller");

const flags = parseGoFlags<Flags>(withLoggingFlags(command), process.argv.slice(2));
const log = createLogger(logLevelOf(flags));

async function run(signal: AbortSignal): Promise<void> {
  const { access, inCluster } = await findCluster(flags.kubeconfig);
  const durationMs = flags.leaderElectLeaseDuration;
  const scaled = (ms: number): number => (ms * durationMs) / DEFAULT_TIMING.durationMs;
  const lease = {
    durationMs,
    deadlineMs: scaled(DEFAULT_TIMING.deadlineMs),
    renewMs: scaled(DEFAULT_TIMING.renewMs),
    retryMs: scaled(DEFAULT_TIMING.retryMs),
  };
  const bindAddress = flags.webhook ? flags.webhookBindAddress : "";
  const namespace = flags.namespace || (inCluster && access.namespace) || DEFAULT_NAMESPACE;
  log.info({ version, namespace, server: access.server }, "starting");
  if (flags.deletionProtection) void installProtection(access, replicatedProtection(namespace), log, signal);
  await runOperator(
    {
      access,
      inCluster,
      namespace,
      identity: `${hostname()}_${randomUUID()}`,
      lease: flags.leaderElect ? lease : undefined,
      pullSecret: flags.pullSecret || undefined,
      image: flags.image || undefined,
      imageConfigMap: flags.imageConfigMapName || IMAGE_CONFIG_MAP,
      relatedImages: process.env,
      resyncMs: flags.requeueInterval,
      linstor: {
        url: flags.linstorUrl,
        qps: flags.linstorApiQps,
        timeoutMs: flags.linstorApiTimeout,
        nodePollMs: Math.min(flags.linstorNodeCacheDuration, NODE_POLL_MS),
      },
      clusterApi: flags.clusterApiKubeconfig
        ? await kubeconfigAccess(flags.clusterApiKubeconfig, undefined, {}, process.env)
        : undefined,
      health: flags.healthProbeBindAddress || undefined,
      metrics: flags.metricsBindAddress || undefined,
      webhook: bindAddress
        ? {
            bindAddress,
            url: flags.webhookUrl,
            serviceName: flags.webhookService,
            failoverPolicy: flags.failoverPolicy,
          }
        : undefined,
    },
    log,
    signal,
  );
}

/** The last replica outlasts the drain of its own node by up to 25 s. A pod gets 30 s to stop by default. */
const STOP_TIMEOUT_MS = 29_000;

await runService(log, run, STOP_TIMEOUT_MS);
