import { createHash } from "node:crypto";
import { bytesOf } from "../../api/logical-volume.ts";
import type { KubeClient } from "../../kube/client.ts";
import { hasStatus } from "../../kube/errors.ts";
import { Informer } from "../../kube/informer.ts";
import type { Named } from "../../kube/model/object.ts";
import type { CSIStorageCapacity, StorageClass } from "../../kube/model/types.generated.ts";
import { WorkQueue } from "../../kube/queue.ts";
import { namespaced } from "../../kube/resources.ts";
import { messageOf } from "../../runtime/errors.ts";
import { quantityOf } from "../protocol.ts";
import type { Volumes } from "./volumes.ts";

type Options = { client: KubeClient; volumes: Volumes; storageClasses: Informer<StorageClass>; namespace: string };

const CAPACITIES = namespaced<CSIStorageCapacity>("storage.k8s.io/v1", "CSIStorageCapacity");
const DRIVER_LABEL = "csi.storage.k8s.io/drivername";

/** Keeps one CSIStorageCapacity for each node and each StorageClass that waits for the scheduler. */
export async function publishCapacity(options: Options, signal: AbortSignal): Promise<void> {
  const { client, volumes, storageClasses, namespace } = options;
  const { names, log } = volumes.options;
  const nodeOf = (object: CSIStorageCapacity): string => object.nodeTopology?.matchLabels?.[names.topology] ?? "";
  // The selector also finds what external-provisioner left here, whose figures would mislead the scheduler.
  const labelSelector = `${DRIVER_LABEL}=${names.driver}`;
  const published = new Informer(client, CAPACITIES, { log, namespace, labelSelector, index: nodeOf });

  function wantedOn(node: string): (CSIStorageCapacity & Named)[] {
    if (!volumes.capacity.report(node)) return [];
    return storageClasses
      .list()
      .filter((entry) => entry.provisioner === names.driver && entry.volumeBindingMode === "WaitForFirstConsumer")
      .map(({ metadata: { name: storageClassName }, parameters }) => {
        const digest = createHash("sha256").update(`${names.driver}/${storageClassName}/${node}`).digest("hex");
        const labels = { [DRIVER_LABEL]: names.driver, "csi.storage.k8s.io/managed-by": "zea" };
        return {
          apiVersion: CAPACITIES.apiVersion,
          kind: CAPACITIES.kind,
          metadata: { name: `zea-${digest.slice(0, 20)}`, namespace, labels },
          storageClassName,
          nodeTopology: { matchLabels: { [names.topology]: node } },
          capacity: quantityOf(volumes.capacity.freeBytes(node, parameters?.[names.deviceClass] ?? "")),
        };
      });
  }

  const queue = new WorkQueue({
    concurrency: 8,
    async work(node) {
      const wanted = wantedOn(node);
      for (const object of wanted) {
        const { name } = object.metadata;
        const { capacity } = object;
        const live = published.get(name);
        if (!live) published.note(await client.create(object, { signal }));
        else if (bytesOf(live.capacity) !== bytesOf(capacity)) {
          published.note(await client.patch(CAPACITIES, { name, namespace }, "merge", { capacity }, { signal }));
        }
      }
      for (const { metadata } of published.indexed(node)) {
        if (wanted.some((object) => object.metadata.name === metadata.name)) continue;
        await client.delete(CAPACITIES, { name: metadata.name, namespace }, { signal });
      }
      return "onChange";
    },
    onError(node, error) {
      if (!hasStatus(error, 404, 409)) log.warn({ node, error: messageOf(error) }, "cannot publish the capacity");
    },
  });

  const addAll = (): void => {
    for (const { metadata } of volumes.nodes.list()) queue.add(metadata.name, "routine");
  };
  published.onChange((now, before) => queue.add(nodeOf(now ?? before ?? { storageClassName: "" })));
  volumes.objects.onChange((now, before) => queue.add((now ?? before)?.spec.nodeName ?? ""), signal);
  volumes.nodes.onChange((now, before) => queue.add((now ?? before)?.metadata.name ?? ""), signal);
  volumes.capacity.pods.onChange((now, before) => queue.add((now ?? before)?.spec?.nodeName ?? ""), signal);
  storageClasses.onChange(addAll, signal);
  addAll();
  await Promise.all([published.run(signal), published.synced.then(() => queue.run(signal))]);
}
