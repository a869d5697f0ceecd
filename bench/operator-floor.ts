import { tokenAccess } from "../src/kube/access.ts";
import { KubeClient } from "../src/kube/client.ts";
import type { KubeObject } from "../src/kube/model/object.ts";
import { kinds } from "../src/kube/resources.ts";
import { LinstorClient } from "../src/linstor/client.ts";
import { POOL_BACKEND } from "../src/linstor/model/properties.ts";
import { PORT } from "../src/render/names.ts";
import { inBatches } from "../src/sandbox/context.ts";
import { currentlyReady } from "../src/sandbox/nodes/pod-status.ts";
import { type Bed, startBed } from "./operator-bed.ts";
import { type Bench, secondsFor } from "./suite.ts";

/** What the operator wrote for one node. */
export type NodeWork = { satellite: KubeObject; objects: KubeObject[] };

export type Floor = { seconds: number; writes: number; requests: number };

export async function workDoneIn({ client, namespace, satellites }: Bed): Promise<NodeWork[]> {
  const work = new Map(satellites.list().map((satellite) => [satellite.metadata.uid, { satellite, objects: [] }]));
  for (const resource of [kinds.ConfigMap, kinds.DaemonSet]) {
    for (const object of await client.list<object>(resource, { namespace })) {
      const owner: NodeWork | undefined = work.get(object.metadata.ownerReferences?.[0]?.uid ?? "");
      owner?.objects.push(object);
    }
  }
  return [...work.values()];
}

/** On a fresh bed, writes the same objects once each, and registers each node and its pool. It decides nothing. */
export async function measureFloor(bench: Bench, work: NodeWork[]): Promise<Floor> {
  const bed = await startBed(bench, work.length);
  const { plane, operatorAccount, storage } = bed;
  const client = new KubeClient(tokenAccess(plane.url, plane.ca, operatorAccount.token));
  const linstor = new LinstorClient({ urls: storage.url, qps: 0 });
  const manager = "floor";
  const bare = ({ metadata: { name, namespace, labels }, status: _, ...rest }: KubeObject) =>
    ({ ...rest, metadata: { name, namespace, labels } }) as KubeObject;

  const addresses = new Map<string | undefined, string | undefined>();
  bed.pods.informer.onChange(
    (pod) => pod && currentlyReady(pod) && addresses.set(pod.spec?.nodeName, pod.status?.podIP),
  );
  try {
    const seconds = await secondsFor(async () => {
      await inBatches(work, async ({ satellite, objects }) => {
        await Promise.all([satellite, ...objects].map((object) => client.apply(bare(object), { manager })));
      });
      await inBatches(work, async ({ satellite }) => {
        const { name } = satellite.metadata;
        const address = String(await bed.until("a satellite pod", () => addresses.get(name)));
        const connection = { satellite_port: PORT.secureSatellite, satellite_encryption_type: "SSL" } as const;
        await linstor.createNode({ name, net_interfaces: [{ name: "default-ipv4", address, ...connection }] });
        const props = { [POOL_BACKEND]: "/var/lib/linstor-pools/pool1" };
        await linstor.createPool(name, { storage_pool_name: "pool1", provider_kind: "FILE", props });
        const { conditions, ...status } = satellite.status as { conditions: object[] };
        const current = conditions.map((condition) => ({ ...condition, observedGeneration: 1 }));
        const body = { status: { ...status, conditions: current } };
        await client.patch(bed.satellites.resource, { name, subresource: "status" }, "merge", body);
      });
      await bed.until("every status", () => bed.configured() === work.length);
    });
    const writes = (await plane.writesBy(operatorAccount.user)).length;
    return { seconds, writes, requests: storage.linstor.requestCount };
  } finally {
    client.close();
    linstor.close();
    await bed.stop();
  }
}
