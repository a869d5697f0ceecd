import type { LogicalVolume } from "../../api/logical-volume.ts";
import { isError } from "../../api/problem.ts";
import type { Removal } from "../../api/removal.ts";
import type { SatelliteChange, VolumeEffect } from "../../decide/forecast.ts";
import { confirmationFor, intentOf, requestFor } from "../../decide/removal/intent.ts";
import { judgeRemoval } from "../../decide/removal/step.ts";
import { deletedByEvacuation, resourceBehind } from "../../decide/removal/workloads.ts";
import { claimOf, localDataOn } from "../../decide/volumes/local.ts";
import type { Layout } from "../../decide/volumes/replicas.ts";
import type { PersistentVolume } from "../../kube/model/types.generated.ts";
import { placementResults } from "../controllers/placement/results.ts";
import { problemsOf } from "../manager/objects.ts";
import type { StillView } from "./linstor-snapshot.ts";
import type { Stage } from "./memory-cluster.ts";

/** The end of a satellite that is to go. `leavesLinstor` is false where its node and replicas stay registered. */
export type Departure = SatelliteChange & {
  leavesLinstor: boolean;
  /** Set even if the removal has to wait. */
  removal?: Removal["action"];
};

/** What the operator does not follow, and a plan reads only if a node leaves. */
export type Holdings = { persistents: PersistentVolume[]; logicals: LogicalVolume[] };

/** A placement's message, less its advice on selectors. */
export function whyPlaced({ context }: Stage, node: string): string {
  return (
    placementResults(context)
      .get(node)
      ?.selected.message.replace(/ A selector on [^\n]*/, "") ?? ""
  );
}

/** Judges each removal that a request or a `deletionPolicy` calls for. `deleted` names satellites that a user deletes. */
export function judgeDepartures(
  stage: Stage,
  view: StillView,
  deleted: ReadonlySet<string>,
  holdings?: Holdings,
): Departure[] {
  const { context } = stage;
  const { caches } = context;
  const cluster = caches.cluster();
  if (!cluster) return [];
  const { resources, snapshots, nodes = [] } = view.state;
  const out = new Set(nodes.flatMap((one) => (one.connection_status === "ONLINE" ? [] : [one.name.toLowerCase()])));

  const doomed = deletedByEvacuation(holdings?.persistents ?? []);

  const judge = (name: string, action: Removal["action"]): Omit<Departure, "node"> => {
    const keep = (why: string): Omit<Departure, "node"> => ({ action: "keep", why, leavesLinstor: false });
    if (view.reach.is !== "up" || !resources || !snapshots)
      return keep(`${action} begins once LINSTOR says what the node holds.`);
    const node = view.node(name)?.node;
    if (!node) return { action: "remove", why: "LINSTOR does not know the node.", leavesLinstor: false };
    const confirmation = confirmationFor(cluster, name);
    const others = new Set([...out].filter((other) => other !== name));
    const facts = { node, resources, snapshots, action, confirmation, attached: new Set<string>(), stopped: false };
    const { step, message } = judgeRemoval({ ...facts, out: others, deleted: doomed });
    if (step === "evacuate") return { action: "evacuate", why: message, leavesLinstor: true };
    if (step !== "unregister") return keep(`${action} has to wait: ${message}`);
    // Removals go one at a time, and each sees what the last has left.
    if (action !== "Evacuate") out.add(name);
    return { action: "remove", why: `${action}: ${message}.`, leavesLinstor: true };
  };

  return caches.satellites.list().flatMap(({ metadata: { name: node }, spec }): Departure[] => {
    const placement = placementResults(context).get(node);
    const [request, unwanted] = [requestFor(cluster, node), placement?.unwanted ?? false];
    const circumstances = { request, unwanted, satelliteDeleted: deleted.has(node), machineDeleted: false };
    const intent = intentOf({ ...circumstances, policy: spec?.deletionPolicy });
    const cause = unwanted ? whyPlaced(stage, node) : "";
    if (!intent && deleted.has(node))
      return [{ node, action: "remove", why: "It is deleted; its replicas stay in LINSTOR.", leavesLinstor: false }];
    if (!intent) return unwanted ? [{ node, action: "keep", why: cause, leavesLinstor: false }] : [];
    if (problemsOf(cluster).some(isError) || (!request && placement?.held))
      return [
        { node, action: "keep", why: "Nothing is removed while its settings are invalid.", leavesLinstor: false },
      ];
    const verdict = judge(node, intent.action);
    return [{ node, ...verdict, removal: intent.action, why: `${cause}\n${verdict.why}`.trim() }];
  });
}

/** The data that is deleted or left behind when these nodes go. An evacuation deletes even while its moves have to wait. */
export function dataAtStake(
  { persistents, logicals }: Holdings,
  layout: Layout,
  leaving: string[],
  evacuated: string[],
): VolumeEffect[] {
  const doomed = deletedByEvacuation(persistents);
  const claims = new Map(persistents.map((one) => [resourceBehind(one), claimOf(one)]));
  const deleted = [...new Set(evacuated.flatMap((node) => layout.get(node) ?? []))].flatMap(
    ({ name, replicas }): VolumeEffect[] => {
      const disks = replicas.filter(({ diskful }) => diskful);
      const nodes = evacuated.filter((node) => disks.some((one) => one.node === node));
      if (!doomed.has(name) || nodes.length === 0) return [];
      const copies = disks.filter(({ healthy }) => healthy).length;
      return [{ volume: name, effect: "deleted", claim: claims.get(name), nodes, copies, copiesLeft: 0 }];
    },
  );
  const stranded = leaving.flatMap((node) =>
    localDataOn(node, persistents, logicals).map(
      ({ name, claim }): VolumeEffect => ({
        volume: name,
        effect: "stranded",
        claim,
        nodes: [node],
        copies: 1,
        copiesLeft: 0,
      }),
    ),
  );
  return [...deleted, ...stranded];
}
