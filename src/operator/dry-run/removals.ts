import type { LogicalVolume } from "../../api/logical-volume.ts";
import type { Removal } from "../../api/removal.ts";
import type { SatelliteChange, VolumeEffect } from "../../decide/forecast.ts";
import { deletedByEvacuation, resourceBehind } from "../../decide/removal/workloads.ts";
import { claimOf, localDataOn } from "../../decide/volumes/local.ts";
import type { Layout } from "../../decide/volumes/replicas.ts";
import { timestamp } from "../../kube/model/object.ts";
import type { PersistentVolume } from "../../kube/model/types.generated.ts";
import { SATELLITE_FINALIZER } from "../../render/names.ts";
import { withoutHint } from "../../render/placement.ts";
import { placementResults } from "../controllers/placement/results.ts";
import type { RemovalSubject } from "../controllers/removal/context.ts";
import { factsOf, planRemoval, planStep } from "../controllers/removal/plan.ts";
import { Records } from "../controllers/removal/records.ts";
import type { Context } from "../manager/context.ts";
import type { StaticView } from "./static-view.ts";

/** What becomes of a satellite that is to be removed. `leavesLinstor` is false where its node and replicas stay registered. */
export type SatelliteRemoval = SatelliteChange & {
  leavesLinstor: boolean;
  /** Set even if the removal has to wait. */
  removal?: Removal["action"];
};

/** The operator does not watch these, and a dry run reads them only if a node is removed. */
export type VolumeObjects = { persistents: PersistentVolume[]; logicals: LogicalVolume[] };

/** A placement's message, less its advice on selectors. */
export function whyPlaced(context: Context, node: string): string {
  return withoutHint(placementResults(context).get(node)?.selected.message ?? "");
}

/** What `planRemoval` makes of each satellite. `deleted` names those that the user's change deletes. */
export function describeRemovals(
  context: Context,
  view: StaticView,
  deleted: Set<string>,
  objects?: VolumeObjects,
): SatelliteRemoval[] {
  const state = { ...context, records: new Records(context) };
  const { resources, linstorSnapshots: snapshots } = view.state;
  const deletedVolumes = deletedByEvacuation(objects?.persistents ?? []);
  const keep = (why: string): Omit<SatelliteRemoval, "node"> => ({ action: "keep", why, leavesLinstor: false });
  // Removals go one at a time, and each sees what the last has left.
  const removed: string[] = [];

  const describeStep = (subject: RemovalSubject, action: Removal["action"]): Omit<SatelliteRemoval, "node"> => {
    if (view.reach.is !== "up" || !resources || !snapshots)
      return keep(`${action} begins once LINSTOR says what the node holds.`);
    const node = view.node(subject.name)?.node;
    if (!node) return { action: "remove", why: "LINSTOR does not know the node.", leavesLinstor: false };
    const seen = {
      node,
      nodes: view.nodes(),
      resources,
      snapshots,
      attached: new Set<string>(),
      deleted: deletedVolumes,
    };
    const { step, message } = planStep(state, subject, action, seen, removed);
    if (step === "evacuate") return { action: "evacuate", why: message, leavesLinstor: true };
    if (step !== "unregister") return keep(`${action} has to wait: ${message}`);
    if (action !== "Evacuate") removed.push(subject.name);
    return { action: "remove", why: `${action}: ${message}.`, leavesLinstor: true };
  };

  if (!state.caches.cluster()) return [];
  return state.caches.satellites.list().flatMap((stored): SatelliteRemoval[] => {
    const node = stored.metadata.name;
    const deletion = { deletionTimestamp: timestamp(state.clock.date()), finalizers: [SATELLITE_FINALIZER] };
    const satellite = deleted.has(node) ? { ...stored, metadata: { ...stored.metadata, ...deletion } } : stored;
    const plan = planRemoval({ ...factsOf(state, node), satellite });
    const cause = "subject" in plan && plan.subject.unwanted ? whyPlaced(context, node) : "";
    if (plan.act === "wait") return [{ node, ...keep("Nothing is removed while its settings are invalid.") }];
    if (plan.act === "remove") {
      const step = describeStep(plan.subject, plan.intent.action);
      return [{ node, ...step, removal: plan.intent.action, why: `${cause}\n${step.why}`.trim() }];
    }
    if (deleted.has(node))
      return [{ node, action: "remove", why: "It is deleted; its replicas stay in LINSTOR.", leavesLinstor: false }];
    return cause ? [{ node, ...keep(cause) }] : [];
  });
}

/** The data that is deleted or left behind when these nodes go. An evacuation deletes even while its moves have to wait. */
export function dataAtStake(
  { persistents, logicals }: VolumeObjects,
  layout: Layout,
  leaving: string[],
  evacuated: string[],
): VolumeEffect[] {
  const deletedVolumes = deletedByEvacuation(persistents);
  const claims = new Map(persistents.map((one) => [resourceBehind(one), claimOf(one)]));
  const deleted = [...new Set(evacuated.flatMap((node) => layout.get(node) ?? []))].flatMap(
    ({ name, replicas }): VolumeEffect[] => {
      const disks = replicas.filter(({ diskful }) => diskful);
      const nodes = evacuated.filter((node) => disks.some((one) => one.node === node));
      if (!deletedVolumes.has(name) || nodes.length === 0) return [];
      const copies = disks.filter(({ healthy }) => healthy).length;
      return [{ volume: name, effect: "deleted", claim: claims.get(name), nodes, copies, copiesLeft: 0 }];
    },
  );
  const lost = { effect: "stranded", copies: 1, copiesLeft: 0 } as const;
  const stranded = leaving.flatMap((node) =>
    localDataOn(node, persistents, logicals).map(({ name, claim }) => ({
      volume: name,
      claim,
      nodes: [node],
      ...lost,
    })),
  );
  return [...deleted, ...stranded];
}
