import type { LocalNames } from "../../api/local-names.ts";
import { reportOf, withSteadyUsage } from "../../api/storage-report.ts";
import type { KubeClient } from "../../kube/client.ts";
import { hasStatus } from "../../kube/errors.ts";
import { EventRecorder } from "../../kube/events.ts";
import { Informer } from "../../kube/informer.ts";
import { type Next, WorkQueue } from "../../kube/queue.ts";
import { kinds } from "../../kube/resources.ts";
import { systemClock } from "../../runtime/clock.ts";
import { messageOf } from "../../runtime/errors.ts";
import type { Logger } from "../../runtime/log.ts";
import { quantityOf } from "../protocol.ts";
import type { Inventory } from "./inventory.ts";

type Options = { client: KubeClient; names: LocalNames; nodeName: string; log: Logger; takeInventory: () => Inventory };

/**
 * Changes to free bytes alone are delayed and merged: each write to a Node reaches all of its watchers, and Zea does
 * not read them.
 */
const FREE_BYTES_DELAY_MS = 2_000;
/** Well within the pod's termination grace period. */
const WITHDRAW_MS = 3_000;

/** Keeps the storage report and TopoLVM's capacity annotations on this Node, also after it has registered anew. */
export function publishStorageReport(
  options: Options,
  signal: AbortSignal,
): { update(): void; run(): Promise<unknown> } {
  const { client, names, nodeName: name, log, takeInventory } = options;
  const nodes = new Informer(client, kinds.Node, {
    log,
    fieldSelector: `metadata.name=${name}`,
    trim: ({ apiVersion, kind, metadata }) => ({
      apiVersion,
      kind,
      metadata: { ...metadata, managedFields: undefined },
    }),
  });
  const events = new EventRecorder({ client, log, controller: "zea.piraeus.io/local-node", instance: name });
  let knownOrphans = new Set<string>();
  let dueAt: number | undefined;

  async function publish(): Promise<Next> {
    const { report, capacities, orphans } = takeInventory();
    const node = nodes.get(name);
    if (!node) return "onChange";
    for (const { id, deviceClass, sizeBytes } of orphans.filter((orphan) => !knownOrphans.has(orphan.id))) {
      const message = `Volume ${id} (${quantityOf(sizeBytes)} in ${deviceClass}) has no LogicalVolume. Its data is kept.`;
      log.warn({ volume: id, deviceClass, sizeBytes }, "found an orphan; its data is kept");
      events.record(node, { type: "Warning", reason: "OrphanedVolume", message, once: id }, signal);
    }
    knownOrphans = new Set(orphans.map(({ id }) => id));

    const live = node.metadata.annotations ?? {};
    const stale = Object.keys(live).filter((key) => key.startsWith(names.capacityPrefix));
    const annotations = {
      ...Object.fromEntries(stale.map((key) => [key, null])),
      ...capacities,
      [names.report]: JSON.stringify(withSteadyUsage(report, reportOf(node, names))),
    };
    const changed = Object.entries(annotations).filter(([key, value]) => live[key] !== value);
    dueAt = changed.length === 0 ? undefined : (dueAt ?? systemClock.now() + FREE_BYTES_DELAY_MS);
    if (dueAt === undefined) return "onChange";
    const afterMs = dueAt - systemClock.now();
    if (afterMs > 0 && !changed.some(([key]) => key === names.report)) return { afterMs };
    nodes.note(await client.patch(kinds.Node, { name }, "merge", { metadata: { annotations } }, { signal }));
    dueAt = undefined;
    return "onChange";
  }

  const queue = new WorkQueue({
    work: publish,
    onError(_, error) {
      if (!hasStatus(error, 404)) log.warn({ error: messageOf(error) }, "cannot report this node's storage");
    },
  });
  const update = (): void => queue.add(name);
  nodes.onChange(update);
  update();
  return { update, run: () => Promise.all([nodes.run(signal), queue.run(signal)]) };
}

/** Removes the report at shutdown, since the process may not come back. A node without a report gets no new claims. */
export async function withdrawReport({
  client,
  names,
  nodeName: name,
  log,
}: Omit<Options, "takeInventory">): Promise<void> {
  const patch = { metadata: { annotations: { [names.report]: null } } };
  try {
    await client.patch(kinds.Node, { name }, "merge", patch, { signal: AbortSignal.timeout(WITHDRAW_MS) });
  } catch (error) {
    if (!hasStatus(error, 404)) log.warn({ error: messageOf(error) }, "cannot withdraw this node's storage report");
  }
}
