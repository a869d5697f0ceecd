import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { drbdsetupAt } from "../../src/drbd/drbdsetup.ts";
import { DrbdMonitor } from "../../src/drbd/monitor.ts";
import { systemClock } from "../../src/runtime/clock.ts";
import { createLogger } from "../../src/runtime/log.ts";
import { SimulatedDrbdsetup } from "../../src/sandbox/volumes/drbdsetup.ts";
import { until } from "../support/until.ts";
import { linesOf, loadScenario, read } from "./recordings.ts";

const { show, resources } = loadScenario("03-primary-killed");
const [name] = resources;
const healthy = linesOf("03-primary-killed", "01-primary-writing", "node-b.now.events2");
const promotable = [`change resource name:${name} may_promote:yes`];

/** A real child process, which runs `before` first. */
function follow(before = "", { probeMs = 600_000, timeoutMs = 60_000, file = "drbdsetup" } = {}) {
  const drbdsetup = new SimulatedDrbdsetup(mkdtempSync(join(tmpdir(), "zea-drbd-")));
  const fault = (script: string) => writeFileSync(join(drbdsetup.folder, "before"), script);
  drbdsetup.show(show);
  drbdsetup.print(healthy);
  fault(before);
  const problems: string[] = [];
  const monitor = new DrbdMonitor({
    drbdsetup: drbdsetupAt(join(drbdsetup.folder, file), systemClock),
    clock: systemClock,
    log: createLogger("silent"),
    onChange: () => monitor.problem && problems.push(monitor.problem.message),
    probeMs,
    timeoutMs,
  });
  const stop = new AbortController();
  const done = monitor.run(stop.signal);
  onTestFinished(async () => {
    stop.abort();
    await done;
    rmSync(drbdsetup.folder, { recursive: true, maxRetries: 5 });
  });
  const resource = () => monitor.state()?.resources.get(name);
  return { drbdsetup, monitor, fault, problems, resource };
}

const recorded = JSON.parse(read("00-cli-errors", "results.json"));
const noModule = recorded.find(({ command }) => command === "timeout 3 drbdsetup events2");

test("a missing module is an expected problem, and is over when the module is there", async () => {
  const { monitor, fault, problems, resource } = follow(`printf '${noModule.stderr}' >&2; exit ${noModule.exit}`);
  await until(() => problems.length > 0);
  expect(monitor.problem).toEqual({ message: "the DRBD module is not loaded", expected: true });
  fault("");
  await until(resource);
  expect(monitor.problem).toBeUndefined();
});

test.each([
  ["a buffer overrun", 'sed 1d now; echo "receive buffer overrun" >&2; exit 20', /ended with 20: receive buffer/],
  ["a child that is killed", "sed 1d now; kill -9 $$", /ended with SIGKILL/],
  ["a child that just ends", "sed 1d now; exit 0", /events2 ended/],
  ["a child that hangs before its dump", "exec sleep 600", /no answer/],
  ["garbage", "echo '%%%'; exec sleep 600", /is no event|no answer/],
])("after %s there is no state, until a new child has dumped it", async (_, script, message) => {
  const { monitor, fault, problems, resource } = follow(`if [ "$*" = events2 ]; then ${script}; fi`, {
    timeoutMs: 2_000,
  });
  await until(() => problems.some((problem) => message.test(problem)));
  expect(monitor.problem?.expected).toBe(false);
  fault("");
  await until(resource);
});

test.each([
  ["hangs", "exec sleep 600", /show gave no answer/],
  ["prints half a list", "head -c 300 show.json; exit 0", /no JSON list|no answer/],
])("while show %s there is no state", async (_, script, message) => {
  const { monitor, problems } = follow(`if [ "$1" = show ]; then ${script}; fi`, { timeoutMs: 2_000 });
  await until(() => problems.some((problem) => message.test(problem)));
  expect(monitor.state()).toBeUndefined();
});

test("without drbdsetup, the problem says so", async () => {
  const { problems } = follow("", { file: "absent" });
  expect(await until(() => problems[0])).toMatch(/must be on PATH/);
});

test("a stream that has gone silent is found out by the probe, and replaced", async () => {
  const { drbdsetup, problems, resource } = follow("", { probeMs: 100 });
  await until(resource);
  drbdsetup.print(promotable, true);
  await until(() => resource()?.promotableSince);
  expect(problems).toEqual(["events2 has stopped reporting changes"]);
});

test("a frozen state is not confirmed", async () => {
  const { drbdsetup, monitor, resource } = follow();
  await until(resource);
  expect(await monitor.confirm([name])).toBe(true);
  drbdsetup.print(promotable, true);
  expect(await monitor.confirm([name])).toBe(false);
});

test("a quorum setting that was changed in silence is read when a peer is lost", async () => {
  const { drbdsetup, monitor, resource } = follow();
  await until(resource);
  drbdsetup.show(show.replace('"majority"', '"off"'));
  drbdsetup.print([`change connection name:${name} peer-node-id:0 conn-name:node-a connection:Connecting`]);
  await expect.poll(() => monitor.state()?.settings.get(name)?.quorum).toBe("off");
});

test("a burst of 3000 events is read to its end", async () => {
  const { drbdsetup, resource } = follow();
  await until(resource);
  const opens = Array.from(
    { length: 3000 },
    (_, n) => `change device name:${name} volume:0 open:${n % 2 ? "no" : "yes"}`,
  );
  drbdsetup.print([...opens, ...promotable]);
  await until(() => resource()?.promotableSince);
  expect(drbdsetup.commands()).toEqual(["events2", "show --json"]);
});

test("a demotion that answers 0 for want of the module has failed", async () => {
  const { monitor, fault, resource } = follow();
  await until(resource);
  fault(`printf '${noModule.stderr}' >&2; exit 0`);
  await expect(monitor.demote(name)).rejects.toThrow("module is not loaded");
});

test("the simulated stream does not outlive a reader that is killed", async () => {
  const { drbdsetup } = follow();
  const program = `require("node:child_process").spawnSync("./drbdsetup", ["events2", "all"], { stdio: "inherit" })`;
  const reader = spawn(process.execPath, ["-e", program], { cwd: drbdsetup.folder });
  await once(reader.stdout, "data");
  reader.kill("SIGKILL");
  // The pipe closes only once the stream, which shares it, has ended too.
  expect(await once(reader, "close")).toEqual([null, "SIGKILL"]);
});
