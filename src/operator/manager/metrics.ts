import { Counter, collectDefaultMetrics, Gauge, Histogram, Registry } from "prom-client";
import { CapacityMetrics } from "../../cluster/capacity/metrics.ts";
import { version } from "../../runtime/version.ts";

export class Metrics {
  readonly registry = new Registry();
  /** The queues of the present term, by reconciler. */
  readonly queues = new Map<string, { depth: number }>();

  readonly capacity = new CapacityMetrics(this.registry, "replicated");
  readonly leader = this.#gauge("zea_operator_leader", "1 while this replica does the work.");
  readonly waiting = this.#gauge("zea_operator_waiting", "1 while this replica waits for Piraeus Operator to stop.");
  readonly linstorUp = this.#gauge("zea_linstor_up", "1 while the leader gets answers from the LINSTOR controller.");
  readonly ready = this.#gauge("zea_cluster_ready", "1 while the LinstorCluster is Ready, as the leader sees it.");
  readonly rolloutPhase = this.#gauge("zea_rollout_phase", "1 for the phase that the rollout is in.", ["phase"]);
  readonly lackingRedundancy = this.#gauge(
    "zea_volumes_lacking_redundancy",
    "Volumes that lack a replica or a tie-breaker, by where their repair stands.",
    ["reason"],
  );
  readonly certificateExpiry = this.#gauge(
    "zea_certificate_expiry_timestamp_seconds",
    "When the certificate in a TLS Secret of the namespace expires.",
    ["secret"],
  );
  readonly volumeFault = this.#gauge(
    "zea_volume_inconsistent",
    "1 for a PersistentVolume that has a split brain, or whose replicas were found to differ.",
    ["name", "claim", "reason"],
  );
  readonly reconciles = this.#counter("zea_reconciles_total", "Finished reconciles.", ["reconciler", "result"]);
  readonly kubeRequests = this.#counter(
    "zea_kubernetes_requests_total",
    "Requests to the API server; code 0 had no answer.",
    ["method", "code"],
  );
  readonly linstorRequests = this.#counter("zea_linstor_requests_total", "Requests to LINSTOR; code 0 had no answer.", [
    "method",
    "route",
    "code",
  ]);
  readonly reconcileSeconds = new Histogram({
    name: "zea_reconcile_duration_seconds",
    help: "How long reconciles take.",
    labelNames: ["reconciler"],
    buckets: [0.001, 0.01, 0.1, 1, 10, 60],
    registers: [this.registry],
  });

  constructor() {
    // Sampling the event loop at the default of 10 ms would be most of a quiet operator's CPU time.
    collectDefaultMetrics({ register: this.registry, eventLoopMonitoringPrecision: 1_000 });
    this.#gauge("zea_build_info", "Zea's version, as a label.", ["version"]).set({ version }, 1);
    const depth: Gauge = new Gauge({
      name: "zea_queue_depth",
      help: "Keys that wait for a reconciler.",
      labelNames: ["reconciler"],
      registers: [this.registry],
      collect: () => {
        depth.reset();
        for (const [reconciler, queue] of this.queues) depth.set({ reconciler }, queue.depth);
      },
    });
  }

  showRollout(present = "Complete"): void {
    for (const phase of ["Complete", "Rolling", "Upgrading", "Waiting", "Paused", "Failed"]) {
      this.rolloutPhase.set({ phase }, Number(phase === present));
    }
  }

  #gauge(name: string, help: string, labelNames: string[] = []): Gauge {
    return new Gauge({ name, help, labelNames, registers: [this.registry] });
  }

  #counter(name: string, help: string, labelNames: string[]): Counter {
    return new Counter({ name, help, labelNames, registers: [this.registry] });
  }
}
