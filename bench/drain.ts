import { setTimeout as sleep } from "node:timers/promises";
import { apiVersion } from "../src/api/fields.ts";
import { kinds, pathOf } from "../src/kube/resources.ts";
import { guardName } from "../src/render/drain-guard.ts";
import { messageOf } from "../src/runtime/errors.ts";
import { evacuatedByHand, makeVolumes, needingBothDisks, startFront, withOneGoodCopy } from "./drain-linstor.ts";
import { type Bed, nodeName, startBed } from "./operator-bed.ts";
import { type Bench, type Row, type Suite, times, worst } from "./suite.ts";
import { cpuSeconds } from "./usage.ts";

const DRAINS = 20;
type Attempt = { seconds: number; passed: boolean; answer: string };

export const drainSuite: Suite = {
  name: "drain",
  peer: "",
  method: `${DRAINS} cordoned nodes' guard pods evicted at once, three times over; 10,000 volumes of three replicas on 100 nodes; real API server; one replica of the operator; a stand-in for LINSTOR with recorded answers`,
  async *run(bench) {
    const [nodeCount, volumeCount] = bench.small ? [DRAINS + 1, 500] : [100, 10_000];
    const bed = await startBed(bench, nodeCount);
    const front = await startFront(bed.storage.url);
    try {
      const nodes = times(DRAINS, nodeName);
      const healthy = makeVolumes(volumeCount, nodeCount);
      const lastOf = nodes.map((node) => healthy.findLast((volume) => volume.nodes[0] === node));
      const { pid } = await install(bench, bed, front.url, nodeCount);
      const evictAll = (): Promise<Attempt[]> => Promise.all(nodes.map((node) => evict(bed, node)));
      for (const name of nodes)
        await bed.client.patch(kinds.Node, { name }, "merge", { spec: { unschedulable: true } });

      const cases = {
        "A last good copy": withOneGoodCopy,
        "A strict quorum": needingBothDisks,
        "A reason in the last volume read": evacuatedByHand,
      };
      for (const [name, spoil] of Object.entries(cases)) {
        bench.progress(name);
        front.state.volumes = healthy.map((volume) => (lastOf.includes(volume) ? spoil(volume) : volume));
        await sleep(5_000);
        front.state.bytesOfReviews = 0;
        const cpuBefore = cpuSeconds(pid);
        const attempts = [...(await evictAll()), ...(await evictAll()), ...(await evictAll())];
        const others = attempts.map(({ answer }) => answer).filter((answer) => !answer.includes("pvc-"));
        for (const answer of others.slice(0, 3)) bench.progress(answer);
        yield* [
          row(`${name}: slowest refusal`, "s", worst(attempts.map(({ seconds }) => seconds)), 2),
          row("... not refused for a volume", "", others.length, 0),
          row("... operator CPU for a round", "s", (cpuSeconds(pid) - cpuBefore) / 3, 2),
          row("... read from LINSTOR for one review", "MiB", front.state.bytesOfReviews / attempts.length / 2 ** 20, 4),
        ];
      }

      bench.progress("draining with the operator frozen");
      process.kill(pid, "SIGSTOP");
      const frozen = await evictAll().finally(() => process.kill(pid, "SIGCONT"));
      yield row("Passed with the operator frozen", "", frozen.filter(({ passed }) => passed).length, 0);
    } finally {
      await bed.stop();
      front.stop();
    }
  },
};

function row(name: string, unit: Row["unit"], value: number, atMost: number): Row {
  return { name, unit, value, target: { atMost } };
}

async function install({ progress }: Bench, bed: Bed, linstorUrl: string, nodeCount: number): Promise<{ pid: number }> {
  progress("installing");
  const operator = await bed.startOperator({ args: [`--linstor-url=${linstorUrl}`] });
  await bed.apply({ apiVersion, kind: "LinstorCluster", metadata: { name: "linstorcluster" }, spec: {} });
  const guards = (): number =>
    bed.pods.informer.list().filter(({ metadata }) => metadata.name.includes("guard")).length;
  await bed.until("every satellite and its guard", () => bed.configured() === nodeCount && guards() === nodeCount);
  return operator;
}

/** The request that `kubectl drain` makes for a guard pod. */
async function evict({ client, namespace }: Bed, node: string): Promise<Attempt> {
  const metadata = { name: guardName(node), namespace };
  const path = pathOf(kinds.Pod, { ...metadata, subresource: "eviction" });
  const body = { apiVersion: "policy/v1", kind: "Eviction", metadata };
  const start = performance.now();
  const error = await client.send({ method: "POST", path, body, noRetry: true, timeoutMs: 60_000 }).then(
    () => undefined,
    (reason: unknown) => reason,
  );
  return { seconds: (performance.now() - start) / 1000, passed: !error, answer: messageOf(error ?? "evicted") };
}
