/** The built agent against a real API server, under its own role and admission policy. Only `drbdsetup` is simulated. */
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as pause } from "node:timers/promises";
import { describe, expect, test, vi } from "vitest";
import { kinds } from "../../src/kube/resources.ts";
import { loadScenario, prefixed, scenarios, useIn } from "../drbd/recordings.ts";
import { failoverPolicy } from "../install/failover-policy.ts";
import { startTestControlPlane, until, useResource } from "../support/control-plane.ts";
import { program, zea } from "../support/programs.ts";
import { startBed } from "./bed.ts";
import { boundVolume, inUse, LOST_QUORUM } from "./objects.ts";

vi.setConfig({ maxConcurrency: 10, testTimeout: 400_000 });

const bed = useResource(async () => {
  const plane = await startTestControlPlane();
  const started = await startBed(plane, program("failover"));
  await started.apply(await failoverPolicy("default"));
  return { ...started, plane, stop: () => started.stop().then(plane.stop) };
});
const slowly = { intervalMs: 250, timeoutMs: 180_000 };
/** Pauses in a recording are cut to this, which is longer than the agents wait. */
const LONGEST_PAUSE_MS = 1_500;

/** A recording on nodes of its own. Pods are wherever it has a Primary. */
async function stage(name: string, prefix: string, args: string[] = [], podOptions = {}) {
  const { moments, nodes, show, resources } = loadScenario(name, prefixed(prefix));
  const drbd = new Map(nodes.map((node) => [node, bed.drbdsetup(node)]));
  const agents = new Map();
  for (const node of nodes) drbd.get(node).show(show);
  await Promise.all(nodes.map(bed.addNode));
  await bed.apply(...resources.flatMap((resource) => boundVolume(resource)));
  const startAgent = async (node) => agents.set(node, await bed.startAgent(node, drbd.get(node), args));

  async function play({ node, line, power }) {
    if (power === "off") {
      await agents.get(node).stop();
      drbd.get(node).reboot();
      // The clock of this node is an hour ahead, which must not keep it alive.
      await bed.lease(node, 4, new Date(Date.now() + 3_600_000));
      await pause(3_000);
    }
    if (power === "on") await bed.lease(node, 40_000);
    if (!line) return;
    const use = useIn(line);
    const pod = `${node.replace("node", "pod")}${resources.length > 1 ? resources.indexOf(use?.resource) : ""}`;
    if (use) await bed.client.delete(kinds.Pod, { name: pod, namespace: "default" }, { gracePeriodSeconds: 0 });
    if (use?.begins) await bed.addPod(pod, node, [use.resource], podOptions);
    drbd.get(node).print([line]);
    if (line.endsWith("exists -")) await startAgent(node);
  }
  return {
    nodes,
    resources,
    agents,
    drbd,
    startAgent,
    /** Plays on up to a snapshot, or to the end. */
    async playTo(snapshot?: string) {
      while (moments.length > 0 && (!snapshot || moments[0].snapshot !== snapshot)) {
        const moment = moments.shift();
        await play(moment);
        const gap = (moments[0]?.at ?? Infinity) - moment.at;
        if (gap > 0) await pause(gap > 2_000 ? LONGEST_PAUSE_MS : gap / 10);
      }
    },
    /** What was removed, by the API server's audit log and the commands that were run. */
    async removals() {
      const writes = (await bed.plane.writesBy(bed.account.user)).flatMap(({ resource, subresource, name, code }) => {
        const verb = { pods: "delete", "pods/eviction": "evict", "nodes/status": "release" }[
          [resource, subresource].filter(Boolean).join("/")
        ];
        return verb && code < 300 && name.startsWith(`${prefix}-`) ? `${verb} ${name}` : [];
      });
      const demotions = nodes.filter((node) =>
        drbd
          .get(node)
          .commands()
          .some((command) => command.startsWith("secondary")),
      );
      const all = [...writes, ...demotions.map((node) => `demote ${node}`)];
      return [...new Set(all)].map((text) => text.replace(`${prefix}-`, "")).sort();
    },
    stop: () => Promise.all([...agents.values()].map((agent) => agent.stop("SIGTERM"))),
  };
}

