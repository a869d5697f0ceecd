// The programs that run in the cluster and hold something for each volume.
import { existsSync, readFileSync, rmSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { parse } from "yaml";
import { summaryOf } from "../src/api/claim-summary.ts";
import { CLUSTERS } from "../src/cluster/kinds.ts";
import { keyFor, REQUEST_PREFIX } from "../src/decide/removal/intent.ts";
import { parseQuantity } from "../src/kube/model/quantity.ts";
import { kinds } from "../src/kube/resources.ts";
import { installProtect } from "../src/sandbox/protect.ts";
import type { Bench, Row } from "./suite.ts";
import { cpuSeconds, peakMiB } from "./usage.ts";
import { CLUSTER, LEAVING, RESTART, type VolumeBed } from "./volume-bed.ts";
import { claimName, NAMESPACE } from "./volume-objects.ts";
import { probe, row } from "./volume-probe.ts";

const REQUEST = "the chart's request";

/** `path` leads to a program's values in the chart. */
function requestMiB(...path: string[]): number {
  const values = path.reduce((at, key) => at[key], parse(readFileSync("charts/zea/values.yaml", "utf8")));
  return Number(parseQuantity(values.resources.requests.memory)) / 2 ** 20;
}

/** With its webhook and its Lease, as the chart runs it. `whenQuiet` runs before anything is changed. */
export async function* operatorRows(bench: Bench, bed: VolumeBed, whenQuiet: AsyncIterable<Row>): AsyncIterable<Row> {
  const { env, file, read } = probe(bed, "operator");
  const args = ["--leader-elect", `--linstor-url=${bed.front.url}`];
  const { pid, metricsUrl, stop } = await bed.startOperator({ env, args });
  const change = (patch: object): Promise<unknown> => bed.client.patch(CLUSTERS, CLUSTER, "merge", patch);
  const seldom = (what: string, condition: () => Promise<unknown>): Promise<unknown> =>
    bed.until(what, () => sleep(1_000).then(condition));

  /** A minute holds one regular reading of all volumes, and two scrapes of the metrics. */
  async function* minute(name: string, cpuShare?: number): AsyncIterable<Row> {
    const [before, start] = [cpuSeconds(pid), performance.now()];
    rmSync(file, { force: true });
    process.kill(pid, "SIGUSR2");
    for (const _ of [1, 2])
      await Promise.all([fetch(metricsUrl).then((answer) => answer.text()), sleep(bench.small ? 2_500 : 31_000)]);
    process.kill(pid, "SIGUSR2");
    await bed.until("the probe", () => existsSync(file) && readFileSync(file).length > 0);
    const cpu = ((cpuSeconds(pid) - before) * 60_000) / (performance.now() - start);
    const [peak, { blockedSeconds }] = [peakMiB(pid), read()];
    bench.progress(`${name}: ${cpu.toFixed(2)} s, ${peak.toFixed(0)} MiB, blocked for ${blockedSeconds.toFixed(2)} s`);
    yield row(`Operator, ${name}: peak memory so far`, "MiB", peak, 128);
    yield row("... longest block of the event loop", "s", blockedSeconds, 0.1);
    if (cpuShare) yield row("... CPU in a minute", "s", cpu, cpuShare * 60);
  }

  try {
    bench.progress("writing the claims' summaries");
    const last = { name: claimName(bed.volumeCount - 1), namespace: NAMESPACE };
    await seldom("the summaries", async () => {
      const claim = await bed.client.get(kinds.PersistentVolumeClaim, last);
      return claim && summaryOf(claim)?.lease;
    });
    await bed.until("the operator to come to rest", atRest(pid));
    yield* minute("quiet", 0.05);
    yield* whenQuiet;

    await bed.apply(RESTART);
    await seldom("the first wave", async () => (await bed.client.get(CLUSTERS, CLUSTER))?.status?.rollout?.nodes);
    yield* minute("in a rollout");
    await change({ spec: { rollout: { paused: true } } });

    const annotations = Object.fromEntries(LEAVING.map((node) => [keyFor(REQUEST_PREFIX, node), "evacuate"]));
    await change({ metadata: { annotations } });
    const isWaiting = (node: string): boolean => bed.satellites.get(node)?.status?.removal?.phase === "Preparing";
    await bed.until("the evacuations to wait", () => LEAVING.every(isWaiting));
    await bed.until("the operator to come to rest", atRest(pid));
    yield* minute("five evacuations waiting", 0.05);
    yield row("Operator: peak memory", "MiB", peakMiB(pid), requestMiB("replicated", "operator"), REQUEST);
  } finally {
    await stop();
  }
}

export async function* protectRows({ dist }: Bench, bed: VolumeBed): AsyncIterable<Row> {
  const { pid, stop } = await (await installProtect({ ...bed, dist })).start([`--linstor-url=${bed.front.url}`]);
  try {
    await bed.until("the protect controller to come to rest", atRest(pid));
    yield row("Protect controller: peak memory", "MiB", peakMiB(pid), requestMiB("protect", "controller"), REQUEST);
  } finally {
    await stop();
  }
}

/** True once the process has all but stood still for two seconds, or after half a minute. */
function atRest(pid: number): () => Promise<boolean> {
  let looks = 0;
  return async () => {
    const before = cpuSeconds(pid);
    await sleep(2_000);
    return cpuSeconds(pid) - before < 0.02 || ++looks === 15;
  };
}
