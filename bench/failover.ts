import { setTimeout as pause } from "node:timers/promises";
import { agentsToMeasure } from "./failover-agents.ts";
import { type FailoverBed, startFailoverBed, type Trial, type TrialSpec } from "./failover-bed.ts";
import { beside, median, type Row, type Suite, times, worst } from "./suite.ts";

const KILLED = {
  recording: "03-primary-killed",
  snapshot: "02-survivors-may-promote",
  kind: "StatefulSet",
  volumes: 1,
};
const LINK_CUTS = [
  { ...KILLED, recording: "04c-partial-partition", snapshot: "01-diskful-link-cut" },
  { ...KILLED, recording: "04d-one-link-to-diskless-cut", snapshot: "01-primary-to-tiebreaker-cut" },
];
const EXEMPT = { ...KILLED, annotations: { "drbd.linbit.com/ignore-fail-over": "" } };
const WORKLOADS = [
  { kind: "StatefulSet", peerMedian: 75, peerWorst: 102 },
  { kind: "Deployment", peerMedian: 67, peerWorst: 91 },
];
const LEASE_INTERVAL_MS = 10_000;
/** Trials begin this far apart, so that few fail-overs compete for the controllers' request rate. */
const STAGGER_MS = 3_000;
/** Piraeus's agent acts within this time. */
const OBSERVED_MS = 25_000;

export const failoverSuite: Suite = {
  name: "failover",
  peer: "piraeus-ha-controller",
  method:
    "real controller manager and scheduler at default timings and rates; simulated kubelets and attacher; drbdsetup replays recordings. Times count from may_promote:yes. Trials overlap, each on three nodes of its own. A peer runs at the same time, on a control plane of its own.",
  async *run(bench) {
    const beds: FailoverBed[] = [];
    /** Nothing is played until every bed is prepared, so that no trial is timed while agents start. */
    async function onEachBed<T>(specs: TrialSpec[], play: (trials: Trial[]) => Promise<T>): Promise<T[]> {
      const prepared = await Promise.all(beds.map((bed) => Promise.all(specs.map(bed.prepare))));
      const results = await Promise.all(prepared.map(play));
      await Promise.all(prepared.flat().map((trial) => trial.stop()));
      return results;
    }
    /** The deaths of each `count` trials are spread over the Lease's interval, the first just after a renewal. */
    async function secondsToMove(trials: Trial[], count: number, staggerMs: number): Promise<number[]> {
      const seconds = await Promise.all(
        trials.map(async (trial, index) => {
          await pause(index * staggerMs);
          const afterMs = ((index % count) * LEASE_INTERVAL_MS) / count;
          const [promotableAt, movedAt] = await Promise.all([trial.play(afterMs), trial.moved()]);
          await trial.stop();
          return (movedAt - promotableAt) / 1000;
        }),
      );
      bench.progress(`seconds: ${seconds.map((each) => each.toFixed(1)).join(", ")}`);
      return seconds;
    }

    async function* moves(count: number): AsyncIterable<Row> {
      bench.progress(`dead nodes, trials for each kind of workload: ${count}`);
      const specs = WORKLOADS.flatMap(({ kind }) => times(count, () => ({ ...KILLED, kind })));
      const results = await onEachBed(specs, (trials) => secondsToMove(trials, count, STAGGER_MS));
      for (const [index, { kind, peerMedian, peerWorst }] of WORKLOADS.entries()) {
        const seconds = results.map((all) => all.slice(index * count, (index + 1) * count));
        const usual = beside(seconds, median, peerMedian);
        const atMost = Math.min(3, (usual.peerMeasured ?? peerMedian) / 15);
        yield { name: `${kind}'s volume attached on a survivor, median`, unit: "s", ...usual, target: { atMost } };
        yield { name: "... worst", unit: "s", ...beside(seconds, worst, peerWorst), target: { atMost: 8 } };
      }
    }

    async function* restraint(count: number): AsyncIterable<Row> {
      bench.progress(`single links and exempt pods, trials of each: ${count}`);
      const specs = [EXEMPT, ...LINK_CUTS].flatMap((spec) => times(count, () => spec));
      const results = await onEachBed(specs, async (trials) => {
        await Promise.all(trials.map((trial) => trial.play(0)));
        await pause(OBSERVED_MS);
        const [exempt, links] = [trials.slice(0, count), trials.slice(count)];
        return {
          evicted: links.filter((trial) => trial.evicted()).length,
          detached: exempt.filter((trial) => trial.detached()).length,
        };
      });
      const never = { unit: "", target: { atMost: 0 } } as const;
      const evicted = beside(results, ({ evicted }) => evicted, 2 * count);
      const detached = beside(results, ({ detached }) => detached, count);
      yield { name: `Healthy pods evicted when one link is cut, of ${2 * count}`, ...evicted, ...never };
      yield { name: `Exempt pods that lose their attachment, of ${count}`, ...detached, ...never };
    }

    async function* manyVolumes(count: number, volumes: number): AsyncIterable<Row> {
      bench.progress(`${volumes} volumes, trials: ${count}`);
      const specs = times(count, () => ({ ...KILLED, volumes }));
      const seconds = await onEachBed(specs, (trials) => secondsToMove(trials, count, 30_000));
      const name = `${volumes} volumes on the dead node, worst`;
      yield { name, unit: "s", ...beside(seconds, worst, 74), target: { atMost: 18 } };
    }

    try {
      for (const agents of agentsToMeasure()) beds.push(await startFailoverBed(bench, agents));
      yield* moves(bench.small ? 1 : 9);
      yield* restraint(bench.small ? 1 : 6);
      yield* bench.small ? manyVolumes(1, 5) : manyVolumes(2, 50);
    } finally {
      for (const bed of beds) await bed.stop();
    }
  },
};
