import { setTimeout as sleep } from "node:timers/promises";
import { apiVersion } from "../src/api/fields.ts";
import { kinds } from "../src/kube/resources.ts";
import { followReadiness } from "../src/sandbox/readiness.ts";
import { type Bed, configuration, nodeName, type Operator, startBed, zeaOperator } from "./operator-bed.ts";
import { measureFloor, type NodeWork, workDoneIn } from "./operator-floor.ts";
import { piraeusOperator } from "./operator-peer.ts";
import { type Bench, beside, median, type Row, type Suite, secondsFor } from "./suite.ts";
import { cpuSeconds, peakMiB } from "./usage.ts";

const peer = "Piraeus";
const INSTALL = "Cluster created -> all satellites Configured";
const trials = [0, 1, 2, 3, 4];
/** Lets what one measurement set in motion end before the next begins. */
const pauseMs = 1_000;
const settleMs = 15_000;

type Cost = { seconds: number; cpu: number; writes: number; requests: number };
/** `idle` is the peak of memory before there is a cluster. */
type Installed = { install: Cost; idle: number; peak: number };
type Running = Bed & {
  pid: number;
  costOf(action: () => Promise<unknown>): Promise<Cost>;
  untilReady(): Promise<unknown>;
};

export const operatorSuite: Suite = {
  name: "operator",
  peer,
  method:
    "100 nodes with a file pool each; real API server and etcd; simulated LINSTOR and pods; no webhook. A peer runs afterwards, on a fresh control plane.",
  async *run(bench) {
    const nodes = bench.small ? 10 : 100;
    const piraeus = piraeusOperator();
    const measure = (operator: Operator) =>
      withOperator(bench, operator, nodes, async (bed) => ({
        ...(await installCluster(bench, bed, nodes)),
        work: await workDoneIn(bed),
        quiet: await quietMinute(bench, bed),
        ...(await measureChanges(bench, bed, nodes)),
      }));
    const own = await measure(zeaOperator);
    const floor = await floorOf(bench, own.work);
    const [peers] = await Promise.allSettled(piraeus ? [measure(piraeus)] : []);
    const results = peers?.status === "fulfilled" ? [own, peers.value] : [own];

    type Figure = (result: typeof own) => number;
    const row = (name: string, unit: Row["unit"], figure: Figure, recorded: number, target: Row["target"]): Row => ({
      name,
      unit,
      ...beside(results, figure, recorded),
      target,
    });
    yield* [
      { ...row(INSTALL, "s", (r) => r.install.seconds, 102, { ratio: 0.1 }), floor: floor.seconds },
      row("... operator CPU", "s", (r) => r.install.cpu, 97, { ratio: 0.05 }),
      { ...row("... writes to Kubernetes", "", (r) => r.install.writes, 3118, { ratio: 0.3 }), floor: floor.writes },
      { ...row("... requests to LINSTOR", "", (r) => r.install.requests, 962, { ratio: 0.4 }), floor: floor.requests },
      row("... peak memory", "MiB", (r) => r.peak, 143, { ratio: 0.9 }),
      row("A node label -> its property (median of 5)", "s", (r) => r.label, 0.47, { ratio: 0.5 }),
      row("A node joins -> Configured (median of 5)", "s", (r) => r.join, 4.8, { ratio: 0.25 }),
      row("One property for all nodes -> in LINSTOR", "s", (r) => r.property, 63, { ratio: 0.05 }),
      row("A quiet minute: writes, leases aside", "", (r) => r.quiet.writes, 417, { atMost: 0 }),
      row("... operator CPU", "s", (r) => r.quiet.cpu, 41, { ratio: 0.01 }),
      row("... requests to LINSTOR", "", (r) => r.quiet.requests, 205, { atMost: 20 }),
    ];
    if (peers?.status === "rejected") throw peers.reason;
  },
};

export const operatorAtScale: Suite = {
  name: "operator-1000",
  peer,
  method: "the same with 1,000 nodes, against Zea's own figures for 100; Piraeus is not run at this size",
  async *run(bench) {
    const nodes = bench.small ? 2 : 100;
    const usual = await withOperator(bench, zeaOperator, nodes, (bed) => installCluster(bench, bed, nodes));
    const { install, idle, peak, work, quiet } = await withOperator(bench, zeaOperator, 10 * nodes, async (bed) => ({
      ...(await installCluster(bench, bed, 10 * nodes)),
      work: await workDoneIn(bed),
      quiet: await quietMinute(bench, bed),
      // A limit on memory has to hold for the bulk reads of a quiet cluster too.
      peak: peakMiB(bed.pid),
    }));
    const floor = await floorOf(bench, work);
    const why = "12x 100 nodes";
    yield* [
      { ...limited(INSTALL, "s", install.seconds, 12 * usual.install.seconds, why), floor: floor.seconds },
      limited("... operator CPU", "s", install.cpu, 12 * usual.install.cpu, why),
      limited("... peak memory", "MiB", peak, 256),
      limited("... of which added by the cluster", "MiB", peak - idle, 12 * (usual.peak - usual.idle), why),
      limited("A quiet minute: writes, leases aside", "", quiet.writes, 0),
      limited("... requests to LINSTOR", "", quiet.requests, 20),
    ];
  },
};

