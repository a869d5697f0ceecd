import { replaceRequestFor } from "../../../decide/disks/records.ts";
import type { Manager } from "../../manager/manager.ts";
import { satelliteStatus } from "../../manager/status.ts";
import { addAll, differs, eachSide, namesIn, onChange, specChanged } from "../../manager/watch.ts";
import { satelliteNodeOf } from "../satellite/pod.ts";
import { waitingForLinstor } from "../satellite/results.ts";
import { usageResult } from "../usage/results.ts";
import { satelliteStatusReconciler } from "./status.ts";

/** Registers each satellite's node, addresses, properties and pools in LINSTOR, and writes the satellite's status. */
export function setup(manager: Manager): void {
  const { context } = manager;
  const { caches, linstor } = context;
  const queue = manager.addController({
    name: "registration",
    // LINSTOR holds a node's creation for a second if its satellite does not answer yet.
    concurrency: 96,
    holdsReady: "whileQueued",
    reconcile: satelliteStatusReconciler(context, () => manager.isBusy("placement")),
  });
  const enqueue = (name: string | undefined): void => {
    if (name) queue.add(name);
  };

  // Changes that the `satellite` controller acts on arrive here after its pass.
  manager.afterReconcile(["placement", "satellite"], enqueue);
  manager.onOwnedChange(({ satellite, drifted }) => {
    if (!drifted) enqueue(satellite);
  });
  onChange(caches.satellites, (name, current, previous) => {
    if (specChanged(current, previous)) return;
    // The operator's own status needs no second look, but one that was wiped does.
    if (differs(current, previous, ({ metadata }) => metadata.annotations) || !current?.status?.conditions)
      enqueue(name);
  });
  onChange(caches.nodes, (name, current, previous) => {
    if (current && differs(current, previous, ({ status }) => status?.nodeInfo?.machineID || undefined)) enqueue(name);
  });
  caches.clusters.onChange((current, previous) => {
    if (!differs(current, previous, ({ metadata }) => metadata.annotations)) return;
    for (const name of namesIn(caches.satellites))
      if (differs(current, previous, (cluster) => replaceRequestFor(cluster, name))) enqueue(name);
  });
  caches.pods.onChange(
    eachSide((pod, current) => {
      if (current) enqueue(satelliteNodeOf(caches, pod));
    }),
  );
  linstor.onNode((name, asked) => {
    // If its own writes woke it, a failing one would be retried with no back-off.
    if (!asked && caches.satellites.get(name)) enqueue(name);
  });
  linstor.onReach(() => addAll(queue, waitingForLinstor(context, false)));
  satelliteStatus(context).changed.add(enqueue);
  usageResult(context).changed.add((name) => queue.add(name, "routine"));
}
