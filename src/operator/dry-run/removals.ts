import type { LogicalVolume } from "../../api/logical-volume.ts";
import type { Removal } from "../../api/removal.ts";
import type { SatelliteChange, VolumeEffect } from "../../decide/forecast.ts";
import { deletedByEvacuation, resourceBehind } from "../../decide/removal/workloads.ts";
import { claimOf, localDataOn } from "../../decide/volumes/local.ts";
import type { Layout } from "../../decide/volumes/replicas.ts";
import { timestamp } from "../../kube/model/object.ts";
import type { PersistentVolume } from "../../kube/model/types.generated.ts";
import { SATELLITE_FINALIZER } from "../../render/names.ts";
import { placementResults } from "../controllers/placement/results.ts";
import type { RemovalSubject } from "../controllers/removal/context.ts";
import { planRemoval, planStep } from "../controllers/removal/plan.ts";
import { Records } from "../controllers/removal/records.ts";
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

/** What `planRemoval` makes of each satellite. `deleted` names those that the user's change deletes. */
export function judgeDepartures(
  stage: Stage,
  view: StillView,
  deleted: ReadonlySet<string>,
  holdings?: Holdings,
): Departure[] {
  const state = { ...stage.context, records: new Records(stage.context) };
  const { resources, snapshots } = view.state;
  const doomed = deletedByEvacuation(holdings?.persistents ?? []);
  const keep = (why: string): Omit<Departure, "node"> => ({ action: "keep", why, leavesLinstor: false });
  // Removals go one at a time, and each sees what the last has left.
  const removed: string[] = [];

  const describeStep = (subject: RemovalSubject, action: Removal["action"]): Omit<Departure, "node"> => {
    if (view.reach.is !== "up" || !resources || !snapshots)
      return keep(`${action} begins once LINSTOR says what the node holds.`);
    const node = view.node(subject.name)?.node;
    if (!node) return { action: "remove", why: "LINSTOR does not know the node.", leavesLinstor: false };
    const seen = { node, resources, snapshots, attached: new Set<string>(), deleted: doomed };
    const { step, message } = planStep(state, subject, action, seen, removed);
    if (step === "evacuate") return { action: "evacuate", why: message, leavesLinstor: true };
    if (step !== "unregister") return keep(`${action} has to wait: ${message}`);
    if (action !== "Evacuate") removed.push(subject.name);
    return { action: "remove", why: `${action}: ${message}.`, leavesLinstor: true };
  };

  if (!state.caches.cluster()) return [];
  return state.caches.satellites.list().flatMap((stored): Departure[] => {
    const node = stored.metadata.name;
    const deletion = { deletionTimestamp: timestamp(state.clock.date()), finalizers: [SATELLITE_FINALIZER] };
    const satellite = deleted.has(node) ? { ...stored, metadata: { ...stored.metadata, ...deletion } } : stored;
    const plan = planRemoval(state, node, satellite, false);
    const cause = "subject" in plan && plan.subject.unwanted ? whyPlaced(stage, node) : "";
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
