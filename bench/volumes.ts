import { existsSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { CLUSTERS } from "../src/cluster/kinds.ts";
import { keyFor, REQUEST_PREFIX } from "../src/decide/removal/intent.ts";
import { run } from "../src/runtime/subprocess.ts";
import { type Bed, configuration } from "./operator-bed.ts";
import type { Bench, Row, Suite } from "./suite.ts";
import { cpuSeconds, peakMiB } from "./usage.ts";
import { CLUSTER, LEAVING, startVolumeBed } from "./volume-bed.ts";
import { claimName, NAMESPACE } from "./volume-objects.ts";

const RESTART = configuration("restart", { podTemplate: { spec: { terminationGracePeriodSeconds: 31 } } });

type Probed = { cpuSeconds: number; peakMiB: number; blockedSeconds: number };
type Setting = { bench: Bench; bed: Bed; linstorUrl: string };

export const volumesSuite: Suite = {
  name: "volumes",
  peer: "",
  method:
    "10,000 volumes of three replicas and 5,000 pods on 100 nodes; real API server; a stand-in for LINSTOR with recorded answers; times are CPU time",
  async *run(bench) {
    const bed = await startVolumeBed(bench);
    try {
      const setting = { bench, bed, linstorUrl: bed.front.url };
      yield* commands(setting, bed.volumeCount);
      yield* operator(setting);
    } finally {
      await bed.stop();
    }
  },
};

function row(name: string, unit: Row["unit"], value: number, atMost: number): Row {
  return { name, unit, value, target: { atMost } };
}

/** The environment that loads the probe, and its findings. */
function probe({ plane }: Bed, name: string): { env: Record<string, string>; file: string; read(): Probed } {
  const file = join(plane.folder, `${name}.probe`);
  const profiles = process.env.ZEA_BENCH_PROFILES;
  const env = {
    NODE_OPTIONS: `--import=${new URL("probe.mjs", import.meta.url)}`,
    ZEA_BENCH_PROBE: file,
    ...(profiles && { ZEA_BENCH_PROFILE: resolve(profiles, name) }),
  };
  return { env, file, read: () => JSON.parse(readFileSync(file, "utf8")) };
}

async function* commands({ bench, bed, linstorUrl }: Setting, volumeCount: number): AsyncIterable<Row> {
  const { folder, kubeconfig } = bed.plane;
  const [change, archive] = [join(folder, "change.json"), join(folder, "support.tar.gz")];
  writeFileSync(change, JSON.stringify(RESTART));
  // The arguments, a sign that the work was done, and the targets in seconds and MiB.
  const cases: [string, string[], RegExp, number, number][] = [
    ["status", [], new RegExp(`${volumeCount}/${volumeCount} volumes healthy`), 1.2, 160],
    ["volumes", [], new RegExp(`${claimName(volumeCount - 1)} .* Healthy`), 1.3, 160],
    ["why pvc", [claimName(7), `--namespace=${NAMESPACE}`], /app-7\b.*UpToDate/s, 0.3, 80],
    ["plan", [`--filename=${change}`], /wave/i, 2, 160],
    ["doctor --bundle", [archive], /Wrote /, 3, 160],
  ];
  const flags = [`--kubeconfig=${kubeconfig}`, `--linstor-url=${linstorUrl}`, "--request-timeout=5m"];
  for (const [name, args, sign, seconds, mib] of cases) {
    const { env, read } = probe(bed, name.replace(/ .*/, ""));
    const command = [join(bench.dist, "zea.js"), ...name.split(" "), ...args, ...flags];
    const { stdout, stderr } = await run(process.execPath, command, { env });
    const said = stdout + stderr;
    if (!sign.test(said) || said.includes("Could not see")) throw new Error(`zea ${name} said:\n${said.slice(-2000)}`);
    const used = read();
    bench.progress(`${name}: ${used.cpuSeconds.toFixed(2)} s, ${used.peakMiB.toFixed(0)} MiB`);
    yield* [row(`zea ${name}`, "s", used.cpuSeconds, seconds), row("... peak memory", "MiB", used.peakMiB, mib)];
  }
}

async function* operator({ bench, bed, linstorUrl }: Setting): AsyncIterable<Row> {
  const { env, file, read } = probe(bed, "operator");
  const { pid } = await bed.startOperator({ webhook: false, env, args: [`--linstor-url=${linstorUrl}`] });
  const change = (patch: object): Promise<unknown> => bed.client.patch(CLUSTERS, CLUSTER, "merge", patch);

  /** A minute holds one regular reading of all volumes. */
  async function* minute(name: string, cpuShare?: number): AsyncIterable<Row> {
    const before = cpuSeconds(pid);
    rmSync(file, { force: true });
    process.kill(pid, "SIGUSR2");
    await sleep(bench.small ? 5_000 : 62_000);
    process.kill(pid, "SIGUSR2");
    await bed.until("the probe", () => existsSync(file) && readFileSync(file).length > 0);
    const [cpu, peak, { blockedSeconds }] = [cpuSeconds(pid) - before, peakMiB(pid), read()];
    bench.progress(`${name}: ${cpu.toFixed(2)} s, ${peak.toFixed(0)} MiB, blocked for ${blockedSeconds.toFixed(2)} s`);
    yield row(`Operator, ${name}: peak memory so far`, "MiB", peak, 128);
    yield row("... longest block of the event loop", "s", blockedSeconds, 0.1);
    if (cpuShare) yield row("... CPU in a minute", "s", cpu, cpuShare * 60);
  }

  await bed.until("the operator to come to rest", atRest(pid));
  yield* minute("quiet");

  await bed.apply(RESTART);
  yield* minute("in a rollout");
  await change({ spec: { rollout: { paused: true } } });

  const annotations = Object.fromEntries(LEAVING.map((node) => [keyFor(REQUEST_PREFIX, node), "evacuate"]));
  await change({ metadata: { annotations } });
  const isWaiting = (node: string): boolean => bed.satellites.get(node)?.status?.removal?.phase === "Preparing";
  await bed.until("the evacuations to wait", () => LEAVING.every(isWaiting));
  await bed.until("the operator to come to rest", atRest(pid));
  yield* minute("five evacuations waiting", 0.05);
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
