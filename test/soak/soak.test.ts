// Real etcd, API server, controller manager, scheduler and programs. Nodes, LINSTOR and DRBD are simulated.
import { expect, onTestFinished, test } from "vitest";
import { reportOf } from "../../src/api/storage-report.ts";
import { kinds } from "../../src/kube/resources.ts";
import { startBed } from "./bed.ts";
import { converge, goQuiet } from "./calm.ts";
import { FAULTS } from "./faults.ts";
import { randomFrom } from "./random.ts";
import { LOCAL_NODES, objectsFor } from "./specs.ts";
import { trackUsage } from "./trend.ts";
import { ACTIONS, join, makeClaims, OUTAGES, renewVolumes } from "./workload.ts";

function setting(name, fallback) {
  const text = process.env[name] || fallback;
  if (!/^\d{1,6}$/.test(text)) throw new Error(`${name} is "${text}". Write a whole number below a million.`);
  return Number(text);
}
const seconds = setting("ZEA_TEST_SOAK_SECONDS", "0");
const seed = setting("ZEA_TEST_SOAK_SEED", "1");
/** A run this long goes on until there are enough calm points to judge a trend by. */
const TREND_SECONDS = 900;
const say = (...lines) => process.stdout.write(lines.map((line) => `soak ${seed}: ${line}\n`).join(""));

const random = randomFrom(`${seed} schedule`);
const [nextAction, nextOutage, nextFault] = [ACTIONS, OUTAGES, FAULTS].map((table) => random.deck(Object.keys(table)));
const counts = new Map<string, number>();
const count = (name) => counts.set(name, (counts.get(name) ?? 0) + 1);
const tally = (table) => Object.keys(table).map((name) => `${name} ${counts.get(name) ?? 0}`);
const usage = trackUsage();

async function act(soak, table, next) {
  for (;;) {
    const name = next();
    if ((await table[name](soak)) !== false) return count(name);
  }
}

async function strike(soak, name) {
  soak.note(`FAULT ${name}`);
  await FAULTS[name].strike(soak, randomFrom(`${seed} ${name} ${counts.get(name)}`));
  soak.note(`over: ${name}`);
  count(name);
}

/** Up to two faults at a time, each with actions to fall upon. */
async function storm(soak, faults) {
  for (let [first, ...rest] = faults; first; [first, ...rest] = rest) {
    const overlaps = rest.length > 0 && FAULTS[rest[0]].on !== FAULTS[first].on && (seconds === 0 || random.oneIn(2));
    const together = overlaps ? [first, rest.shift()] : [first];
    const work = async () => {
      for (const _ of together) await act(soak, ACTIONS, nextAction);
      for (const _ of seconds > 0 ? together : []) {
        await soak.pause(random.between(0, 2_000));
        await act(soak, ACTIONS, nextAction);
      }
    };
    await Promise.all([...together.map((name) => strike(soak, name)), work()]);
  }
}

/** The first round, in which the operator is killed while it formats the disks. */
async function install(soak) {
  const { cluster, programs } = soak;
  for (let node = 0; node < 4; node++) await join(soak);
  await cluster.apply(...objectsFor(soak.wishes), {
    apiVersion: "storage.k8s.io/v1",
    kind: "StorageClass",
    metadata: { name: "local" },
    provisioner: programs.names.driver,
    volumeBindingMode: "WaitForFirstConsumer",
    allowVolumeExpansion: true,
  });
  await Promise.all(programs.all.map((one) => one.start()));
  const mend = cluster.linstor.inject({
    method: "POST",
    path: "physical-storage",
    effect: "hang",
    afterTakingEffect: true,
  });
  const isFormatted = ({ disks }) => disks.volumeGroups.size > 0;
  await soak.until("a disk to be formatted", () => [...soak.machines.values()].some(isFormatted));
  await strike(soak, "operator killed");
  mend();
  await programs.startAgents();
  for (const name of LOCAL_NODES) {
    const hasReported = async () => reportOf(await cluster.client.get(kinds.Node, { name }), programs.names).classes[0];
    await soak.until(`${name} to report its storage`, hasReported);
  }
  await makeClaims(soak);
}

/** A standby holds less than a leader, so the veterans lead whenever they are measured. */
async function handBack(soak) {
  for (const kind of ["operator", "local-controller"]) {
    const leader = await soak.programs.leader(kind);
    if (leader.veteran) continue;
    soak.note(`SIGTERM ${leader.name}`);
    expect(await leader.stop("SIGTERM"), `the exit code of ${leader.name}`).toBe(0);
    await soak.programs.leader(kind);
    await leader.start();
  }
}

async function calm(soak) {
  soak.note("the faults are over");
  await soak.endRound();
  await converge(soak);
  if (seconds > 0) await handBack(soak);
  await goQuiet(soak, 2);
  await converge(soak);
  soak.watch.check();
  soak.watch.checkLogs();
  const isFlat = async () => {
    await usage.sample(soak.programs.all.filter(({ veteran }) => veteran));
    return usage.check();
  };
  // Spare connections to LINSTOR are closed only after a while, so a rise has to outlast that.
  await soak.until("memory and connections to be flat", isFlat, { intervalMs: 20_000, timeoutMs: 40_000 });
  soak.busy.clear();
  soak.mayGo.clear();
  soak.watch.forgetSuspendedUsers();
  count("calm");
  soak.note(`CALM ${counts.get("calm")}`);
  const progress = `calm point ${counts.get("calm")} after ${Math.round(soak.elapsed())} of ${seconds} s`;
  if (seconds > 0) say(`${progress}; heap in MiB and sockets: ${usage.latest()}`);
}

async function run(soak) {
  await install(soak);
  await calm(soak);
  const lacksSomething = () =>
    Object.keys(FAULTS).some((name) => !counts.has(name)) || (seconds >= TREND_SECONDS && !usage.isJudged());
  do {
    await renewVolumes(soak);
    if (seconds === 0 || random.oneIn(2)) await act(soak, OUTAGES, nextOutage);
    const length = seconds === 0 ? Object.keys(FAULTS).length : random.between(3, 6);
    await storm(soak, Array.from({ length }, nextFault));
    await calm(soak);
  } while (soak.elapsed() < seconds || lacksSomething());
  // Long enough to notice a write that comes back every half minute.
  if (seconds > 0) await goQuiet(soak, Math.min(16, Math.ceil(seconds / 100)));
  soak.watch.check();
}

test(`through every kind of fault nothing is lost, and the cluster comes to rest as specified (seed ${seed})`, {
  timeout: (seconds + 1_200) * 1_000,
}, async () => {
  const soak = await startBed({ seed, seconds });
  onTestFinished(soak.stop);
  try {
    await run(soak);
  } catch (error) {
    soak.fail(error);
    say("FAILED. The end of the schedule, in seconds:", ...soak.schedule.slice(-120));
    say(`All of it, and the programs' logs, are in ${soak.keepLogs()}`);
    throw soak.signal.reason;
  } finally {
    say(
      `${Math.round(soak.elapsed())} s and ${counts.get("calm") ?? 0} calm points, with simulated nodes, LINSTOR and DRBD`,
      `faults: ${tally(FAULTS).join(", ")}`,
      `actions: ${[...tally(OUTAGES), ...tally(ACTIONS)].join(", ")}`,
      ...usage.describe(),
    );
  }
});
