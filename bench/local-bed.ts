import { EventEmitter, once } from "node:events";
import { bytesOf } from "../src/api/logical-volume.ts";
import { tokenAccess } from "../src/kube/access.ts";
import { KubeClient } from "../src/kube/client.ts";
import type { CSIStorageCapacity } from "../src/kube/model/types.generated.ts";
import { kinds, namespaced } from "../src/kube/resources.ts";
import { logicalVolumes } from "../src/local/volumes/protocol.ts";
import { createLogger } from "../src/runtime/log.ts";
import { follow } from "../src/sandbox/context.ts";
import { startControlPlane } from "../src/sandbox/control-plane.ts";
import { installDriver } from "../src/sandbox/machine/driver.ts";
import { runNodes } from "../src/sandbox/nodes/nodes.ts";
import { DEFAULT_RATES } from "../src/sandbox/sandbox.ts";
import { lvmLacks, privateGroup } from "../test/support/lvm.ts";
import type { Bench } from "./suite.ts";

export const GROUP_GIB = 200;
const NODE = "node-1";
const namespace = "zea-system";

export type LocalBed = Awaited<ReturnType<typeof startLocalBed>>;

/** Both real programs, with real lvm2 on a loop device and the controller manager at its default request rate. */
export async function startLocalBed({ binaries, dist }: Bench) {
  if (lvmLacks) throw new Error(`this suite needs ${lvmLacks}`);
  const cleanUps: (() => unknown)[] = [];
  async function stop(): Promise<void> {
    for (const cleanUp of cleanUps.splice(0).reverse()) await cleanUp();
  }

  try {
    const group = await privateGroup({ disksMib: [GROUP_GIB * 1024] });
    cleanUps.push(group.close);
    const { controllerManager } = DEFAULT_RATES;
    const plane = await startControlPlane({ binaries, audit: "reads too", controllerManager });
    const running = new AbortController();
    const client = new KubeClient(tokenAccess(plane.url, plane.ca, plane.token));
    cleanUps.push(plane.stop, () => client.close());
    const context = { client, log: createLogger("error"), signal: running.signal };
    const driver = await installDriver({ ...context, plane, namespace, dist });
    cleanUps.push(driver.stop, () => running.abort());

    await (await runNodes(context, { kubeletPort: 1, heartbeats: true })).add({ name: NODE });
    await client.create({
      apiVersion: kinds.StorageClass.apiVersion,
      kind: kinds.StorageClass.kind,
      metadata: { name: "local" },
      provisioner: driver.names.driver,
      volumeBindingMode: "WaitForFirstConsumer",
    });
    const config = { "device-classes": [{ name: "ssd", "volume-group": group.name, default: true, "spare-gb": 0 }] };
    const env = { LVM_SYSTEM_DIR: group.systemDir };
    const node = await driver.startNode(NODE, config, { args: ["--lvm-mode=image"], env });
    const controller = await driver.startController();

    const claims = await follow(context, kinds.PersistentVolumeClaim, { namespace: "default" });
    const volumes = await follow(context, kinds.PersistentVolume);
    const objects = await follow(context, logicalVolumes(driver.names));
    const capacities = await follow(context, namespaced<CSIStorageCapacity>("storage.k8s.io/v1", "CSIStorageCapacity"));
    const changes = new EventEmitter();
    for (const informer of [claims, volumes, objects, capacities]) informer.onChange(() => changes.emit("change"));

    return {
      group,
      node,
      controller,
      claims,
      volumes,
      objects,
      stop,
      freeGiB: (): number => bytesOf(capacities.list()[0]?.capacity) / 2 ** 30,
      /** Looks after each watch event, so no polling interval is in the figures. */
      async until(condition: () => boolean): Promise<void> {
        const signal = AbortSignal.any([AbortSignal.timeout(300_000), node.crashed, controller.crashed]);
        while (!condition()) await once(changes, "change", { signal });
      },
      createClaim: (name: string) =>
        client.create({
          apiVersion: "v1",
          kind: "PersistentVolumeClaim",
          metadata: { name, namespace: "default", annotations: { "volume.kubernetes.io/selected-node": NODE } },
          spec: {
            storageClassName: "local",
            accessModes: ["ReadWriteOnce"],
            resources: { requests: { storage: "1Gi" } },
          },
        }),
      deleteClaim: (name: string) => client.delete(kinds.PersistentVolumeClaim, { name, namespace: "default" }),
      /** Of both programs so far, by the audit log, leases aside. */
      async requests(): Promise<{ all: number; writes: number }> {
        const logged = await Promise.all(Object.values(driver.accounts).map(({ user }) => plane.writesBy(user)));
        const counted = logged.flat().filter(({ resource }) => resource !== "leases");
        return { all: counted.length, writes: counted.filter(({ verb }) => !/^(get|list|watch)$/.test(verb)).length };
      },
    };
  } catch (error) {
    await stop();
    throw error;
  }
}
