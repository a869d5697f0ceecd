/** What the local controller would do about some volumes, as a command works it out and shows it. */
import {
  isCopyOpen,
  isGivenUp,
  MOVE_FROM,
  MOVE_TO,
  MOVING,
  type MovePhase,
  moveRecordOf,
} from "../../api/local-move.ts";
import { homeOf, isLocalDriver, localNames } from "../../api/local-names.ts";
import { bytesOf, isReclaimed, type LogicalVolume, volumeIdOf } from "../../api/logical-volume.ts";
import { claimOf } from "../../decide/volumes/local.ts";
import { sizeText } from "../../diagnose/words.ts";
import type { KubeClient } from "../../kube/client.ts";
import { conditionOf } from "../../kube/model/conditions.ts";
import { kinds } from "../../kube/resources.ts";
import { handleOf } from "../../local/controller/lookup.ts";
import type { Claim, Pv } from "../../local/controller/objects.ts";
import { Volumes } from "../../local/controller/volumes.ts";
import { type Departure, destinationsFor, whyNotMovable } from "../../local/move/controller/destination.ts";
import { hasController } from "../../local/move/controller/fit.ts";
import { readUsers, type Users } from "../../local/move/controller/users.ts";
import { type Diagnosis, diagnosis } from "../../reasons/catalogue.ts";
import { MOVE_TROUBLES } from "../../reasons/moves.ts";
import { createLogger } from "../../runtime/log.ts";
import { counted, some } from "../../runtime/model/words.ts";

export type LocalPlan = {
  pv: Pv;
  claim: Claim | undefined;
  users: Users;
  from: string;
  to?: string | undefined;
  /** It has begun already, and this is its phase. */
  phase?: MovePhase | undefined;
  /** It has begun, and only waits to be called off. */
  isGivenUp?: boolean | undefined;
  /** The claim asks for it already. */
  isAsked: boolean;
  /** Snapshots stay where they are. */
  snapshots: number;
  refusal?: Diagnosis | undefined;
};

/**
 * Plans for `chosen`, and for the other local volumes of their pods on the same node, which have to go along. `all` are
 * the cluster's PersistentVolumes.
 */
export async function planLocalMoves(
  client: KubeClient,
  all: Pv[],
  chosen: Pv[],
  wanted?: string,
): Promise<LocalPlan[]> {
  const driver = chosen[0]?.spec?.csi?.driver;
  if (!isLocalDriver(driver)) return [];
  const volumes = new Volumes({ client, names: localNames(driver), log: createLogger("error"), nodeCleanup: false });
  const { signal } = new AbortController();
  await Promise.all([volumes.objects, volumes.nodes, volumes.capacity.pods].map((cache) => cache.load(signal)));
  const classes = await client.list(kinds.StorageClass);
  const objects = volumes.objects.list();
  const copyOf = (pv: Pv): LogicalVolume | undefined =>
    objects.find((one) => one.spec.name === pv.metadata.name && moveRecordOf(one) && !isReclaimed(one));

  async function planOf(pv: Pv): Promise<LocalPlan> {
    const { namespace = "", name = "", uid } = pv.spec?.claimRef ?? {};
    const found = name ? await client.get(kinds.PersistentVolumeClaim, { namespace, name }) : undefined;
    const claim = found?.metadata.uid === uid ? found : undefined;
    const users = claim ? await readUsers(client, { namespace, name }) : { pods: [], neighbours: [], otherVolumes: [] };
    const copy = copyOf(pv);
    const record = moveRecordOf(copy);
    const from = record?.from ?? homeOf(pv) ?? "";
    const { [MOVE_FROM]: asked, [MOVE_TO]: askedTo } = claim?.metadata.annotations ?? {};
    const source = objects.find((one) => volumeIdOf(one) === (record?.sourceId ?? handleOf(pv)));
    const snapshots = objects.filter(
      ({ spec }) => spec.accessType === "ro" && source && spec.source === source.metadata.name,
    );
    const isAsked = asked === from && (!wanted || wanted === (copy?.spec.nodeName ?? askedTo));
    const to = copy?.spec.nodeName ?? (isAsked ? askedTo : undefined);
    return {
      pv,
      claim,
      users,
      from,
      to,
      phase: record?.phase,
      isGivenUp: record && isGivenUp(record),
      isAsked,
      snapshots: snapshots.length,
    };
  }

  function departureOf({ pv, users, claim }: LocalPlan): Departure | Diagnosis {
    if (!claim) return diagnosis("NotMovable", { detail: "it has no claim" });
    const source = objects.find((one) => volumeIdOf(one) === handleOf(pv));
    if (!source) return diagnosis("NotMovable", { detail: "it has no LogicalVolume; see `zea why`" });
    const storageClass = classes.find(({ metadata }) => metadata.name === pv.spec?.storageClassName);
    const twins = all.flatMap((other) =>
      other.metadata.name !== pv.metadata.name && handleOf(other) === handleOf(pv) ? other.metadata.name : [],
    );
    const departure = { pv, source, storageClass, users, twins };
    return whyNotMovable(volumes, departure) ?? departure;
  }

  const plans = new Map<string, LocalPlan>();
  const promised = new Map<string, number>();
  for (const first of chosen) {
    const group: LocalPlan[] = [];
    const waiting = [first];
    for (const pv of waiting) {
      if (plans.has(pv.metadata.name)) continue;
      const plan = await planOf(pv);
      plans.set(pv.metadata.name, plan);
      if (!plan.phase) group.push(plan);
      const isLeaving = (other: Pv): boolean => {
        const phase = moveRecordOf(copyOf(other))?.phase;
        return homeOf(other) === plan.from || (phase !== undefined && !isCopyOpen(phase));
      };
      waiting.push(...plan.users.otherVolumes.filter(isLeaving));
    }
    if (group.length === 0) continue;
    const each = group.map(departureOf);
    const departures = each.flatMap((one) => ("source" in one ? one : []));
    const places =
      each.find((one) => "reason" in one) ??
      (await destinationsFor(volumes, departures, { wanted: wanted ?? group[0]?.to, promised }));
    for (const plan of group) {
      if (!Array.isArray(places)) plan.refusal = places;
      else {
        plan.to = places[0]?.node ?? "";
        promised.set(plan.to, (promised.get(plan.to) ?? 0) + sizeOf(plan));
      }
    }
  }
  return [...plans.values()];
}

