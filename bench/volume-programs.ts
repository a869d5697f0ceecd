// The programs that run in the cluster and hold something for each volume.
import { existsSync, mkdirSync, readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { parse } from "yaml";
import { RUN_REQUEST } from "../src/api/schedule.ts";
import { CLUSTERS, SCHEDULES, SNAPSHOTS } from "../src/cluster/kinds.ts";
import { keyFor, REQUEST_PREFIX } from "../src/decide/removal/intent.ts";
import { timestamp } from "../src/kube/model/object.ts";
import { parseQuantity } from "../src/kube/model/quantity.ts";
import { installDriver } from "../src/sandbox/machine/driver.ts";
import { installProtect } from "../src/sandbox/protect.ts";
import type { Bench, Row } from "./suite.ts";
import { cpuSeconds, peakMiB } from "./usage.ts";
import { CLUSTER, LEAVING, RESTART, type VolumeBed } from "./volume-bed.ts";
import { claimName, localObjectsOf, NAMESPACE, store } from "./volume-objects.ts";
import { probe, row } from "./volume-probe.ts";

/** `path` leads to a container's resources in the chart's values. */
function requestMiB(path: string): number {
  const values = parse(readFileSync("charts/zea/values.yaml", "utf8"));
  return Number(parseQuantity(path.split(".").reduce((at, key) => at[key], values).requests.memory)) / 2 ** 20;
}

const memoryRow = (name: string, pid: number, path: string): Row =>
  row(`${name}: peak memory`, "MiB", peakMiB(pid), requestMiB(path), "the chart's request");

async function hasCounted(metricsUrl: string, { volumeCount }: VolumeBed): Promise<boolean> {
  return (await (await fetch(metricsUrl)).text()).includes(`claim="${claimName(volumeCount - 1)}"`);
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
    await seldom("the first reading", () => hasCounted(metricsUrl, bed));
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
    yield memoryRow("Operator", pid, "replicated.operator.resources");
  } finally {
    await stop();
  }
}

/** It takes a snapshot, for which it reads all replicas. */
export async function* protectRows({ dist }: Bench, bed: VolumeBed): AsyncIterable<Row> {
  const { pid, stop } = await (await installProtect({ ...bed, dist })).start([`--linstor-url=${bed.front.url}`]);
  try {
    await bed.apply({
      ...{ apiVersion: SCHEDULES.apiVersion, kind: SCHEDULES.kind },
      metadata: { name: "nightly", namespace: NAMESPACE, annotations: { [RUN_REQUEST]: timestamp(Date.now()) } },
      spec: {
        schedule: "0 2 * * *",
        keep: { daily: 7 },
        selector: { matchLabels: { "app.kubernetes.io/instance": "app-0" } },
      },
    });
    await bed.until("a snapshot", async () => (await sleep(1_000).then(() => bed.client.list(SNAPSHOTS))).length > 0);
    await bed.until("the protect controller to come to rest", atRest(pid));
    yield memoryRow("Protect controller", pid, "protect.controller.resources");
  } finally {
    await stop();
  }
}

/** Turns every volume into a local one, so it comes last. The controller is measured while it writes their summaries. */
export async function* localRows({ dist }: Bench, bed: VolumeBed): AsyncIterable<Row> {
  const driver = await installDriver({ ...bed, dist });
  try {
    await store(bed.etcdUrl, bed.front.state.volumes.flatMap(localObjectsOf));
    const directory = join(bed.plane.folder, "files");
    mkdirSync(directory);
    const files = { name: "files", type: "file", default: true, "spare-gb": 0, file: { directory, "size-gb": 1 } };
    const node = await driver.startNode("node-1", { "device-classes": [files] }, { wait: false });
    const controller = await driver.startController({ wait: false });
    await bed.until("the local volumes to be counted", () =>
      sleep(3_000)
        .then(() => hasCounted(controller.metricsUrl, bed))
        .catch(() => false),
    );
    await bed.until("the local controller to come to rest", atRest(controller.pid));
    yield memoryRow("Local controller", controller.pid, "local.resources.topolvm_controller");
    yield memoryRow("Local node process", node.pid, "local.resources.topolvm_node");
  } finally {
    await driver.stop();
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