const KILLED = ["02-survivors-may-promote", ["delete pod-a", "release node-a"]];
const CUT_OFF = ["01-primary-suspended", ["demote node-a", "evict pod-a"]];
/** The recording waits at this snapshot for these steps. In all others nothing moves. */
const OUTCOMES = {
  "03-primary-killed": KILLED,
  "03-primary-killed-drbd-9.2": KILLED,
  "04-primary-partitioned": CUT_OFF,
  "04-primary-partitioned-drbd-9.2": CUT_OFF,
  "04b-partition-heals-unforced": ["03-healed-demoted-by-drbd", ["evict pod-a"]],
  "06b-diskless-primary-partitioned": ["01-primary-suspended", ["demote node-c", "evict pod-c"]],
  "07-io-error": ["01-primary-without-quorum", ["evict pod-a"]],
  "11-many-resources": ["01-node-a-dead", ["delete pod-a2", "delete pod-a3", "delete pod-a4", "release node-a"]],
  "12-admin-actions": ["04-forced-while-healthy", ["evict pod-a"]],
};

describe.concurrent("replayed", () => {
  test.for(scenarios.map((name, index) => [name, index]))("%s", async ([name, index], { expect }) => {
    // In these a partition heals before the timeout, or a node is dead. How busy this machine is must not decide.
    const patient = /^(03|04b|10|11)-/.test(name);
    const scene = await stage(name, `r${index}`, [
      `--fail-over-timeout=${patient ? "1h" : "1s"}`,
      "--reconcile-interval=2s",
    ]);
    const [snapshot, steps = []] = OUTCOMES[name] ?? [];
    if (snapshot) {
      await scene.playTo(snapshot);
      await until(async () => (await scene.removals()).length >= steps.length, slowly);
    }
    await scene.playTo();
    const tainted = async () => (await Promise.all(scene.nodes.map(bed.taints))).flat();
    // In 11 the node stays dead.
    await until(async () => (await tainted()).length === (name.startsWith("11") ? 1 : 0), slowly);
    expect(await scene.removals()).toEqual(steps);
    expect((await scene.stop()).filter((code) => code !== 0 && code !== "SIGKILL")).toEqual([]);
  });
});

const text = async (agent, path: string) => (await fetch(agent.url + path)).text();

