// The real controller asks a simulated LINSTOR how full the pools are. No snapshot controller runs.
import { dirname } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { RUN_REQUEST } from "../../src/api/schedule.ts";
import { SCHEDULES, SNAPSHOTS } from "../../src/cluster/kinds.ts";
import { kinds } from "../../src/kube/resources.ts";
import { installProtect } from "../../src/sandbox/protect.ts";
import { piraeus, useCluster } from "../support/cluster.ts";
import { program } from "../support/programs.ts";

const cluster = useCluster({ operator: { webhook: false } });
const namespace = "default";

async function boundClaim(name) {
  const [accessModes, storage] = [["ReadWriteOnce"], { storage: "1Gi" }];
  const csi = { driver: "linstor.csi.linbit.com", volumeHandle: name };
  await cluster.apply(
    { apiVersion: "v1", kind: "PersistentVolume", metadata: { name }, spec: { accessModes, capacity: storage, csi } },
    {
      ...{ apiVersion: "v1", kind: "PersistentVolumeClaim", metadata: { name, namespace } },
      spec: { accessModes, resources: { requests: storage }, volumeName: name },
    },
  );
  const target = { name, namespace, subresource: "status" };
  await cluster.client.patch(kinds.PersistentVolumeClaim, target, "merge", { status: { phase: "Bound" } });
}

test("a volume with a replica in a nearly full thin pool gets no snapshot, and the others do", async () => {
  const storagePools = [{ name: "pool1", fileThinPool: {} }];
  await cluster.apply(
    piraeus("LinstorCluster", "linstorcluster"),
    piraeus("LinstorSatelliteConfiguration", "pool", { storagePools }),
  );
  await cluster.untilReady();
  const pools = await (await fetch(`${cluster.linstor.url}/v1/view/storage-pools?storage_pools=pool1`)).json();
  const usedKib = Math.ceil(pools[0].total_capacity * 0.86);
  cluster.linstor.volumes.add({ name: "filler", replicas: ["node-3"], sizeKib: usedKib, usedKib });
  cluster.linstor.volumes.add({ name: "roomy", replicas: ["node-1", "node-2"], tieBreaker: "node-3" });
  cluster.linstor.volumes.add({ name: "tight", replicas: ["node-2", "node-3"] });
  await Promise.all(["roomy", "tight"].map(boundClaim));

  const protect = await installProtect({ ...cluster, dist: dirname(program("zea")) });
  const controller = await protect.start([`--linstor-url=${cluster.linstor.url}`]);
  onTestFinished(() => controller.stop());
  const metadata = { name: "nightly", namespace, annotations: { [RUN_REQUEST]: "1" } };
  await cluster.apply({
    apiVersion: SCHEDULES.apiVersion,
    kind: SCHEDULES.kind,
    metadata,
    spec: { schedule: "@yearly", keep: { last: 1 } },
  });

  const snapshots = () => cluster.client.list(SNAPSHOTS);
  const spec = {
    volumeSnapshotClassName: "zea-linstor.csi.linbit.com",
    source: { persistentVolumeClaimName: "roomy" },
  };
  await expect.poll(snapshots).toMatchObject([{ spec }]);
  const target = { ...(await snapshots())[0].metadata, subresource: "status" };
  await cluster.client.patch(SNAPSHOTS, target, "merge", { status: { readyToUse: true } });
  await expect
    .poll(async () => (await cluster.client.get(SCHEDULES, metadata)).status)
    .toMatchObject({
      phase: "Failed",
      snapshots: 1,
      failures: [{ claim: "tight", message: expect.stringContaining("Thin pool pool1 on node-3 is 85% full or more") }],
    });
});
