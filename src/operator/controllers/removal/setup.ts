import type { Next } from "../../../kube/queue.ts";
import { InTurn } from "../../../runtime/in-turn.ts";
import type { Cluster } from "../../manager/context.ts";
import { ALL, type Manager, RECHECK } from "../../manager/manager.ts";
import { clusterStatus } from "../../manager/status.ts";
import { addAll, differs, namesIn, onChange, onChangeOf } from "../../manager/watch.ts";
import { reconcileNode } from "./apply.ts";
import { guardClusterDeletion } from "./cluster-deletion.ts";
import type { RemovalContext } from "./context.ts";
import { forgetLostVoters } from "./lost-voters.ts";
import { Machines } from "./machines.ts";
import { overview } from "./overview.ts";
import { Records } from "./records.ts";
import { registeredNodes } from "./results.ts";
import { changedRequests, removalProgress } from "./watch.ts";

/** Removes and restores nodes, and guards the deletion of the cluster. */
export function setup(manager: Manager): void {
  const { caches, linstor } = manager.context;
  const records = new Records(manager.context);
  const machines = new Machines(manager.context, records);
  const registered = registeredNodes(manager.context);
  const lock = new InTurn();
  const exclusively: RemovalContext["exclusively"] = (work) => lock.run([ALL], work);
  const context: RemovalContext = { ...manager.context, records, machines, attempts: new Map(), exclusively };
  const isPlacing = (): boolean => manager.isBusy("placement");

  const publishOverview = async (): Promise<Next> => {
    const cluster = caches.cluster();
    if (!cluster) clusterStatus(context).set(ALL, "removal", undefined);
    if (!cluster || linstor.reach.is !== "up") return "onChange";
    if (!manager.hasStarted() || isPlacing() || nodes.depth > 0) return RECHECK;
    clusterStatus(context).set(ALL, "removal", overview(context, cluster));
    return "onChange";
  };
  const list = manager.addController({ name: "removal-overview", reconcile: publishOverview });
  const nodes = manager.addController({
    name: "removal",
    concurrency: 16,
    reconcile: (name) => reconcileNode(context, name, isPlacing),
  });
  const deletion = manager.addController({
    name: "cluster-deletion",
    holdsReady: "whileBusy",
    reconcile: () => guardClusterDeletion(context),
  });
  const voters = manager.addController({
    name: "lost-voters",
    concurrency: 4,
    reconcile: (name) => forgetLostVoters(context, name),
  });

  // `placement` watches requests, selectors and satellites, so their changes arrive here after its pass.
  manager.afterReconcile(["placement"], (name) => nodes.add(name, "routine"));
  manager.afterReconcile(["removal"], () => manager.soon(list));
  linstor.onNode((name, asked) => {
    registered.add(name);
    // If its own writes woke it, a failing one would be retried with no back-off.
    if (!asked) nodes.add(name, "routine");
    voters.add(name, "routine");
    manager.soon(list);
  });
  linstor.onReach(() => {
    for (const queue of [nodes, voters]) addAll(queue, [...namesIn(caches.satellites), ...registered]);
  });
  const lifecycle = ({ metadata }: Cluster): unknown => [metadata.uid, metadata.deletionTimestamp, metadata.finalizers];
  onChangeOf(caches.clusters, lifecycle, () => deletion.add(ALL));
  onChange(caches.satellites, (name, current, previous) => {
    if (current?.metadata.uid !== previous?.metadata.uid) {
      records.forget(name);
      machines.forget(name);
    }
    // Other removals may have been waiting for this one.
    if ((current?.status?.removal || previous?.status?.removal) && differs(current, previous, removalProgress))
      for (const other of namesIn(caches.satellites)) if (records.get(other).removal) nodes.add(other, "routine");
  });

  deletion.add(ALL);
  addAll(nodes, changedRequests(context, caches.cluster(), undefined));
}