describe.concurrent("on a real API server", () => {
  test("two survivors make one fail-over, with upstream's events, and count it", async ({ expect }) => {
    const scene = await stage("03-primary-killed", "twice", ["/agent", "--v=1", "--fail-over-timeout=1h"]);
    await scene.playTo("02-survivors-may-promote");
    await until(async () => (await bed.events(scene.resources[0])).length > 0, slowly);
    const { spec, status } = await bed.node("twice-node-a");
    expect(spec.taints).toEqual([{ key: LOST_QUORUM, effect: "NoSchedule", timeAdded: expect.any(String) }]);
    expect(status.volumesInUse).toBeUndefined();
    expect(await bed.events("twice-pod-a")).toMatchObject([
      {
        reportingController: "linstor.linbit.com/HighAvailabilityController",
        reason: "VolumeWithoutQuorum",
        action: "EvictedPod",
        related: { kind: "PersistentVolume", name: scene.resources[0] },
      },
    ]);
    const metrics = (
      await Promise.all(["b", "c"].map((node) => text(scene.agents.get(`twice-node-${node}`), "/metrics")))
    ).join();
    expect(metrics.match(/decisions_total{step="release",result="done"} 1/g)).toHaveLength(1);
    expect(metrics).toContain('zea_failover_duration_seconds_count{how="release"} 1');
    await scene.stop();
  });

  test("an exempt pod keeps its attachment, and has one event from two survivors", async ({ expect }) => {
    const metadata = { annotations: { "drbd.linbit.com/ignore-fail-over": "" } };
    const scene = await stage("03-primary-killed", "exempt", [], { metadata });
    await scene.playTo("02-survivors-may-promote");
    for (const node of ["b", "c"])
      await until(() => scene.agents.get(`exempt-node-${node}`).log().includes("FailOverSkipped"), slowly);
    await until(async () => (await bed.events("exempt-pod-a")).length > 0, slowly);
    await scene.stop();
    expect(await bed.events("exempt-pod-a")).toMatchObject([{ note: expect.stringContaining("ignore-fail-over") }]);
    expect((await bed.node("exempt-node-a")).status.volumesInUse).toEqual([inUse(scene.resources[0])]);
    expect([await scene.removals(), await bed.taints("exempt-node-a")]).toEqual([[], []]);
  });

  test("a disruption budget's refusal is told on the pod, and the eviction follows its end", async ({ expect }) => {
    const labels = { app: "guarded" };
    const budget = {
      apiVersion: "policy/v1",
      kind: "PodDisruptionBudget",
      metadata: { name: "guard", namespace: "default" },
    };
    await bed.apply({ ...budget, spec: { minAvailable: 1, selector: { matchLabels: labels } } });
    const scene = await stage(
      "04-primary-partitioned",
      "budget",
      ["--fail-over-timeout=0s", "--grace-period-seconds=7"],
      { metadata: { labels } },
    );
    await scene.playTo("01-primary-suspended");
    const [event] = await until(
      async () => (await bed.events("budget-pod-a")).length > 0 && bed.events("budget-pod-a"),
      slowly,
    );
    expect([event.action, await scene.removals()]).toEqual(["DisruptionBudget", []]);
    await bed.plane.kubectl("delete", "pdb", "guard");
    expect(await until(async () => (await bed.pod("budget-pod-a")).metadata.deletionGracePeriodSeconds, slowly)).toBe(
      7,
    );
    await scene.stop();
  });

  test("--dry-run logs and counts the steps, and writes nothing", async ({ expect }) => {
    const scene = await stage("03-primary-killed", "dry", ["--dry-run", "--fail-over-timeout=1h"]);
    await scene.playTo("02-survivors-may-promote");
    const agent = scene.agents.get("dry-node-b");
    await until(() => /"step":"delete".*"name":"dry-pod-a".*would act/.test(agent.log()), slowly);
    expect(await text(agent, "/metrics")).toContain('{step="delete",result="dry-run"} 1');
    await scene.stop();
    expect((await bed.plane.writesBy(bed.account.user)).filter(({ name }) => name?.startsWith("dry-"))).toEqual([]);
  });

  test("unreadable state moves nothing and fails /healthz, and the agent recovers", async ({ expect }) => {
    const scene = await stage("03-primary-killed", "blind", ["--fail-over-timeout=1h"]);
    await scene.playTo("01-primary-writing");
    const fault = (script) => {
      for (const each of scene.drbd.values()) writeFileSync(join(each.folder, "before"), script);
    };
    fault('if [ "$1" = show ]; then echo \'[{"shared-secret": hunter2\'; exit 0; fi');
    await scene.playTo("02-survivors-may-promote");
    const agent = scene.agents.get("blind-node-b");
    await until(async () => (await fetch(`${agent.url}/healthz`)).status === 500, slowly);
    expect(await text(agent, "/metrics")).toContain("zea_failover_drbd_trusted 0");
    expect(await scene.removals()).toEqual([]);
    fault("");
    await until(async () => (await scene.removals()).length === 2, slowly);
    await until(async () => (await text(agent, "/healthz")) === "ok", slowly);
    expect(agent.log()).not.toContain("hunter2");
    await scene.stop();
  });

  test("every flag of Piraeus's agent is accepted", async ({ expect }) => {
    await bed.addNode("flags");
    const args =
      `/agent -v=3 --drbd-status-interval=5s --reconcile-interval 10s --fail-over-timeout=5s --operations-timeout=0
      --resync-interval=15m --grace-period-seconds=10 --node-name=flags --satellite-pod-label=app=sat --fail-over-unsafe-pods
      --disable-node-taints=false --request-timeout=0 --context=zea-sandbox --namespace=x`.split(/\s+/);
    const agent = await bed.startAgent("flags", bed.drbdsetup("flags"), args);
    expect(await text(agent, "/healthz")).toBe("ok");
    expect(await agent.stop("SIGTERM")).toBe(0);
  });

  test.for([
    [["--fail-over-timeout=5"], /--fail-over-timeout.*Write a duration/],
    [["--pod-selector=a b"], /--pod-selector.*Write a label selector/],
    [["--grace-period-seconds=-1"], /whole number/],
    [["/agent"], /--node-name or NODE_NAME/],
  ])("zea failover %j is refused with a remedy", async ([args, message], { expect }) => {
    expect(await zea(["failover", ...args], { env: {} })).toMatchObject({
      code: 1,
      stderr: expect.stringMatching(message),
    });
  });
});

test("hazards 9 and 11: without the API server it stays live and says so; after closed watches it still acts", async () => {
  const scene = await stage("03-primary-killed", "outage", ["--fail-over-timeout=1h"]);
  await scene.playTo("01-primary-writing");
  await scene.agents.get("outage-node-c").stop();
  const agent = scene.agents.get("outage-node-b");
  await bed.plane.restartApiServer(async () => {
    await until(async () => (await text(agent, "/metrics")).includes("zea_failover_api_reachable 0"), slowly);
    const late = await bed.startAgent("late", bed.drbdsetup("late"), [], false);
    const health = await until(() => fetch(`${late.url}/healthz`), slowly);
    expect([health.status, await health.text()]).toEqual([200, expect.stringContaining("Kubernetes: ")]);
    expect((await fetch(`${agent.url}/readyz`)).status).toBe(503);
  });
  await until(async () => (await fetch(`${agent.url}/readyz`)).ok, slowly);
  await scene.playTo("02-survivors-may-promote");
  await expect.poll(scene.removals, { interval: 250 }).toEqual(KILLED[1]);
});
