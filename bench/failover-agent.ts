import { join } from "node:path";
import { setTimeout as pause } from "node:timers/promises";
import { inBatches } from "../src/sandbox/context.ts";
import { startControlPlane } from "../src/sandbox/control-plane.ts";
import { linesOf, loadScenario } from "../test/drbd/recordings.ts";
import { startBed } from "../test/failover/bed.ts";
import { boundVolume, ownedPod } from "../test/failover/objects.ts";
import { agentsToMeasure } from "./failover-agents.ts";
import { beside, type Suite, times } from "./suite.ts";
import { cpuSeconds, peakMiB } from "./usage.ts";

const recording = "03-primary-killed";

export const failoverAgentSuite: Suite = {
  name: "failover-agent",
  peer: "piraeus-ha-controller",
  method:
    "one agent on a real API server, with one healthy replica from a simulated drbdsetup. Memory is the peak. A peer runs beside it on the same API server.",
  async *run({ binaries, dist, progress, small }) {
    const makes = agentsToMeasure();
    const scale = small ? 0.1 : 1;
    const plane = await startControlPlane({ binaries });
    const bed = await startBed(plane, join(dist, "failover.js"));
    const running = new AbortController();
    try {
      const hosts = await Promise.all(
        makes.map(async (agents, index) => {
          await bed.addNode(`node-${index}`);
          const host = (await agents(plane, bed, running.signal))(`node-${index}`);
          host.drbdsetup.show(loadScenario(recording).show);
          host.print(linesOf(recording, "01-primary-writing", "node-b.now.events2"));
          return host;
        }),
      );

      progress("a quiet minute in an empty cluster");
      const quiet = await Promise.all(
        hosts.map(async ({ drbdsetup, startAgent }) => {
          const { pid, stop } = await startAgent();
          await pause(15_000 * scale);
          const before = { cpu: cpuSeconds(pid), runs: drbdsetup.commands().length };
          await pause(60_000 * scale);
          const cpu = Number((cpuSeconds(pid) - before.cpu).toFixed(2));
          const figures = { cpu, runs: drbdsetup.commands().length - before.runs, memory: peakMiB(pid) };
          await stop("SIGTERM");
          return figures;
        }),
      );
      const empty = beside(quiet, ({ memory }) => memory, 45);
      const [cpu, runs] = [beside(quiet, ({ cpu }) => cpu, 0.03), beside(quiet, ({ runs }) => runs, 24)];
      yield { name: "A quiet minute: CPU", unit: "s", ...cpu, target: { atMost: 0.05 } };
      yield { name: "A quiet minute: child processes", unit: "", ...runs, target: { atMost: 2 } };
      yield { name: "Memory, empty cluster", unit: "MiB", ...empty, target: { atMost: 65 } };

      progress("making pods, volumes and nodes");
      const nodes = 500 * scale;
      const objects = [
        ...times(nodes, (index) => ({ apiVersion: "v1", kind: "Node", metadata: { name: `node-${index}` } })),
        ...times(1_000 * scale, (index) => boundVolume(`volume-${index}`)[0]),
        ...times(10_000 * scale, (index) => ownedPod(`pod-${index}`, `node-${index % nodes}`, [])),
      ];
      await inBatches(objects.slice(hosts.length), (object) => bed.client.create(object));
      const agents = await Promise.all(hosts.map((host) => host.startAgent()));
      await pause(35_000 * scale);
      yield {
        name: "... with 10,000 pods, 1,000 PVs and 500 Nodes",
        unit: "MiB",
        ...beside(agents, ({ pid }) => peakMiB(pid), 193),
        target: { atMost: Math.min(65, empty.value + 5), why: "65, and empty + 5" },
      };
    } finally {
      running.abort();
      await bed.stop();
      await plane.stop();
    }
  },
};
