import { SUMMARY_ANNOTATION } from "../src/api/claim-summary.ts";
import { largestNodeLoss } from "../src/cluster/capacity/node-loss.ts";
import { replicatedStores } from "../src/cluster/capacity/replicated-stores.ts";
import { volumeUsages } from "../src/cluster/capacity/usage.ts";
import { type ClusterState, emptyState } from "../src/cluster/state.ts";
import { SummaryPublisher } from "../src/cluster/summaries/publisher.ts";
import type { KubeClient } from "../src/kube/client.ts";
import type { Informer } from "../src/kube/informer.ts";
import type { Named } from "../src/kube/model/object.ts";
import type { PersistentVolumeClaim } from "../src/kube/model/types.generated.ts";
import { nodeSchema, poolSchema, resourceDefinitionSchema, resourceSchema } from "../src/linstor/model/objects.ts";
import { observeVolumes } from "../src/operator/controllers/summaries/plan.ts";
import { CSI_DRIVER } from "../src/render/names.ts";
import { systemClock as clock, sleep } from "../src/runtime/clock.ts";
import { createLogger } from "../src/runtime/log.ts";
import { makeVolumes } from "./drain-linstor.ts";
import { nodeName } from "./operator-bed.ts";
import { type Row, type Suite, times } from "./suite.ts";

const VOLUMES = 10_000;

function largeCluster(): ClusterState {
  const made = makeVolumes(VOLUMES, 100);
  const resources = made.flatMap(({ replicas }) => replicas.map((text) => resourceSchema.parse(JSON.parse(text))));
  const names = times(100, nodeName);
  const storage_pool_name = resources[0]?.volumes[0]?.storage_pool_name;
  const pool = { storage_pool_name, provider_kind: "LVM_THIN", total_capacity: 2 ** 30, free_capacity: 2 ** 29 };
  return {
    ...emptyState("zea"),
    resources,
    definitions: made.map(({ definition }) => resourceDefinitionSchema.parse(JSON.parse(definition))),
    resourceGroups: [{ name: "DfltRscGrp", props: {} }],
    ...{ linstorProperties: {}, linstorSnapshots: [], storageClasses: [] },
    linstorNodes: names.map((name) => nodeSchema.parse({ name, type: "SATELLITE", connection_status: "ONLINE" })),
    pools: names.map((node_name) => poolSchema.parse({ ...pool, node_name })),
    pvs: made.map(({ name }, index) => ({
      ...{ apiVersion: "v1", kind: "PersistentVolume", metadata: { name, uid: name, resourceVersion: "1" } },
      spec: {
        capacity: { storage: "1Gi" },
        csi: { driver: CSI_DRIVER, volumeHandle: name },
        claimRef: { name, namespace: `team-${index % 200}`, uid: name },
      },
    })),
  };
}

function cpuSecondsFor(work: () => void): number {
  const before = process.cpuUsage();
  work();
  const { user, system } = process.cpuUsage(before);
  return (user + system) / 1e6;
}

export const capacitySuite: Suite = {
  name: "capacity",
  peer: "",
  method: "the operator's own functions on recorded answers for 10,000 volumes on 100 nodes; the claims are in memory",
  async *run(): AsyncIterable<Row> {
    const state = largeCluster();
    const annotations = new Map<string, Record<string, string>>();
    let writes = 0;
    const client = {
      patch: async (_: unknown, { name }: { name: string }, __: string, patch: Named) => ({
        metadata: { ...patch.metadata, name },
      }),
    };
    const claims = {
      get: (name: string) => ({ metadata: { name, uid: name, annotations: annotations.get(name) } }),
      note({ metadata }: Named) {
        annotations.set(metadata.name, metadata.annotations ?? {});
        writes++;
      },
    };
    const running = new AbortController();
    const publisher = new SummaryPublisher({
      client: client as unknown as KubeClient,
      claims: claims as unknown as Informer<PersistentVolumeClaim>,
      term: { signal: running.signal, assertLeading() {} },
      ...{ isCurrent: () => true, log: createLogger("error"), clock },
    });
    async function pass(): Promise<{ seconds: number; written: number }> {
      const start = writes;
      const seconds = cpuSecondsFor(() =>
        publisher.publish(observeVolumes(state, volumeUsages(state, replicatedStores(state)))),
      );
      for (let last = -1; last !== writes; await sleep(clock, 200)) last = writes;
      return { seconds, written: writes - start };
    }

    if ((await pass()).written !== VOLUMES) throw new Error("not every claim got its summary");
    const longest = Math.max(...[...annotations.values()].map((one) => one[SUMMARY_ANNOTATION]?.length ?? 0));
    yield { name: "Characters in a summary", unit: "", value: longest, target: { atMost: 1_024 } };
    const quiet = await pass();
    yield { name: "CPU for a quiet minute's pass", unit: "s", value: quiet.seconds, target: { atMost: 1 } };
    yield { name: "Writes in it", unit: "", value: quiet.written, target: { atMost: 0 } };
    const rehearsal = cpuSecondsFor(() => largestNodeLoss(state, replicatedStores(state)));
    yield { name: "CPU to rehearse the loss of a node", unit: "s", value: rehearsal, target: { atMost: 1 } };
    for (const one of state.resources ?? []) if (one.node_name === nodeName(0)) one.state = undefined;
    const { written } = await pass();
    yield { name: "Writes when a node with 300 replicas dies", unit: "", value: written, target: { atMost: 300 } };
    running.abort();
  },
};
