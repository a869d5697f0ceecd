import { Counter, collectDefaultMetrics, Gauge, Histogram, Registry } from "prom-client";
import { CapacityMetrics } from "../../cluster/capacity/metrics.ts";
import { saysErasing } from "../../reasons/logical-volume.ts";
import { messageOf } from "../../runtime/errors.ts";

export class Metrics {
  readonly registry = new Registry();
  readonly capacity = new CapacityMetrics(this.registry, "local");
  readonly leader = this.#gauge("leader", "1 while this replica does the work.");
  readonly nodeCleanup = this.#gauge("node_cleanup", "1 if deleting a Node deletes the claims of its volumes.");
  readonly requests = new Counter({
    name: "zea_kubernetes_requests_total",
    help: "Requests to the API server; code 0 had no answer.",
    labelNames: ["method", "code"],
    registers: [this.registry],
  });
  readonly #seconds = new Histogram({
    name: "zea_local_controller_operation_duration_seconds",
    help: "How long attempts to provision, expand or delete a volume take.",
    labelNames: ["operation", "result"],
    buckets: [0.05, 0.1, 0.25, 1, 5, 30],
    registers: [this.registry],
  });

  constructor() {
    collectDefaultMetrics({ register: this.registry, eventLoopMonitoringPrecision: 1_000 });
  }

  async timed<T>(operation: "provision" | "expand" | "delete", work: () => Promise<T>): Promise<T> {
    const stop = this.#seconds.startTimer({ operation });
    try {
      const value = await work();
      stop({ result: "success" });
      return value;
    } catch (error) {
      if (!saysErasing(messageOf(error))) stop({ result: "error" });
      throw error;
    }
  }

  #gauge(name: string, help: string): Gauge {
    return new Gauge({ name: `zea_local_controller_${name}`, help, registers: [this.registry] });
  }
}
