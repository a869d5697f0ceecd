/** The cluster that the soak runs on, its record of what happened, and the waits that end when anything fails. */
import { setMaxListeners } from "node:events";
import { cpSync, mkdtempSync, readdirSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { startTestCluster, until } from "../support/cluster.ts";
import { startDrbd } from "./drbd.ts";
import { preparePrograms } from "./programs.ts";
import { randomFrom } from "./random.ts";
import { watchSafety } from "./safety.ts";
import { firstWishes } from "./specs.ts";

const RESYNC_MS = 1_500;

export async function startBed({ seed, seconds }) {
  const simulator = { waits: { retryMs: 1_000 } };
  const cluster = await startTestCluster({ nodes: 0, controllers: "real", operator: false, simulator });
  const failure = new AbortController();
  const { signal } = failure;
  setMaxListeners(0, signal);
  cluster.crashed.addEventListener("abort", () => failure.abort(cluster.crashed.reason));
  const startedAt = performance.now();
  const timeoutMs = 180_000 + Math.min(seconds * 100, 180_000);
  const [schedule, everything, endings] = [[], [], []];
  const stamped = (text) => `${soak.elapsed().toFixed(1).padStart(7)} ${text}`;
  let serial = 0;

  const soak = {
    cluster,
    schedule,
    signal,
    random: randomFrom(`${seed} workload`),
    wishes: firstWishes(),
    /** Of every node that has ever joined. */
    machines: new Map(),
    /** What this round has put in trouble, and the nodes that it allows to leave LINSTOR. */
    busy: new Set(),
    mayGo: new Set(),
    /** The volumes that had a replica on a lost node. */
    exposed: new Set(),
    edits: Promise.resolve(),
    longestFaultMs: seconds > 0 ? 16_000 : 2_000,
    drbd: undefined,
    programs: undefined,
    watch: undefined,
    serial: () => ++serial,
    elapsed: () => (performance.now() - startedAt) / 1000,
    sparesVeterans: () => seconds > 0 && soak.elapsed() > seconds / 6,
    fail: (reason) => failure.abort(reason),
    trace: (text) => everything.push(`${new Date().toISOString()} ${stamped(text)}`),
    note(text) {
      schedule.push(stamped(text));
      soak.trace(text);
    },
    pause: (ms) => sleep(ms, undefined, { signal }),
    until: (what, condition, options = {}) => until(condition, { what, timeoutMs, signal, ...options }),
    /** Repeats a request until the API server takes it. */
    async insist(what, request) {
      soak.note(what);
      await soak.until(`the API server to ${what}`, () => request().then(() => true));
    },
    atEnd: (action) => void endings.push(action),
    endRound: () => Promise.all(endings.splice(0).map((action) => action())),
    /** Gives the folder. */
    keepLogs() {
      const kept = mkdtempSync(join(tmpdir(), "zea-soak-"));
      const logs = readdirSync(cluster.folder).filter((name) => name.endsWith(".log"));
      for (const name of logs) cpSync(join(cluster.folder, name), join(kept, name));
      writeFileSync(join(kept, "schedule.log"), everything.join("\n"));
      return kept;
    },
    async stop() {
      failure.abort(new Error("the soak is over"));
      clearInterval(ticking);
      await soak.programs?.stop();
      await cluster.stop();
    },
  };
  soak.watch = watchSafety(soak);
  const ticking = setInterval(() => {
    // Resyncs take a moment, so that a wave that does not wait for one does harm.
    cluster.linstor.volumes.finishResyncs();
    cluster.linstor.volumes.holdResyncs();
    try {
      soak.watch.check();
    } catch (error) {
      soak.fail(error);
    }
  }, RESYNC_MS);
  try {
    soak.drbd = await startDrbd(soak);
    soak.programs = await preparePrograms(soak);
  } catch (error) {
    await soak.stop();
    throw error;
  }
  return soak;
}
