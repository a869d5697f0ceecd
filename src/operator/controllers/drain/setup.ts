import { drainedNodesOf } from "../../../decide/disruption/claims.ts";
import { isCordoned } from "../../../decide/nodes/availability.ts";
import type { Named } from "../../../kube/model/object.ts";
import { DRAIN_GUARD } from "../../../render/drain-guard.ts";
import { COMPONENT, LABEL } from "../../../render/names.ts";
import { messageOf } from "../../../runtime/errors.ts";
import { ALL, type Manager } from "../../manager/manager.ts";
import { judgeAhead } from "./clearance.ts";
import { Guards } from "./guards.ts";
import { drainResult } from "./results.ts";
import { DrainTracker } from "./tracker.ts";

/** The leader's part of the drain guard. Evictions are answered in eviction.ts, by any replica. */
export function setup(manager: Manager): void {
  const { context } = manager;
  const { caches, log } = context;
  const guards = new Guards(context);
  const tracker = new DrainTracker(context, guards);
  const guardQueue = manager.addController({
    name: "drain-guard",
    concurrency: 16,
    holdsReady: "whileBusy",
    reconcile: (name) => guards.reconcile(name),
  });
  const trackerQueue = manager.addController({ name: "drained-nodes", reconcile: () => tracker.reconcile() });

  const count = (names: string[]): void => {
    if (tracker.count(names)) trackerQueue.add(ALL);
  };
  const look = (...names: string[]): void => {
    count(names);
    for (const name of names) guardQueue.add(name);
  };
  const nameOf = ({ metadata }: Named): string => metadata.name;

  let active: boolean | undefined;
  let recorded = "";
  const onCluster = (): void => {
    const drained = drainedNodesOf(caches.cluster());
    const [wasActive, wasRecorded] = [active, recorded];
    [active, recorded] = [guards.cluster() !== undefined, JSON.stringify([...drained])];
    if (active !== wasActive) {
      const [satellites, pods] = [caches.satellites.list(), guards.pods()];
      // With no guard anywhere, the feature has only now been switched on.
      for (const one of satellites) if (pods.length === 0 || !one.status) guards.markNew(nameOf(one));
      look(...satellites.map(nameOf), ...pods.flatMap(({ spec }) => spec?.nodeName ?? []));
    }
    // At once, so that the rollout knows of every drain that was allowed before its own write to the cluster.
    if (recorded !== wasRecorded) count([...drained.keys(), ...drainResult(context).draining]);
  };

  caches.clusters.onChange(onCluster);
  caches.satellites.onChange((current, previous) => {
    const satellite = current ?? previous;
    if (!satellite || current?.metadata.uid === previous?.metadata.uid) return;
    if (current) guards.markNew(nameOf(current));
    look(nameOf(satellite));
  });
  caches.daemonSets.onChange((current, previous) => {
    const [owner] = current?.metadata.ownerReferences ?? [];
    if (owner?.kind === "LinstorSatellite" && current?.metadata.generation !== previous?.metadata.generation)
      guardQueue.add(owner.name);
  });
  caches.pods.onChange((current, previous) => {
    const pod = current ?? previous;
    if (pod?.metadata.labels?.[LABEL.component] === DRAIN_GUARD && pod.spec?.nodeName) look(pod.spec.nodeName);
  });
  caches.nodes.onChange((current, previous) => {
    const node = current ?? previous;
    if (!node || (current && previous && isCordoned(current) === isCordoned(previous))) return;
    const name = nameOf(node);
    look(name);
    const runsController = caches.componentPods(COMPONENT.controller).some(({ spec }) => spec?.nodeName === name);
    if (current && isCordoned(current) && runsController && guards.podOf(name))
      judgeAhead(context, name).catch((error) => log.debug({ error: messageOf(error) }, "cannot judge a cordon"));
  });
  onCluster();
}
