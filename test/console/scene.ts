// A small shop in the sandbox, for the console's tests and its screenshot. Kubernetes, the operator and the fail-over
// agents are real. Nodes, LINSTOR and DRBD are simulated.
import { join } from "node:path";
import { historyData } from "../../src/cluster/capacity/history.ts";
import { CLUSTERS } from "../../src/cluster/kinds.ts";
import { isReady } from "../../src/decide/pods.ts";
import { isTrue } from "../../src/kube/model/conditions.ts";
import { kinds } from "../../src/kube/resources.ts";
import { POOL_HISTORY } from "../../src/render/names.ts";
import { createLogger } from "../../src/runtime/log.ts";
import { output } from "../../src/runtime/subprocess.ts";
import { installProtect } from "../../src/sandbox/protect.ts";
import { startSandbox } from "../../src/sandbox/sandbox.ts";
import { simulateDisks } from "../../src/sandbox/simulated-hardware.ts";
import { occupy } from "../../src/sandbox/simulator/space.ts";
import { startSimulatedStorage } from "../../src/sandbox/storage.ts";
import { until } from "../../src/sandbox/until.ts";
import { Listing } from "../../src/sandbox/volumes/listing.ts";
import { CUT_LABEL, runVolumes, SANDBOX_IMAGE } from "../../src/sandbox/volumes/volumes.ts";

const ZONES = { "node-1": "eu-a", "node-2": "eu-b", "node-3": "eu-c", "node-4": "eu-a" };
/** Where each starts, its size in GiB, and how much of that is written. */
const WORKLOADS = [
  ["shop", "orders", "node-1", 40, 0.55],
  ["monitoring", "metrics", "node-4", 60, 0.6],
  ["shop", "search", "node-2", 20, 0.4],
  ["billing", "ledger", "node-3", 30, 0.8],
  ["billing", "queue", "node-4", 10, 0.3],
] as const;

const piraeus = (kind, name, spec) => ({ apiVersion: "piraeus.io/v1", kind, metadata: { name }, spec });

export const pools = piraeus("LinstorSatelliteConfiguration", "pools", {
  storagePools: [{ name: "fast", lvmThinPool: {}, source: { selector: { minSize: "120Gi" } } }],
});

const storageClass = {
  ...{ apiVersion: "storage.k8s.io/v1", kind: "StorageClass", metadata: { name: "replicated" } },
  provisioner: "linstor.csi.linbit.com",
  allowVolumeExpansion: true,
  volumeBindingMode: "WaitForFirstConsumer",
  parameters: { "linstor.csi.linbit.com/storagePool": "fast", "linstor.csi.linbit.com/placementCount": "2" },
};

/** A made-up week in which node-1's pool has grown by 3 GiB a day, to the 85 GiB that it holds. */
export function poolHistory(namespace: string) {
  const samples = Array.from({ length: 7 }, (_, day) => [
    Date.now() - (7 - day) * 86_400_000,
    (64 + 3 * day) * 2 ** 30,
  ]);
  const data = historyData(new Map([["replicated/node-1/fast", samples]]), Date.now());
  return { apiVersion: "v1", kind: "ConfigMap", metadata: { namespace, name: POOL_HISTORY }, data };
}

function statefulSet([namespace, name, node, gib]) {
  const preference = { matchExpressions: [{ key: "kubernetes.io/hostname", operator: "In", values: [node] }] };
  const spec = {
    affinity: { nodeAffinity: { preferredDuringSchedulingIgnoredDuringExecution: [{ weight: 100, preference }] } },
    containers: [{ name, image: "busybox:1.37", volumeMounts: [{ name: "data", mountPath: "/data" }] }],
  };
  const resources = { requests: { storage: `${gib}Gi` } };
  return {
    ...{ apiVersion: "apps/v1", kind: "StatefulSet", metadata: { name, namespace } },
    spec: {
      selector: { matchLabels: { app: name } },
      template: { metadata: { labels: { app: name } }, spec },
      volumeClaimTemplates: [
        {
          metadata: { name: "data" },
          spec: { storageClassName: "replicated", accessModes: ["ReadWriteOnce"], resources },
        },
      ],
    },
  };
}

/** Each volume has disks on its pod's node and one more, and a tie-breaker. The caller stops the scene. */
export async function startScene(binaries, dist: string) {
  const storage = await startSimulatedStorage();
  const names = Object.keys(ZONES);
  const sandbox = await startSandbox({
    ...{ binaries, storage, operatorProgram: join(dist, "operator.js"), log: createLogger("error") },
    ...{ controllers: "real", portForward: true, spendMemory: true, beforeProbe: simulateDisks(storage, () => {}) },
    nodes: names.map((name) => ({ name, labels: { "topology.kubernetes.io/zone": ZONES[name] } })),
  });
  const { client, plane, pods } = sandbox;
  const { linstor } = storage;
  async function stop() {
    await sandbox.stop();
    await storage.stop();
  }

  try {
    const mayShare = (first, node) => names.indexOf(node) !== (names.indexOf(first) + 3) % 4;
    const agentProgram = join(dist, "failover.js");
    await runVolumes(sandbox, { agentProgram, report() {}, listing: new Listing(linstor), mayShare });
    const operator = await sandbox.startOperator({ args: ["--leader-elect", `--image=${SANDBOX_IMAGE}`] });
    await installProtect({ ...sandbox, dist });
    await sandbox.apply(pools, storageClass, piraeus("LinstorCluster", "linstorcluster", {}));
    const isSetUp = async () => isTrue(await client.get(CLUSTERS, { name: "linstorcluster" }), "Ready");
    await until(isSetUp, { what: "the cluster to be Ready", timeoutMs: 200_000 });

    const resourceOf = async (namespace, name) =>
      (await client.get(kinds.PersistentVolumeClaim, { namespace, name }))?.spec.volumeName;
    async function deploy(workload) {
      const [namespace, name, , gib, share] = workload;
      await sandbox.apply(
        { apiVersion: "v1", kind: "Namespace", metadata: { name: namespace } },
        statefulSet(workload),
      );
      await until(() => isReady(pods.informer.get(`${name}-0`, namespace)), { what: `${name}-0 to run` });
      const definition = linstor.world.definitions.get(await resourceOf(namespace, `data-${name}-0`));
      for (const replica of definition.replicas) occupy(definition, replica, -1);
      definition.usedKib = Math.round(gib * share * 2 ** 20);
      for (const replica of definition.replicas) occupy(definition, replica, 1);
    }
    // A new volume counts as fully written. All at once would fill node-1's pool, and cost a replica its disk.
    for (const batch of [WORKLOADS.slice(0, 2), WORKLOADS.slice(2)]) await Promise.all(batch.map(deploy));
    const place = [`--kubeconfig=${plane.kubeconfig}`, `--to=${plane.folder}/backups/`];
    await output(process.execPath, [join(dist, "zea.js"), "backup", "create", "--skip-database", ...place]);

    const setPower = (name, on) =>
      client.patch(kinds.Node, { name }, "merge", { metadata: { labels: { [CUT_LABEL]: on ? null : "power" } } });
    const repairAfter = (after) =>
      client.patch(CLUSTERS, { name: "linstorcluster" }, "merge", { spec: { repair: { after } } });
    return { ...sandbox, linstor, operator, resourceOf, setPower, repairAfter, stop };
  } catch (error) {
    await stop();
    throw error;
  }
}
