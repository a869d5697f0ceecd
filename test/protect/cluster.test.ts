// The real controller and commands, on real local volumes in files. With the settings of docs/internals/testing.md,
// Kubernetes' own snapshot controller and sidecar run, on the chart's CRDs and roles. Otherwise a stand-in does.

import { readdirSync } from "node:fs";
import { open } from "node:fs/promises";
import { join } from "node:path";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { BACKUPS, SCHEDULES, SNAPSHOTS } from "../../src/cluster/kinds.ts";
import { timestamp } from "../../src/kube/model/object.ts";
import { inBatches } from "../../src/sandbox/context.ts";
import { until, useLocal } from "../local/support.ts";
import { lacking } from "../monitoring/queries.ts";
import { zea } from "../support/programs.ts";
import { isReal, setUpProtect } from "./support.ts";

const { ZEA_TEST_LONG } = process.env;
const namespace = "default";
const local = useLocal();
let daemons = [];
let protect;
let controller;
let team;

async function restart() {
  await controller?.stop("SIGKILL");
  controller = await protect.start(["--leader-elect=false"]);
}

beforeAll(async () => {
  ({ protect, daemons } = await setUpProtect(local));
  const rbac = "rbac.authorization.k8s.io";
  await local.apply(
    { apiVersion: "v1", kind: "ServiceAccount", metadata: { name: "team", namespace } },
    {
      ...{ apiVersion: `${rbac}/v1`, kind: "RoleBinding", metadata: { name: "team", namespace } },
      roleRef: { apiGroup: rbac, kind: "ClusterRole", name: "edit" },
      subjects: [{ kind: "ServiceAccount", name: "team", namespace }],
    },
  );
  team = await local.account(namespace, "team");
  await local.storageClass("local", { volumeBindingMode: "Immediate" });
  for (const name of ["db", "logs"]) await local.claim(name, { size: "8Mi", volumeMode: "Block" });
  await Promise.all([local.untilBound("db"), local.untilBound("logs"), restart()]);
  await until(async () => (await asTeam("schedules", namespace)).code === 0, {
    what: "the role edit to cover schedules",
  });
});
afterAll(() => Promise.all([controller, ...daemons].map((daemon) => daemon?.stop())));

/** As somebody who has only Kubernetes' role `edit`, in one namespace. */
const asTeam = (...args) => zea([...args, `--kubeconfig=${team.kubeconfig}`]);
const schedule = (name, spec = {}) => ({
  ...{ apiVersion: SCHEDULES.apiVersion, kind: SCHEDULES.kind, metadata: { name, namespace } },
  spec: { schedule: `0 0 1 ${((new Date().getUTCMonth() + 6) % 12) + 1} *`, keep: { last: 2 }, ...spec },
});
const statusOf = async (name) => (await local.client.get(SCHEDULES, { name, namespace })).status;
const snapshots = () => local.client.list(SNAPSHOTS, { namespace });
const poll = (read) => expect.poll(read, { interval: 200 });
const writes = async () => (await local.writesBy(protect.account.user)).length;

/** Reads the first bytes of a claim's real file, after writing `text` there if that is given. */
async function head(claim, text = undefined) {
  const { volumeHandle } = (await local.untilBound(claim)).spec.csi;
  const name = readdirSync(local.directoryOf("a")).find((one) => one.includes(volumeHandle));
  const file = await open(join(local.directoryOf("a"), name), "r+");
  if (text) await file.write(text, 0);
  const { buffer } = await file.read(Buffer.alloc(3), 0, 3, 0);
  await file.close();
  return buffer.toString();
}