export const nameOf = ({ pv }: LocalPlan): string => claimOf(pv) ?? pv.metadata.name;
const sizeOf = ({ pv }: LocalPlan): number => bytesOf(pv.spec?.capacity?.storage);

export function describePlan(plan: LocalPlan): string {
  const { from, to, users, refusal, snapshots, phase } = plan;
  const head = `${nameOf(plan)} (${sizeText(sizeOf(plan))})`;
  if (refusal) return `${head} stays on ${from}. ${refusal.message}`;
  if (plan.isGivenUp) return `${head} stays on ${from}: its move to ${to} was given up, and has to be called off.`;
  if (phase) return `${head} is being moved from ${from} to ${to}.`;
  const names = (isManaged: boolean): string =>
    some(users.pods.flatMap((pod) => (hasController(pod) === isManaged ? pod.metadata.name : [])));
  return [
    `${head} moves from ${from} to ${to}.`,
    names(true) && `For the last changes, Zea evicts pod ${names(true)}.`,
    names(false) && `Pod ${names(false)} has no controller: you will be asked to delete it, and to create it again.`,
    snapshots > 0 && `What stays on ${from}: ${counted(snapshots, "snapshot")}.`,
  ]
    .filter(Boolean)
    .join(" ");
}

export function describePlans(plans: LocalPlan[]): string[] {
  const note = 'At the switch, Kubernetes warns "ClaimLost: Data on the volume is lost!". That is expected: none is.';
  return [...plans.map(describePlan), ...(plans.some((plan) => !plan.refusal && !plan.isGivenUp) ? [note] : [])];
}

/** What to know before these moves are called off. It throws if they have to go on. */
export function describeCallOff(plans: LocalPlan[]): string[] {
  const late = plans.find(({ phase }) => phase && (phase === "Switching" || isCopyOpen(phase)));
  if (late) throw new Error(`${nameOf(late)} has switched to ${late.to} already; let that end, and then move it back`);
  const lines = plans.map((plan) =>
    plan.phase === "Scheduling"
      ? `${nameOf(plan)} goes back to ${plan.from}, and its copy is removed, unless its pods get to ${plan.to} first.`
      : `${nameOf(plan)} stays on ${plan.from}${plan.phase ? ", and its copy is removed" : ""}.`,
  );
  const goesBack = (pv: Pv): boolean => plans.some((plan) => plan.pv.metadata.name === pv.metadata.name);
  const [ahead] = plans.flatMap(({ users, to }) =>
    users.otherVolumes.filter((pv) => to && homeOf(pv) === to && !goesBack(pv)),
  );
  if (!ahead || plans.every(({ phase }) => phase === "Cancelled")) return lines;
  const apart = `pod also uses ${claimOf(ahead)}, which has moved already`;
  // A move that cannot follow has to end before either volume can be moved again.
  const isStuck = plans.some(({ claim }) => MOVE_TROUBLES.includes(conditionOf(claim, MOVING, "True")?.reason ?? ""));
  if (!isStuck) throw new Error(`its ${apart}, so it has to follow`);
  return [...lines, `Its ${apart}. The pod cannot start until you move one of the two to the other's node.`];
}

/** For `-o json`. */
export function entryOf(plan: LocalPlan): Record<string, unknown> {
  const { pv, from, to, users, refusal, snapshots } = plan;
  const pods = users.pods.map(({ metadata }) => metadata.name);
  return {
    name: pv.metadata.name,
    kind: "local",
    claim: claimOf(pv),
    sizeBytes: sizeOf(plan),
    from,
    to,
    pods,
    snapshots,
    wait: refusal,
  };
}
