import type { Policy } from "../decide/failover/facts.ts";
import { nodeFacts, refTo } from "../decide/failover/objects.ts";
import { claimsOf } from "../decide/pods.ts";
import { drbdsetupAt } from "../drbd/drbdsetup.ts";
import { DrbdMonitor } from "../drbd/monitor.ts";
import type { KubeAccess } from "../kube/access.ts";
import { KubeClient } from "../kube/client.ts";
import { EventRecorder } from "../kube/events.ts";
import { Informer } from "../kube/informer.ts";
import type { Pod } from "../kube/model/types.generated.ts";
import { kinds, type Stored } from "../kube/resources.ts";
import { systemClock } from "../runtime/clock.ts";
import { type Answer, type BindAddress, probe, scrape, serve } from "../runtime/endpoints.ts";
import type { Logger } from "../runtime/log.ts";
import { Agent } from "./agent.ts";
import { KubeCluster } from "./cluster.ts";
import type { Observer } from "./executor.ts";
import { resyncFailedWrites } from "./failed-writes.ts";
import { createMetrics } from "./metrics.ts";

export type FailoverOptions = {
  access: KubeAccess;
  nodeName: string;
  /** The operator's namespace. */
  namespace: string;
  /** The program's name or path. */
  drbdsetup: string;
  policy: Policy;
  satelliteSelector: string;
  graceSeconds: number;
  timeoutMs: number;
  dryRun: boolean;
  health: BindAddress | undefined;
};

const REPORTER = "linstor.linbit.com/HighAvailabilityController";
/** Just over 30 s, so that at most two probes run in any minute. */
const PROBE_MS = 31_000;
const DRBDSETUP_TIMEOUT_MS = 10_000;
const PING_MS = 15_000;

/** Runs the agent until `signal` aborts. */
export async function runFailover(options: FailoverOptions, log: Logger, signal: AbortSignal): Promise<void> {
  const { nodeName, timeoutMs, dryRun, policy } = options;
  const clock = systemClock;
  const client = new KubeClient(options.access, {
    pingMs: PING_MS,
    onResponse: (method, status) => method === "GET" && cluster.noteRead(status),
  });
  const cluster: KubeCluster = new KubeCluster({ ...options, client, clock, log, signal });
  const drbd: DrbdMonitor = new DrbdMonitor({
    drbdsetup: drbdsetupAt(options.drbdsetup, clock, (command) => metrics.commands.inc({ command })),
    clock,
    log,
    onChange() {
      if (!dryRun) resync();
      agent.drbdChanged();
    },
    probeMs: PROBE_MS,
    timeoutMs: Math.min(timeoutMs, DRBDSETUP_TIMEOUT_MS),
  });
  const resync = resyncFailedWrites({ drbd, clock, log, signal });

  // These two watches only trigger a pass. The API server limits both to this node.
  const node = new Informer(client, kinds.Node, { log, fieldSelector: `metadata.name=${nodeName}` });
  const pending = new Informer(client, kinds.Pod, {
    log,
    fieldSelector: `spec.nodeName=${nodeName},status.phase=Pending`,
    trim: (pod) => ({ ...refTo(pod), spec: claimsOf(pod).length > 0 ? { containers: [] } : undefined }) as Stored<Pod>,
  });
  node.onChange((current) => agent.ownNodeChanged(current && nodeFacts(current)));
  pending.onChange(() => agent.podsWaiting(pending.list().some(({ spec }) => spec)));

  const resources = () => [...(drbd.state()?.resources.values() ?? [])];
  const metrics = createMetrics({
    drbdTrusted: () => drbd.state() !== undefined,
    apiReachable: () => node.problem === undefined,
    resources: () => resources().length,
    withoutQuorum: () => resources().filter(({ noQuorumSince }) => noQuorumSince !== undefined).length,
  });
  const recorder = new EventRecorder({ client, controller: REPORTER, instance: nodeName, log, dryRun });
  const observer: Observer = {
    notice({ about, ...happening }) {
      const { reason, action, message } = happening;
      if (!recorder.record(about, happening, signal) || !reason.startsWith("FailOver")) return;
      metrics.holds.inc({ reason, cause: action });
      log.info({ namespace: about.metadata.namespace, name: about.metadata.name, reason }, message);
    },
    step: (step, result) => metrics.steps.inc({ step: step.do, result }),
    failedOver: (how, ms) => metrics.duration.observe({ how }, ms / 1000),
  };
  const agent: Agent = new Agent({ ...options, cluster, drbd, observer, clock, log });

  /** `fatal` marks what fails the liveness probe. A restart brings back neither a module nor the API server. */
  const problems = (): { text: string; fatal: boolean }[] => [
    ...(drbd.problem ? [{ text: `DRBD: ${drbd.problem.message}`, fatal: !drbd.problem.expected }] : []),
    ...(node.problem ? [{ text: `Kubernetes: ${node.problem}`, fatal: false }] : []),
    ...(node.problem || node.get(nodeName) ? [] : [{ text: `there is no Node ${nodeName}`, fatal: true }]),
    ...(agent.busyMs() > 4 * timeoutMs + policy.reconcileMs ? [{ text: "a pass does not end", fatal: true }] : []),
  ];
  const healthz = (): Answer => {
    const found = problems();
    const body = found.map(({ text }) => text).join("\n") || "ok";
    return { status: found.some(({ fatal }) => fatal) ? 500 : 200, body };
  };
  const readyz = probe(() => problems().map(({ text }) => text));
  if (options.health) {
    const routes = { "/healthz": healthz, "/readyz": readyz, "/metrics": scrape(metrics.registry) };
    log.info({ port: await serve(options.health, routes, signal) }, "serving health and metrics");
  }
  await Promise.all([agent.run(signal), drbd.run(signal), node.run(signal), pending.run(signal)]);
  client.close();
}
