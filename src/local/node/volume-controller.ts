/** The node's controller for LogicalVolumes. */

import type { Registry } from "prom-client";
import type { LocalNames } from "../../api/local-names.ts";
import { type LogicalVolume, volumeIdOf } from "../../api/logical-volume.ts";
import type { KubeClient, Scope } from "../../kube/client.ts";
import { hasStatus } from "../../kube/errors.ts";
import { Informer } from "../../kube/informer.ts";
import { WorkQueue } from "../../kube/queue.ts";
import { backoffMs, sleep, systemClock } from "../../runtime/clock.ts";
import { messageOf } from "../../runtime/errors.ts";
import type { Logger } from "../../runtime/log.ts";
import type { VolumeManager } from "../devices/manager.ts";
import { logicalVolumes } from "../protocol.ts";
import { type Inventory, inventoryOf } from "./inventory.ts";
import { registerStorageMetrics } from "./metrics.ts";
import { reconcileVolume } from "./reconcile.ts";
import { keepRecords } from "./records.ts";
import { publishStorageReport } from "./storage-report.ts";
import { publishUsage } from "./usage-report.ts";

export type VolumeControllerOptions = {
  client: KubeClient;
  names: LocalNames;
  nodeName: string;
  podUid?: string | undefined;
  manager: VolumeManager;
  fileSystemBytes?: Map<string, number>;
  log: Logger;
  registry: Registry;
};

/** Makes, grows and removes this node's volumes, and reports its storage, until `signal` aborts. It never rejects. */
export async function runVolumeController(options: VolumeControllerOptions, signal: AbortSignal): Promise<void> {
  const { client, names, nodeName, manager, log, registry } = options;
  let orphans: Inventory["orphans"] = [];
  registerStorageMetrics(registry, nodeName, manager, () => orphans);

  const [scope] = await Promise.all([ownScope(options, signal), manager.refresh()]);
  const objects = new Informer<LogicalVolume>(client, logicalVolumes(names), {
    ...scope,
    log,
    index: ({ spec }) => spec.nodeName,
  });
  const queue = new WorkQueue({
    // Enough to fill the next batch of LVM commands while the statuses from the last batch are written.
    concurrency: 32,
    async work(name) {
      const object = objects.get(name);
      return object?.spec.nodeName === nodeName ? reconcileVolume(object, { ...options, objects, signal }) : "onChange";
    },
    onError(name, error) {
      if (!hasStatus(error, 404, 409)) log.warn({ name, error: messageOf(error) }, "cannot update a LogicalVolume");
    },
  });

  let present = new Set<string>();
  function takeInventory(): Inventory {
    const status = manager.status();
    const own = objects.indexed(nodeName);
    // Requeue each volume that has vanished or come back, for example with its disk, to update its status.
    const before = present;
    present = new Set(status.classes.flatMap(({ volumes }) => volumes.map(({ id }) => id)));
    for (const object of own) {
      const id = volumeIdOf(object);
      if (id && before.has(id) !== present.has(id)) queue.add(object.metadata.name, "routine");
    }
    const inventory = inventoryOf(status, own, names);
    orphans = inventory.orphans;
    return { ...inventory, report: { ...inventory.report, podUid: options.podUid } };
  }

  const reporter = publishStorageReport({ ...options, takeInventory }, signal);
  const records = keepRecords({ manager, log, own: () => objects.indexed(nodeName) });
  manager.onChange(reporter.update);
  manager.onChange(records.update);
  objects.onChange((now, before) => {
    if ((now ?? before)?.spec.nodeName !== nodeName) return;
    if (now) queue.add(now.metadata.name, !before && now.status?.volumeID ? "routine" : "urgent");
    reporter.update();
    records.update();
  });
  // Wait for the first list. Before it, every volume would look like an orphan.
  const work = (): Promise<unknown> =>
    Promise.all([
      queue.run(signal),
      reporter.run(),
      records.run(signal),
      publishUsage({ ...options, objects }, signal),
    ]);
  await Promise.all([objects.run(signal), objects.synced.then(work)]);
}

/** Only this node's objects, unless the CRD is TopoLVM's or Kubernetes is older than 1.31, which cannot select them. */
async function ownScope(
  { client, names, nodeName, log }: VolumeControllerOptions,
  signal: AbortSignal,
): Promise<Scope> {
  const scope = { fieldSelector: `spec.nodeName=${nodeName}` };
  for (let failures = 1; !signal.aborted; failures++) {
    try {
      await client.pages(logicalVolumes(names), scope, { signal }).next();
      break;
    } catch (error) {
      if (hasStatus(error, 400)) {
        log.warn("watching the LogicalVolumes of all nodes; apply `zea crds` on Kubernetes 1.31 or later to end that");
        return {};
      }
      const cause = hasStatus(error, 404) ? "their CRD is not installed; apply `zea crds`" : messageOf(error);
      if (failures === 1) log.warn({ error: cause }, "cannot list LogicalVolumes; trying again");
      await sleep(systemClock, backoffMs(failures, 100, 5_000), signal);
    }
  }
  return scope;
}
