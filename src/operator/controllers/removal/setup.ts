import { isDeepStrictEqual } from "node:util";
import type { LinstorSatellite } from "../../../api/satellite.ts";
import { CONFIRMATION_PREFIX, keyFor, REQUEST_PREFIX } from "../../../decide/removal/intent.ts";
import type { Named } from "../../../kube/model/object.ts";
import type { Next } from "../../../kube/queue.ts";
import { InTurn } from "../../../runtime/in-turn.ts";
import type { Context } from "../../manager/context.ts";
import { ALL, type Queues } from "../../queues.ts";
import { guardClusterDeletion } from "./cluster-deletion.ts";
import type { Stage } from "./context.ts";
import { forgetLostVoters } from "./lost-voters.ts";
import { Machines } from "./machines.ts";
import { reconcileNode } from "./node.ts";
import { overview } from "./overview.ts";
import { Records } from "./records.ts";

const FEATURE = "removal";

/** Removes and restores nodes, and guards the deletion of the cluster. */
export function connectRemoval(context: Context, queues: Queues): void {
  const { caches, linstor, reports } = context;
  const records = new Records(context, (name) => queues.registration.add(name));
  const turns = new InTurn();
  const stage: Stage = {
    ...context,
    records,
    machines: new Machines(context, records),
    registered: new Set(),
    attempts: new Map(),
    alone: (work) => turns.run([ALL], work),
  };

  const list = queues.create("removal-overview", 1, async (): Promise<Next> => {
    const cluster = caches.cluster();
    if (!cluster) reports.clusterStatus.delete(FEATURE);
    if (!cluster || linstor.reach.is !== "up") return "onChange";
    if (!queues.hasStarted() || queues.placement.busy || nodes.depth > 0) return { afterMs: 100 };
    const part = overview(stage, cluster);
    if (!isDeepStrictEqual(part, reports.clusterStatus.get(FEATURE))) queues.soon(queues.summary);
    reports.clusterStatus.set(FEATURE, part);
    return "onChange";
  });
  const placing = (): boolean => queues.placement.busy;
  const nodes = queues.create(
    "removal",
    16,
    (name) => reconcileNode(stage, name, placing),
    () => queues.soon(list),
  );
  const deletion = queues.create(
    "cluster-deletion",
    1,
    () => guardClusterDeletion(context),
    () => queues.soon(queues.summary),
  );
  queues.beforeReady.push(deletion);

  const voters = queues.create("lost-voters", 4, (name) => forgetLostVoters(context, name));

  const satelliteNames = (): string[] => caches.satellites.list().map(({ metadata }) => metadata.name);
  /** A key holds a long name only in part, and a pass under that part would undo the node's own request. */
  const nodeOf = (key: string): string => {
    const short = key.slice(key.indexOf("/") + 1);
    const known = [
      ...satelliteNames(),
      ...stage.registered,
      ...caches.nodes.list().map(({ metadata }) => metadata.name),
    ];
    return known.find((one) => keyFor("", one) === `/${short}`) ?? short;
  };
  const wakeRemovals = (): void => {
    for (const name of satelliteNames()) if (records.get(name).removal) nodes.add(name, "routine");
  };
  queues.onPlaced = (name) => nodes.add(name, "routine");

  const { onNode, onReach } = linstor;
  linstor.onNode = (name, asked) => {
    onNode(name, asked);
    stage.registered.add(name);
    // A pass that is woken by its own writes would retry a failing one with no back-off.
    if (!asked) nodes.add(name, "routine");
    voters.add(name, "routine");
    queues.soon(list);
  };
  linstor.onReach = () => {
    onReach();
    for (const name of new Set([...satelliteNames(), ...stage.registered])) {
      nodes.add(name, "routine");
      voters.add(name, "routine");
    }
  };

  caches.clusters.onChange((current, previous) => {
    const life = (one: Named | undefined): unknown =>
      one && [one.metadata.uid, one.metadata.deletionTimestamp, one.metadata.finalizers];
    if (!isDeepStrictEqual(life(current), life(previous))) deletion.add(ALL);
    for (const key of changedRequests(current, previous)) queues.placement.add(nodeOf(key));
  });
  caches.satellites.onChange((current, previous) => {
    const name = (current ?? previous)?.metadata.name ?? "";
    if (current?.metadata.uid !== previous?.metadata.uid) {
      records.forget(name);
      stage.machines.forget(name);
    }
    const state = (one: LinstorSatellite | undefined): unknown[] => [
      one?.status?.removal?.action,
      one?.status?.removal?.phase,
      one?.metadata.deletionTimestamp && one.metadata.finalizers,
    ];
    if (isDeepStrictEqual(state(current), state(previous))) return;
    // The phase says whether the satellite runs, and whose turn it is.
    queues.satellite.add(name);
    queues.placement.add(name);
    if (current?.status?.removal || previous?.status?.removal) wakeRemovals();
  });

  deletion.add(ALL);
  for (const key of changedRequests(caches.cluster(), undefined)) nodes.add(nodeOf(key), "routine");
}

function changedRequests(current: Named | undefined, previous: Named | undefined): string[] {
  const [now = {}, before = {}] = [current?.metadata.annotations, previous?.metadata.annotations];
  const isOurs = (key: string): boolean => [REQUEST_PREFIX, CONFIRMATION_PREFIX].includes(key.split("/")[0] ?? "");
  return Object.keys({ ...now, ...before }).filter((key) => isOurs(key) && now[key] !== before[key]);
}
