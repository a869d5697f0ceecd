import { apiVersion } from "../src/api/fields.ts";
import { evacuationAnnotations } from "../src/decide/removal/workloads.ts";
import { timestamp } from "../src/kube/model/object.ts";
import { CSI_DRIVER } from "../src/render/names.ts";
import { freePort, loopback } from "../src/sandbox/loopback.ts";
import { simulatePoolBackend } from "../src/sandbox/simulated-hardware.ts";
import { makeVolumes, pausingIo, startFront, unused } from "./drain-linstor.ts";
import { type Bed, configuration, nodeName, startBed } from "./operator-bed.ts";
import { type Bench, times } from "./suite.ts";
import { CLASS, objectsOf, store } from "./volume-objects.ts";

export const LEAVING = times(5, nodeName);
export const CLUSTER = { name: "linstorcluster" };
export const RESTART = configuration("restart", { podTemplate: { spec: { terminationGracePeriodSeconds: 31 } } });
const POOL = { name: "pool1", lvmThinPool: {} };

export type VolumeBed = Bed & { front: Awaited<ReturnType<typeof startFront>>; volumeCount: number; etcdUrl: string };

/** An installed cluster with many volumes, half of them in use. No operator runs on it. */
export async function startVolumeBed(bench: Bench): Promise<VolumeBed> {
  const [nodeCount, volumeCount] = bench.small ? [11, 200] : [100, 10_000];
  const etcdUrl = `http://${loopback}:${await freePort()}`;
  const bed = await startBed(bench, nodeCount, [], {
    etcd: { "listen-client-urls": etcdUrl, "advertise-client-urls": etcdUrl },
    apiServer: { "etcd-servers": etcdUrl },
    ...{ audit: false, spendMemory: true },
  });
  const front = await startFront(bed.storage.url);
  const stop = (): Promise<void> => bed.stop().finally(front.stop);
  try {
    bench.progress("installing");
    const installer = await bed.startOperator({ webhook: false });
    const storageClass = { apiVersion: "storage.k8s.io/v1", kind: "StorageClass", provisioner: CSI_DRIVER };
    for (const node of times(nodeCount, nodeName)) simulatePoolBackend(bed.storage.machine(node).disks, POOL);
    await bed.apply(configuration("pools", { storagePools: [POOL] }));
    await bed.apply({ apiVersion, kind: "LinstorCluster", metadata: CLUSTER, spec: {} });
    await bed.apply({ ...storageClass, metadata: { name: CLASS } });
    await bed.until("the satellites", () => bed.configured() === nodeCount);
    await installer.stop();

    bench.progress("storing the volumes");
    const isUsed = (index: number): boolean => index < volumeCount / 2;
    const volumes = makeVolumes(volumeCount, nodeCount)
      .map(pausingIo)
      .map((one, index) => (isUsed(index) ? one : unused(one)));
    front.state.volumes = volumes;
    await store(
      etcdUrl,
      volumes.flatMap((one, index) => objectsOf(one, index, isUsed(index), awaitingReattach(one.nodes))),
    );
    return { ...bed, front, volumeCount, etcdUrl, stop };
  } catch (error) {
    await stop();
    throw error;
  }
}

/** The marks of evacuations that wait for pods to move, with a deadline that the run does not reach. */
function awaitingReattach(nodes: string[]): object {
  const marks = nodes.filter((node) => LEAVING.includes(node)).map(evacuationAnnotations);
  const later = timestamp(Date.now() + 3_600_000);
  return Object.assign({}, ...marks.map(({ wasAttached, since }) => ({ [wasAttached]: "true", [since]: later })));
}
