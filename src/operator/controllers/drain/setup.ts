import { drainedNodesOf } from "../../../decide/disruption/claims.ts";
import { isCordoned } from "../../../decide/nodes/availability.ts";
import { DRAIN_GUARD, guardName } from "../../../render/drain-guard.ts";
import { COMPONENT } from "../../../render/names.ts";
import { messageOf } from "../../../runtime/errors.ts";
import { ALL, type Manager } from "../../manager/manager.ts";
import { differs, namesIn, onChange, onPodChange } from "../../manager/watch.ts";
import { judgeAhead } from "./clearance.ts";
import { markNew, reconcileGuard } from "./guards.ts";
import { guardedCluster } from "./plan.ts";
import { drainResult } from "./results.ts";
import { countDrained, reconcileDrained } from "./tracker.ts";

/** The leader's part of the drain guard. Evictions are answered in eviction.ts, by any replica. */
export function setup(manager: Manager): void {
  const { context } = manager;
  const { caches, log } = context;
  const guardQueue = manager.addController({
    name: "drain-guard",
    concurrency: 16,
    holdsReady: "whileBusy",
    reconcile: (name) => reconcileGuard(context, name),
  });
  const trackerQueue = manager.addController({ name: "drained-nodes", reconcile: () => reconcileDrained(context) });

  const count = (names: string[]): void => {
    if (countDrained(context, names)) trackerQueue.add(ALL);
  };
  const look = (...names: string[]): void => {
    count(names);
    for (const name of names) guardQueue.add(name);
  };

  let active: boolean | undefined;
  let recorded = "";
  const onCluster = (): void => {
    const drained = drainedNodesOf(caches.cluster());
    const [wasActive, wasRecorded] = [active, recorded];
    [active, recorded] = [guardedCluster(context) !== undefined, JSON.stringify([...drained])];
    if (active !== wasActive) {
      const [satellites, pods] = [caches.satellites.list(), caches.componentPods(DRAIN_GUARD)];
      // With no guard anywhere, the feature has only now been switched on.
      for (const one of satellites) if (pods.length === 0 || !one.status) markNew(context, one.metadata.name);
      look(...namesIn(caches.satellites), ...pods.flatMap(({ spec }) => spec?.nodeName ?? []));
    }
    // At once, so that the rollout knows of every drain that was allowed before its own write to the cluster.
    if (recorded !== wasRecorded) count([...drained.keys(), ...drainResult(context).draining]);
  };

  caches.clusters.onChange(onCluster);
  onChange(caches.satellites, (name, current, previous) => {
    if (current?.metadata.uid === previous?.metadata.uid) return;
    if (current) markNew(context, name);
    look(name);
  });
  caches.daemonSets.onChange((current, previous) => {
    const [owner] = current?.metadata.ownerReferences ?? [];
    if (owner?.kind === "LinstorSatellite" && current?.metadata.generation !== previous?.metadata.generation)
      guardQueue.add(owner.name);
  });
  onPodChange(caches, DRAIN_GUARD, (node) => node && look(node));
  onChange(caches.nodes, (name, current, previous) => {
    if (!differs(current, previous, isCordoned)) return;
    look(name);
    const runsController = caches.componentPods(COMPONENT.controller).some(({ spec }) => spec?.nodeName === name);
    if (current && isCordoned(current) && runsController && caches.pods.get(guardName(name)))
      judgeAhead(context, name).catch((error) => log.debug({ error: messageOf(error) }, "cannot judge a cordon"));
  });
  onCluster();
}
