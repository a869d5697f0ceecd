import { Gauge, type Registry } from "prom-client";
import type { NodeLoss } from "../../decide/repair/node-loss.ts";
import { pause } from "../../runtime/slices.ts";
import type { Kind } from "../volumes.ts";
import { namespaceUsages, type PoolCapacity, type VolumeUsage } from "./usage.ts";

export type CapacityFigures = { pools: PoolCapacity[]; volumes: VolumeUsage[]; nodeLoss?: NodeLoss | undefined };

type Series = [labels: Record<string, string>, value: number | undefined];

/** NaN while there is too little history, and infinite for a pool that does not fill. */
function secondsLeft({ forecast }: PoolCapacity): number {
  if (forecast.state === "Filling") return Math.max(Math.round((Date.parse(forecast.fullAt) - Date.now()) / 1000), 1);
  return { Unknown: Number.NaN, Steady: Infinity, Full: 0 }[forecast.state];
}

/**
 * The gauges of one kind of volume. Their series are made at each scrape, from `figures`. The label `namespace` is left
 * to Prometheus, which gives it to every series of a pod.
 */
export class CapacityMetrics {
  /** Only the leader has them, and only while they are current. */
  figures: CapacityFigures | undefined;

  constructor(registry: Registry, kind: Kind) {
    const family = (labels: string[]) => (name: string, help: string, read: (figures: CapacityFigures) => Series[]) => {
      const labelNames = ["kind", ...labels];
      const gauge = new Gauge({ name: `zea_${name}`, help, labelNames, registers: [registry] });
      const describe = gauge.get.bind(gauge);
      // Through `set`, the gauge would keep a series for each claim between two scrapes.
      gauge.get = async () => {
        await pause();
        const series = new Map<string, { labels: Record<string, string>; value: number }>();
        for (const [own, value] of this.figures ? read(this.figures) : [])
          if (value !== undefined) series.set(Object.values(own).join(), { labels: { kind, ...own }, value });
        return { ...(await describe()), values: [...series.values()] };
      };
    };

    const ofPools = (name: string, help: string, read: (pool: PoolCapacity) => number | undefined): void =>
      family(["node", "pool"])(`pool_${name}`, help, ({ pools }) =>
        pools.map((one) => [{ node: one.node, pool: one.name }, read(one)]),
      );
    ofPools("size_bytes", "The pool's size.", (one) => one.sizeBytes);
    ofPools("used_bytes", "What is really used of it.", (one) => one.usedBytes);
    ofPools("promised_bytes", "The sizes of its volumes.", (one) => one.promisedBytes);
    ofPools("snapshot_bytes", "What only snapshots hold.", (one) => one.snapshotBytes);
    ofPools("full_in_seconds", "When it will be full; NaN with too little history.", secondsLeft);

    const FIGURES = [
      ["requested", "requestedBytes", "The size that was asked for."],
      ["used", "usedBytes", "What one copy takes in its pool."],
      ["footprint", "footprintBytes", "What all copies take."],
      ["snapshot", "snapshotBytes", "An estimate of what only snapshots hold."],
    ] as const;
    for (const [name, field, help] of FIGURES) {
      family(["claim_namespace"])(`namespace_${name}_bytes`, help, ({ volumes }) =>
        namespaceUsages(volumes).map((one) => [{ claim_namespace: one.namespace }, one[field]]),
      );
      if (name === "footprint") continue;
      family(["claim_namespace", "claim"])(`claim_${name}_bytes`, help, ({ volumes }) =>
        volumes
          .filter((one) => one.claim && (name !== "snapshot" || one.snapshots))
          .map((one) => [{ claim_namespace: one.namespace ?? "", claim: one.claim ?? "" }, one[field]]),
      );
    }

    if (kind === "local") return;
    const help = "Replicas that would find no place if the largest node were lost.";
    family(["reason"])("node_loss_unplaced_replicas", help, ({ nodeLoss }) => [
      [{ reason: "NoRoom" }, nodeLoss?.noRoom],
      [{ reason: "NoNode" }, nodeLoss?.noNode],
    ]);
  }
}