describe(isReal ? "with the real snapshot controller" : "with a stand-in for the snapshot controller", () => {
  test("the API server refuses a schedule that keeps nothing, or whose name fits in no label", async () => {
    await expect(local.client.create(schedule("a", { keep: { last: 0 } }))).rejects.toThrow("set one of last, hourly");
    await expect(local.client.create(schedule("a".repeat(64)))).rejects.toThrow("at most 63 characters");
  });

  test("a team runs its schedule, and expired snapshots leave the disk", async () => {
    await local.client.create(schedule("nightly"));
    for (const text of ["one", "two", "new"]) {
      await head("db", text);
      expect(await asTeam("schedules", "run", "default/nightly")).toMatchObject({
        code: 0,
        stdout: expect.stringContaining("Took a snapshot of 2 claims."),
      });
      // A snapshot's time has whole seconds.
      const ended = timestamp(Date.now());
      await until(() => timestamp(Date.now()) !== ended);
    }
    await poll(async () => [(await snapshots()).length, local.onDisk("a").length]).toEqual([4, 6]);
    expect((await asTeam("schedules", namespace)).stdout).toMatch(
      /default\/nightly .* Ready +2 +4 +\d+[sm] ago +in \d+d/,
    );
    expect((await asTeam("schedules")).stderr).toContain("name yours");
  });

  test("a restore never overwrites a claim, and by time gives that time's data", async () => {
    await head("db", "bad");
    expect(await asTeam("volumes", "restore", "default/db")).toMatchObject({
      code: 1,
      stderr: expect.stringContaining("never overwrites"),
    });
    const [at] = (await snapshots())
      .filter(({ metadata }) => metadata.name.includes("-db-"))
      .map(({ status }) => status.creationTime);
    const restore = (...more) => asTeam("volumes", "restore", "default/db", `--at=${at}`, "--to=old", ...more);
    const planned = JSON.parse((await restore("--dry-run", "-o", "json")).stdout);
    expect(planned).toMatchObject({ exitCode: 0, dryRun: true, restores: [{ claim: "old", of: "db", time: at }] });
    expect(await local.readClaim("old")).toBeUndefined();
    expect(await restore()).toMatchObject({ code: 0, stdout: expect.stringContaining("Restored 1 claim.") });
    expect([await head("old"), await head("db")]).toEqual(["two", "bad"]);
    await local.deleteClaim("old");
  });

  test("a snapshot that is taken by hand is restored by its name", async () => {
    const volumes = (...args) => zea(["volumes", ...args, `--kubeconfig=${local.kubeconfig}`]);
    await head("logs", "now");
    expect(await volumes("snapshot", "default/logs", "--name=by-hand")).toMatchObject({ code: 0, stderr: "" });
    await head("logs", "bad");
    expect(await volumes("restore", "default/logs", "--snapshot=by-hand", "--to=then")).toMatchObject({ code: 0 });
    expect(await head("then")).toBe("now");
    await local.deleteClaim("then");
    await local.kubectl("delete", "volumesnapshot/by-hand", `--namespace=${namespace}`);
  });

  test("into a class that waits for a pod, a restore says so", async () => {
    await local.storageClass("late");
    const { code, stdout } = await zea([
      "volumes",
      "restore",
      "default/db",
      "--to=late",
      "--class=late",
      `--kubeconfig=${local.kubeconfig}`,
    ]);
    expect([code, stdout]).toEqual([0, expect.stringContaining("Start the pods of late.")]);
    await local.deleteClaim("late");
  });

  test("a wrong node is refused before a claim is made, and a namespace without schedules is named", async () => {
    const admin = (...args) => zea([...args, `--kubeconfig=${local.kubeconfig}`]);
    expect(await admin("volumes", "restore", "default/db", "--to=lost", "--node=typo")).toMatchObject({
      code: 1,
      stderr: expect.stringContaining("there is no node typo"),
    });
    expect(await local.readClaim("lost")).toBeUndefined();
    expect((await admin("schedules", "typo")).stdout).toContain("no VolumeSchedule in namespace typo.");
  });

  test("runs that were missed while the controller was dead are made up once", async () => {
    await controller.stop("SIGKILL");
    const past = timestamp(Date.now() - 5 * 365 * 86_400_000);
    const status = { lastScheduleTime: past, nextScheduleTime: past };
    await local.client.patch(SCHEDULES, { name: "nightly", namespace, subresource: "status" }, "merge", { status });
    const { problems } = JSON.parse((await zea(["status", "-o", "json", `--kubeconfig=${local.kubeconfig}`])).stdout);
    expect(problems).toContainEqual(expect.objectContaining({ name: "default/nightly", reason: "ScheduleOverdue" }));

    await head("db", "end");
    const created = async () =>
      (await local.writesBy(protect.account.user)).filter(
        ({ resource, code }) => resource === "volumesnapshots" && code === 201,
      ).length;
    const [before, { lastSuccessfulTime }] = [await created(), await statusOf("nightly")];
    await restart();
    await until(async () => (await statusOf("nightly")).lastScheduleTime !== past);
    await restart();
    await poll(async () => (await statusOf("nightly")).lastSuccessfulTime).not.toBe(lastSuccessfulTime);
    await poll(async () => (await snapshots()).length).toBe(4);
    expect((await created()) - before).toBeLessThanOrEqual(2);
  });

  test("a bad cron line shows in the command, in the status and in the metrics that the alerts read", async () => {
    await local.client.create(schedule("typo", { schedule: "0 25 * * *" }));
    expect(await asTeam("schedules", "run", "default/typo")).toMatchObject({
      code: 1,
      stderr: expect.stringContaining("spec.schedule"),
    });
    expect((await asTeam("schedules", namespace)).code).toBe(2);
    const scrape = await (await fetch(controller.metricsUrl)).text();
    expect(scrape).toContain('zea_schedule_failing{schedule="default/typo"} 1');
    expect(scrape).toContain('zea_schedule_failing{schedule="default/nightly"} 0');
    expect(lacking(/^zea_(schedule|protect)_/, scrape)).toEqual([]);
  });

  test("a run warns of a misspelt target, and its backup follows when that is corrected", async () => {
    const ref = { name: "nightly", namespace };
    const backUpTo = (targetName) =>
      local.client.patch(SCHEDULES, ref, "merge", {
        spec: { backup: targetName && { targetName, keep: { last: 1 } } },
      });
    const targets = async () => (await local.client.list(BACKUPS, { namespace })).map(({ spec }) => spec.targetName);
    await backUpTo("typo");
    const { stdout } = await asTeam("schedules", "run", "default/nightly");
    expect(stdout).toMatch(/backup is not done yet.*warning: The BackupTarget typo is not ready/s);
    await backUpTo("right");
    await poll(targets).toEqual(["right", "right"]);
    await backUpTo(null);
    await poll(async () => [await targets(), (await snapshots()).length]).toEqual([[], 4]);
  });

  test("with the schedule and every claim deleted, the snapshots stay and give the namespace back", async () => {
    await local.kubectl("delete", "volumeschedules,persistentvolumeclaims", "--all", `--namespace=${namespace}`);
    await poll(() => local.onDisk("a").length).toBe(4);
    expect(await asTeam("volumes", "restore", namespace, "--all", "--yes")).toMatchObject({
      code: 0,
      stdout: expect.stringContaining("Restored 2 claims."),
    });
    expect(await head("db")).toBe("end");
  });

  test.skipIf(!ZEA_TEST_LONG)("a schedule runs by the clock, on the minute", async () => {
    await local.client.create(schedule("minutely", { schedule: "* * * * *" }));
    const ran = async () => (await statusOf("minutely"))?.lastSuccessfulTime;
    const [time, { metadata }] = [await until(ran, { timeoutMs: 150_000 }), await local.get("volumeschedule/minutely")];
    expect(time.slice(0, 16) > metadata.creationTimestamp.slice(0, 16)).toBe(true);
    await local.client.patch(SCHEDULES, metadata, "merge", { spec: { suspend: true } });
    await poll(async () => (await statusOf("minutely")).conditions[0].reason).toBe("ScheduleSuspended");
    await local.client.delete(SCHEDULES, metadata);
  });

  const count = ZEA_TEST_LONG ? 1_000 : 50;
  test(`${count} schedules cause no writes between runs, even at a restart`, async () => {
    const names = Array.from({ length: count }, (_, index) => `many-${index}`);
    await inBatches(names, (name) => local.client.create(schedule(name)));
    const reported = async () => (await local.client.list(SCHEDULES)).filter(({ status }) => status).length;
    await expect.poll(reported, { interval: count * 5, timeout: 240_000 }).toBe(count);
    const before = await writes();
    // The queue has been worked off once it has reached the last of them, which alone has something to write.
    const last = names.sort().at(-1);
    await controller.stop();
    await local.client.patch(SCHEDULES, { name: last, namespace }, "merge", { spec: { suspend: true } });
    await restart();
    await poll(async () => (await statusOf(last)).conditions[0].reason).toBe("ScheduleSuspended");
    expect((await writes()) - before).toBe(1);
  });
});
