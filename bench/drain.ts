import { setTimeout as sleep } from "node:timers/promises";
import { apiVersion } from "../src/api/fields.ts";
import { hasStatus } from "../src/kube/errors.ts";
import { kinds, pathOf } from "../src/kube/resources.ts";
import { guardName } from "../src/render/drain-guard.ts";
import { makeVolumes, startFront, withOneGoodCopy } from "./drain-linstor.ts";
import { type Bed, nodeName, startBed } from "./operator-bed.ts";
import { type Bench, type Row, type Suite, times, worst } from "./suite.ts";

const DRAINS = 20;
type Attempt = { seconds: number; passed: boolean; refusedForVolume: boolean };

export const drainSuite: Suite = {
  name: "drain",
  peer: "",
  method: `${DRAINS} cordoned nodes' guard pods evicted at once, each node with a last good copy; 10,000 volumes of three replicas on 100 nodes; real API server; one replica of the operator; a stand-in for LINSTOR with recorded answers`,
  async *run(bench) {
    const [nodeCount, volumeCount] = bench.small ? [DRAINS + 1, 500] : [100, 10_000];
    const bed = await startBed(bench, nodeCount);
    const front = await startFront(bed.storage.url);
    try {
      const nodes = times(DRAINS, nodeName);
      const healthy = makeVolumes(volumeCount, nodeCount);
      const lastOf = nodes.map((node) => healthy.findLast((volume) => volume.nodes[0] === node));
      front.state.volumes = healthy.map((volume) => (lastOf.includes(volume) ? withOneGoodCopy(volume) : volume));
      const { pid } = await install(bench, bed, front.url, nodeCount);
      const evictAll = (): Promise<Attempt[]> => Promise.all(nodes.map((node) => evict(bed, node)));
      for (const name of nodes)
        await bed.client.patch(kinds.Node, { name }, "merge", { spec: { unschedulable: true } });
      await sleep(5_000);

      bench.progress("draining");
      const attempts: Attempt[] = [];
      for (let round = 0; round < 3; round++) attempts.push(...(await evictAll()));
      const row = (name: string, unit: Row["unit"], value: number, atMost: number): Row => ({
        name,
        unit,
        value,
        target: { atMost },
      });
      yield row("Slowest refusal, of three rounds", "s", worst(attempts.map(({ seconds }) => seconds)), 2);
      yield row("... not refused for a volume", "", attempts.filter((one) => !one.refusedForVolume).length, 0);
      yield row(
        "... read from LINSTOR for one review",
        "MiB",
        front.state.bytesOfReviews / attempts.length / 2 ** 20,
        4,
      );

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
  const refusedForVolume = hasStatus(error, 429) && error.message.includes("pvc-");
  return { seconds: (performance.now() - start) / 1000, passed: !error, refusedForVolume };
}
