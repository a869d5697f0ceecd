/** Pure: whether a volume that has switched stays on the new node. The scheduler's word on the real pods decides. */
import { isCopyOpen, type MoveRecord } from "../../../api/local-move.ts";
import { type Diagnosis, diagnosis } from "../../../reasons/catalogue.ts";

type Companion = Pick<MoveRecord, "phase" | "returned">;

export type Arrival = {
  from: string;
  to: string;
  /** The claim still asks for this move. */
  isWanted: boolean;
  /** The claim, its PersistentVolume and the old node all still exist. */
  canGoBack: boolean;
  /** `refusal` is the scheduler's. */
  pods: { name: string; node: string | undefined; refusal: string | undefined }[];
  /** The moves of the pods' other volumes. */
  companions: Companion[];
  /** Why the old node could not give the pods their volumes. */
  homeProblem?: string | undefined;
  /** Why the scheduler would not put them there. */
  homeRefusal?: string | undefined;
  /** Since the last of the pods' volumes has switched. */
  waitedMs: number;
};

export type ArrivalStep = { act: "open" } | { act: "goBack"; why: string } | { act: "wait"; why: Diagnosis };

/** The scheduler may rest for ten seconds between two tries. */
export const SCHEDULE_WITHIN_MS = 30_000;
/** A pod that still lands on the old node after this long is tied to it. */
export const EVICT_FOR_MS = 15_000;

export const isUnderWay = ({ phase }: Companion): boolean => phase === "Stopping" || phase === "Switching";

export function arrivalStep(arrival: Arrival): ArrivalStep {
  const { from, to, isWanted, canGoBack, pods, companions, homeProblem, homeRefusal, waitedMs } = arrival;
  const waiting: ArrivalStep = { act: "wait", why: diagnosis("SchedulingPods", { to }) };
  if (!canGoBack || companions.some(({ phase }) => isCopyOpen(phase))) return { act: "open" };
  const returned = companions.find((other) => other.returned)?.returned;
  if (returned) return { act: "goBack", why: returned };
  const missing = pods.filter(({ node }) => node !== to);
  if (pods.length > 0 && missing.length === 0) return { act: "open" };
  if (!isWanted) return { act: "goBack", why: "the move was called off" };
  if (waitedMs < SCHEDULE_WITHIN_MS) return waiting;
  if (pods.length === 0) return { act: "open" };

  const misfit = missing.find(({ node, refusal }) => node || refusal);
  // A pod that is bound to the old node needs no scheduler, so a cordon does not keep it from running there.
  const atHome = homeProblem ?? (pods.every(({ node }) => node === from) ? undefined : homeRefusal);
  // One that has arrived is not kept at the fence for another, unless going back helps.
  if (missing.length < pods.length && (!misfit || atHome)) return { act: "open" };
  if (!misfit) return waiting;
  const detail = misfit.node
    ? `pod ${misfit.name} is always put on node ${misfit.node}`
    : `the scheduler says of pod ${misfit.name}: ${misfit.refusal?.replace(/\s*(no new claims to deallocate|preemption:).*/s, "").replace(/\.$/, "")}`;
  return atHome
    ? { act: "wait", why: diagnosis("PodNotScheduled.nowhere", { from, to, detail, atHome }) }
    : { act: "goBack", why: detail };
}
