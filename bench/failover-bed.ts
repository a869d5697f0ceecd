import { setMaxListeners } from "node:events";
import { join } from "node:path";
import { setTimeout as pause } from "node:timers/promises";
import { kinds } from "../src/kube/resources.ts";
import { createLogger } from "../src/runtime/log.ts";
import { follow, inBatches } from "../src/sandbox/context.ts";
import { startControlPlane } from "../src/sandbox/control-plane.ts";
import { runNodes } from "../src/sandbox/nodes/nodes.ts";
import { currentlyReady } from "../src/sandbox/nodes/pod-status.ts";
import { runPods } from "../src/sandbox/nodes/pods.ts";
import { DEFAULT_RATES } from "../src/sandbox/sandbox.ts";
import { until } from "../src/sandbox/until.ts";
import { runAttachments } from "../src/sandbox/volumes/attachments.ts";
import { loadScenario, type Moment, prefixed } from "../test/drbd/recordings.ts";
import { startBed } from "../test/failover/bed.ts";
import { boundVolume, podSpec, workload } from "../test/failover/objects.ts";
import type { Agents } from "./failover-agents.ts";
import type { Bench } from "./suite.ts";

export type TrialSpec = { recording: string; snapshot: string; kind: string; volumes: number; annotations?: object };

export type FailoverBed = Awaited<ReturnType<typeof startFailoverBed>>;
export type Trial = Awaited<ReturnType<FailoverBed["prepare"]>>;

const patiently = { timeoutMs: 300_000, intervalMs: 20 };

/** The real controller manager and scheduler at their defaults, with simulated kubelets and attacher. */
export async function startFailoverBed({ binaries, dist }: Bench, agents: Agents) {
  const plane = await startControlPlane({ binaries, ...DEFAULT_RATES });
  const bed = await startBed(plane, join(dist, "failover.js"));
  const running = new AbortController();
  setMaxListeners(0, running.signal);
  const hostOf = await agents(plane, bed, running.signal);
  const context = { client: bed.client, log: createLogger("error"), signal: running.signal };
  const nodes = await runNodes(context, { kubeletPort: 1, heartbeats: true });
  const pods = runPods(context, await follow(context, kinds.Pod), nodes, new Map());
  const leases = await follow(context, kinds.Lease, { namespace: "kube-node-lease" });
  const devices = { canAttach: () => true, attach() {}, open: () => true, close() {}, isStuck: () => false };
  const { attachments } = await runAttachments(context, nodes, pods, devices);
  let trials = 0;

  /** Three nodes of its own, with the workloads on the first, and the recording played up to their mount. */
  async function prepare({ recording, snapshot, kind, volumes, annotations }: TrialSpec) {
    const group = `t${++trials}`;
    const scenario = loadScenario(recording, prefixed(group));
    const [home = "", ...others] = scenario.nodes;
    const [original = ""] = scenario.resources;
    const names = Array.from({ length: volumes }, (_, index) => `${group}-v${index}`);
    const own = () => pods.informer.list().filter(({ spec }) => spec?.nodeSelector?.group === group);
    const attachedOn = (wanted: string[]) =>
      attachments.list().filter(({ spec, status }) => wanted.includes(spec.nodeName) && status?.attached).length;

    await nodes.add({ name: home, labels: { group } });
    await inBatches(names, (name) => {
      const object = workload(kind, name, { ...podSpec([name]), nodeSelector: { group } });
      Object.assign(object.spec.template.metadata, { annotations });
      return bed.apply(...boundVolume(name), object);
    });
    await until(() => own().filter(currentlyReady).length === volumes, { ...patiently, intervalMs: 200 });
    const uids = own().map(({ metadata }) => metadata.uid);
    await nodes.add(...others.map((name) => ({ name, labels: { group } })));

    const hosts = new Map(others.map((node) => [node, hostOf(node)]));
    const print = ({ node, line }: Moment) =>
      line && hosts.get(node)?.print(names.map((name) => line.replace(original, name)));
    const moments = scenario.moments.slice(
      0,
      scenario.moments.findIndex((each) => each.snapshot === snapshot),
    );
    // The fault: a power cut, or else the first sign of a lost link.
    const fault = moments.findIndex(({ power, line }) => power || line?.includes("role:Unknown"));
    moments.splice(0, fault).forEach(print);
    const [shown] = JSON.parse(scenario.show);
    for (const { drbdsetup } of hosts.values())
      drbdsetup.show(
        JSON.stringify(
          names.map((resource) => ({ ...shown, resource })),
          null,
          4,
        ),
      );
    const started = await Promise.all([...hosts.values()].map((host) => host.startAgent()));

    return {
      /** Plays the fault in real time, `afterMs` after a renewal of the Lease. Gives when node-b might promote. */
      async play(afterMs: number): Promise<number> {
        const renewal = () => leases.get(home)?.spec?.renewTime;
        const earlier = renewal();
        await until(() => renewal() !== earlier, patiently);
        await pause(afterMs);
        const offset = performance.now() - (moments[0]?.at ?? 0);
        const yes = moments.find(({ node, line }) => node === others[0] && line?.includes("may_promote:yes"));
        for (const moment of moments) {
          if (moment.line || moment.power) await pause(Math.max(0, moment.at + offset - performance.now()));
          if (moment.power) nodes.setPower(home, false);
          print(moment);
        }
        return (yes?.at ?? Number.NaN) + offset;
      },
      moved: () =>
        until(() => attachedOn(others) === volumes && performance.now(), { ...patiently, what: `${group} to move` }),
      evicted: () => !own().some(({ metadata }) => uids.includes(metadata.uid) && !metadata.deletionTimestamp),
      detached: () => attachedOn([home]) < volumes,
      stop: () => Promise.all(started.map((agent) => agent.stop("SIGTERM"))),
    };
  }

  return {
    prepare,
    async stop() {
      running.abort();
      await bed.stop();
      await plane.stop();
    },
  };
}