function limited(name: string, unit: Row["unit"], value: number, atMost: number, why?: string): Row {
  return { name, unit, value, target: { atMost, why } };
}

function floorOf(bench: Bench, work: NodeWork[]): ReturnType<typeof measureFloor> {
  bench.progress("measuring the floor");
  return measureFloor(bench, work);
}

async function withOperator<T>(
  bench: Bench,
  operator: Operator,
  nodes: number,
  measure: (bed: Running) => Promise<T>,
): Promise<T> {
  bench.progress(`${operator.name}: starting ${nodes} nodes`);
  const bed = await startBed(bench, nodes, operator.definitions);
  try {
    const { pid, crashed, user } = await operator.start(bed);
    await bed.apply(configuration("pool", { storagePools: [{ name: "pool1", filePool: {} }] }));
    const readiness = await followReadiness(bed);
    const writes = async (): Promise<number> =>
      (await bed.plane.writesBy(user)).filter(({ resource }) => resource !== "leases").length;
    const until: Bed["until"] = async (what, condition) => {
      await bed.until(what, () => crashed.aborted || condition());
      crashed.throwIfAborted();
    };
    await sleep(pauseMs);

    return await measure({
      ...bed,
      pid,
      until,
      untilReady: () =>
        until("the cluster to be Ready", () => !operator.reportsReady || readiness.awaited().length === 0),
      async costOf(action) {
        const before = { writes: await writes(), cpu: cpuSeconds(pid), requests: bed.storage.linstor.requestCount };
        const seconds = await secondsFor(action);
        const [cpu, requests] = [cpuSeconds(pid) - before.cpu, bed.storage.linstor.requestCount - before.requests];
        return { seconds, cpu, requests, writes: (await writes()) - before.writes };
      },
    });
  } finally {
    await bed.stop();
  }
}

/** The time ends with the last satellite. The costs are counted on until the cluster is Ready too, if it says so. */
async function installCluster(bench: Bench, bed: Running, nodes: number): Promise<Installed> {
  bench.progress("installing");
  const idle = peakMiB(bed.pid);
  let seconds = Number.NaN;
  const cost = await bed.costOf(async () => {
    seconds = await secondsFor(async () => {
      await bed.apply({ apiVersion, kind: "LinstorCluster", metadata: { name: "linstorcluster" }, spec: {} });
      await bed.until("every satellite", () => bed.configured() === nodes);
    });
    await bed.untilReady();
  });
  const withPool = bed.storage.linstor.world.nodes.all().filter(({ pools }) => pools.get("pool1")).length;
  if (withPool !== nodes) throw new Error(`every satellite is Configured, but only ${withPool} have their pool`);
  return { install: { ...cost, seconds }, idle, peak: peakMiB(bed.pid) };
}

async function quietMinute(bench: Bench, bed: Running): Promise<Cost> {
  bench.progress("watching a quiet minute");
  const scale = bench.small ? 0.1 : 1;
  await sleep(settleMs * scale);
  return bed.costOf(() => sleep(60_000 * scale));
}

async function measureChanges(
  bench: Bench,
  bed: Running,
  nodes: number,
): Promise<Record<"label" | "property" | "join", number>> {
  bench.progress("changing labels, properties and nodes");
  const { world } = bed.storage.linstor;
  const timed = async (change: () => Promise<unknown>, what: string, done: () => unknown): Promise<number> => {
    await sleep(pauseMs);
    return secondsFor(() => change().then(() => bed.until(what, done)));
  };
  const medianOf = async (trial: (index: number) => Promise<number>): Promise<number> => {
    const times = [];
    for (const index of trials) times.push(await trial(index));
    return median(times);
  };

  const zone = "topology.kubernetes.io/zone";
  const label = await medianOf((index) =>
    timed(
      () => bed.client.patch(kinds.Node, { name: nodeName(index) }, "merge", { metadata: { labels: { [zone]: "a" } } }),
      "the zone property",
      () => world.node(nodeName(index)).props.get(`Aux/topology/${zone}`) === "a",
    ),
  );
  const registered = world.nodes.all();
  const property = await timed(
    () => bed.apply(configuration("property", { properties: [{ name: "Aux/bench", value: "set" }] })),
    "the property on all nodes",
    () => registered.every(({ props }) => props.get("Aux/bench") === "set"),
  );
  await bed.until("every satellite", () => bed.configured() === nodes);
  const join = await medianOf((index) =>
    timed(
      () => bed.nodes.add({ name: nodeName(nodes + index) }),
      "the new satellite",
      () => bed.configured() === nodes + index + 1,
    ),
  );
  return { label, property, join };
}
