// Loaded into a program under test. It keeps what Linux says about the program in the file that ZEA_BENCH_PROBE names,
// as /proc has nothing on a process that has ended, nor on its event loop.
import { readFileSync, writeFileSync } from "node:fs";

const { ZEA_BENCH_PROBE: file, ZEA_BENCH_PROFILE: profileFile } = process.env;
const profiler = profileFile && new (await import("node:inspector")).Session();
let profiles = 0;
profiler?.connect();
for (const step of ["enable", "start"]) profiler?.post(`Profiler.${step}`);

const TICK_MS = 20;
const mainThreadSeconds = () => Number(readFileSync("/proc/thread-self/schedstat", "utf8").split(" ")[0]) / 1e9;
let [last, blockedSeconds] = [undefined, 0];

function save() {
  const { user, system } = process.cpuUsage();
  const peakMiB = Number(/^VmHWM:\s*(\d+)/m.exec(readFileSync("/proc/self/status", "utf8"))[1]) / 1024;
  const usage = { cpuSeconds: (user + system) / 1e6, peakMiB, blockedSeconds };
  profiler?.post("Profiler.stop", (_, { profile }) =>
    writeFileSync(`${profileFile}-${++profiles}.cpuprofile`, JSON.stringify(profile)),
  );
  profiler?.post("Profiler.start");
  writeFileSync(file, JSON.stringify(usage));
}

// CPU time between two turns of the loop, which other work on the machine does not add to.
function tick() {
  const now = mainThreadSeconds();
  blockedSeconds = Math.max(blockedSeconds, now - (last ?? now));
  last = now;
}

process.on("exit", save);
// The first signal starts watching the loop, and the next ends that.
let timer;
process.on("SIGUSR2", () => {
  clearInterval(timer);
  if (timer) save();
  [timer, last, blockedSeconds] = [timer ? undefined : setInterval(tick, TICK_MS).unref(), undefined, 0];
});
