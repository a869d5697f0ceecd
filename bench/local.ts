import { setTimeout as sleep } from "node:timers/promises";
import type { Daemon } from "../src/sandbox/daemon.ts";
import { type LocalBed, onLocalBed, zea } from "./local-bed.ts";
import { atOnce, oneByOne, stagesOf } from "./local-jobs.ts";
import { topolvm } from "./local-peer.ts";
import { type Bench, median, type Row, type Suite } from "./suite.ts";
import { cpuSeconds, peakMiB, residentMiB } from "./usage.ts";

const peer = "TopoLVM v0.41";
const SINGLES = 20;
const BURST = 100;
/** Long enough for the collector to give back what a start or a burst took. */
const settleMs = 20_000;

const total = (programs: Daemon[], of: (pid: number) => number): number =>
  programs.reduce((sum, { pid }) => sum + of(pid), 0);

type Figures = Awaited<ReturnType<typeof measure>>;

export const localSuite: Suite = {
  name: "local",
  peer,
  method: "thick volumes of 1 GiB on the selected node; real lvm2 on a loop device, without activation; needs root",
  async *run(bench) {
    const baseline = topolvm();
    const setting = { nodes: 1, rates: "default" } as const;
    const ours = await onLocalBed(bench, { contender: zea, ...setting }, async (bed) => ({
      ...(await measure(bench, "Zea", bed)),
      quietWrites: await quietMinute(bench, bed),
      floor: await bed.lvmAlone(BURST),
    }));
    const theirs =
      baseline &&
      (await onLocalBed(bench, { contender: baseline, ...setting }, (bed) => measure(bench, "TopoLVM", bed)));
    const row = (name: string, unit: Row["unit"], key: keyof Figures, earlier: number, ratio: number): Row => ({
      name,
      unit,
      value: ours[key],
      peer: earlier,
      ...(theirs && { peerMeasured: theirs[key] }),
      target: { ratio },
    });

    yield* [
      { ...row("Claim created -> Bound, median of 20", "s", "bound", 1.1, 0.2), floor: ours.floor.create / BURST },
      row("... worst", "s", "worst", 1.15, 0.5),
      row("Claim created -> CSIStorageCapacity is right", "s", "capacity", 1.08, 0.2),
      { ...row("100 claims at once -> 100 PVs", "s", "made", 32, 0.33), floor: ours.floor.create },
      {
        ...row("100 claims deleted -> space is free", "s", "offered", 42, 0.25),
        floor: Math.max(ours.floor.remove, ours.released),
      },
      row("Node process memory, idle", "MiB", "nodeIdle", 46, 1.35),
      row("... after the 100", "MiB", "nodeUsed", 53, 1.5),
      row("Controller memory, idle", "MiB", "controllerIdle", 100, 0.8),
      row("... after the 100", "MiB", "controllerUsed", 121, 0.85),
      row("API requests for a volume's life, mean of 120", "", "requests", 17.6, 0.85),
      row("... writes", "", "writes", 14.8, 0.95),
      {
        name: "A quiet minute: writes, leases aside",
        unit: "",
        value: ours.quietWrites,
        peer: 0,
        target: { atMost: 0 },
      },
    ];
  },
};

async function measure(bench: Bench, who: string, bed: LocalBed) {
  const progress = (message: string): void => bench.progress(`${who}: ${message}`);
  await sleep(settleMs);
  const [nodeIdle, controllerIdle] = [total(bed.nodes, residentMiB), total(bed.controllers, residentMiB)];
  const before = await bed.requests();
  progress(`${SINGLES} claims, one by one`);
  const single = await oneByOne(bed, SINGLES);
  progress(`${BURST} claims at once`);
  const { made, deletion } = await atOnce(bed, BURST);
  progress(`deleted: ${stagesOf(deletion)}`);

  await sleep(settleMs);
  const [nodeUsed, controllerUsed] = [total(bed.nodes, residentMiB), total(bed.controllers, residentMiB)];
  const after = await bed.requests();
  progress(`requests: ${after.byKind}`);
  return {
    bound: median(single.bound),
    worst: Math.max(...single.bound),
    capacity: median(single.capacity),
    made,
    ...deletion,
    nodeIdle,
    nodeUsed,
    controllerIdle,
    controllerUsed,
    requests: (after.all - before.all) / (SINGLES + BURST),
    writes: (after.writes - before.writes) / (SINGLES + BURST),
  };
}

async function quietMinute(bench: Bench, bed: LocalBed): Promise<number> {
  bench.progress("a quiet minute");
  const before = await bed.requests();
  await sleep(60_000);
  return (await bed.requests()).writes - before.writes;
}

export const localAtScale: Suite = {
  name: "local-1000",
  peer,
  method:
    "1,000 claims on ten nodes, against Zea's own figures for 100 on the same ten; the controller manager's " +
    "request rate is raised, or it alone would set the time; TopoLVM was not run at this size",
  async *run(bench) {
    const small = await costOf(bench, BURST);
    const large = await costOf(bench, 10 * BURST);
    const row = (name: string, unit: Row["unit"], key: keyof typeof small, times: number): Row => ({
      name,
      unit,
      value: large[key],
      target: { atMost: times * small[key], why: `${times}x 100 claims` },
    });
    yield* [
      { ...row("1,000 claims at once -> 1,000 PVs", "s", "made", 12), floor: large.create },
      {
        ...row("1,000 claims deleted -> space is free", "s", "offered", 12),
        floor: Math.max(large.remove, large.released),
      },
      row("Controller CPU", "s", "controllerCpu", 12),
      row("CPU of the ten node processes, LVM aside", "s", "nodeCpu", 12),
      row("API requests", "", "requests", 12),
      row("Controller peak memory", "MiB", "controllerPeak", 2),
      row("Peak memory of the largest node process", "MiB", "nodePeak", 2),
    ];
  },
};

/** Ten groups, because LVM rewrites all of a group's metadata for each change, which in one group is quadratic. */
function costOf(bench: Bench, claims: number) {
  bench.progress(`${claims} claims on ten nodes`);
  return onLocalBed(bench, { contender: zea, nodes: 10, rates: "raised" }, async (bed) => {
    const spent = async () => ({
      controller: total(bed.controllers, cpuSeconds),
      nodes: total(bed.nodes, cpuSeconds),
      requests: (await bed.requests()).all,
    });
    const before = await spent();
    const { made, deletion } = await atOnce(bed, claims);
    bench.progress(`made in ${made.toFixed(1)} s; deleted: ${stagesOf(deletion)}`);
    const after = await spent();
    const controllerPeak = total(bed.controllers, peakMiB);
    const nodePeak = Math.max(...bed.nodes.map(({ pid }) => peakMiB(pid)));
    const floor = await bed.lvmAlone(claims);
    bench.progress(
      `LVM alone makes them in ${floor.create.toFixed(1)} s, and removes them in ${floor.remove.toFixed(1)} s`,
    );
    return {
      made,
      ...deletion,
      controllerPeak,
      nodePeak,
      ...floor,
      controllerCpu: after.controller - before.controller,
      nodeCpu: after.nodes - before.nodes,
      requests: after.requests - before.requests,
    };
  });
}
