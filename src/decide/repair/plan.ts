/**
 * Repairs, changes of a replica count, moves, shedding and rebalancing are one plan: each volume has a count and perhaps
 * a node to leave, and takes its next safe step towards that. Progress is read from LINSTOR, never remembered.
 */
import { timestamp } from "../../kube/model/object.ts";
import { type ReplicaRecord, recordChange } from "../../linstor/model/replica-record.ts";
import type { PropertyChange } from "../../linstor/model/requests.ts";
import { type Diagnosis, diagnosis } from "../../reasons/catalogue.ts";
import { some } from "../../runtime/model/words.ts";
import { unbrokenTie } from "../disruption/safety.ts";
import { type Move, planMoves } from "./moves.ts";
import { Load, poolOf, sizeIn } from "./places.ts";
import { isFilling, nextStep, type Step, type Verdict } from "./step.ts";
import { type Facts, placesFor, type Survey, surveysOf } from "./survey.ts";
import { nodesOf } from "./volumes.ts";

type Work = NonNullable<ReplicaRecord["work"]>;

export type VolumePlan = Verdict & {
  survey: Survey;
  work: Work | undefined;
  /** For the volume's definition. It is written before the step. */
  record: PropertyChange | undefined;
  /** What it lacks, such as `has 1 of its 2 replicas`. */
  lack: string | undefined;
};

/** The volumes that are not as wanted, the most endangered first. */
export function planRepairs(facts: Facts, surveys: Survey[] = [...surveysOf(facts)]): VolumePlan[] {
  const danger = ({ good, wanted }: Survey): number => (good.length < wanted ? good.length : 100);
  const isUsed = ({ living }: Survey): number => Number(living.some(({ inUse }) => inUse));
  surveys.sort((a, b) => danger(a) - danger(b) || isUsed(b) - isUsed(a));

  const halt = networkFault(facts);
  const load = loadOf(facts, surveys);
  const plans = surveys.map((survey) => planVolume(facts, load, survey, halt));
  const moves = halt ? undefined : newMoves(facts, plans);
  return plans
    .map((plan) => {
      const move = moves?.get(plan.survey);
      return move ? planVolume(facts, load, plan.survey, halt, move) : plan;
    })
    .filter(({ step, wait, record, lack }) => step || wait || record || lack);
}

/** So many nodes seldom die together. If they are only cut off, their replicas may be the ones that are written to. */
function networkFault({ hosts }: Facts): Diagnosis | undefined {
  const down = [...hosts.values()].filter(({ online, lostAt }) => !online && lostAt !== 0).map(({ name }) => name);
  return 3 * down.length > hosts.size ? diagnosis("TooManyNodesDown", { nodes: some(down.sort()) }) : undefined;
}

function loadOf(facts: Facts, surveys: Survey[]): Load {
  const load = new Load();
  for (const { volume, living, sources } of surveys) {
    if (volume.late.length > 0) continue;
    for (const one of living.filter((each) => isFilling(facts, each))) {
      const [source] = nodesOf(sources).sort((a, b) => load.copiesOn(a) - load.copiesOn(b));
      if (source) load.addCopy(one.node, source);
      const pool = poolOf(facts.hosts.get(one.node), one);
      if (pool) load.reserve(pool, Math.max(sizeIn(pool, volume) - (one.usedKib ?? 0), 0));
    }
  }
  for (const [pool, kib] of facts.filled ?? []) load.reserve(pool, Math.max(kib - load.kibIn(pool), 0));
  return load;
}

/** Moves that the operator chooses itself. It judges the pools as they will be after those that it has chosen before. */
function newMoves(facts: Facts, plans: VolumePlan[]): Map<Survey, Move> {
  const surveys = plans.map(({ survey }) => survey);
  const load = loadOf(facts, surveys);
  const shedding = new Set<string>();
  for (const { survey, work } of plans) {
    const disk = survey.disks.find(({ node }) => node === work?.from);
    const pool = disk && poolOf(facts.hosts.get(disk.node), disk);
    if (!disk || !pool) continue;
    shedding.add(disk.node);
    load.reserve(pool, -sizeIn(pool, survey.volume));
    const place = placesFor(facts, load, survey, disk.node).find(({ host }) => host.name === work?.to);
    if (place) load.reserve(place.pool, sizeIn(place.pool, survey.volume));
  }
  const isIdle = ({ survey, work, wait, lack }: VolumePlan): boolean =>
    !work && !wait && !lack && survey.sources.length === survey.wanted && survey.disks.length === survey.wanted;
  return planMoves(
    facts,
    load,
    plans.filter(isIdle).map(({ survey }) => survey),
    shedding,
  );
}

function planVolume(facts: Facts, load: Load, survey: Survey, halt: Diagnosis | undefined, move?: Move): VolumePlan {
  const { volume, wish, disks } = survey;
  const before = volume.record.work;
  const voters = before?.voters ?? volume.replicas.filter(({ votes }) => votes).length;
  const holds = (node: string | undefined): boolean => disks.some((one) => one.node === node);
  const isCalledOff = before?.why === "Rebalance" ? !facts.policy.rebalance : !facts.policy.enabled;
  const chosen = move ?? (holds(before?.from) && !isCalledOff ? before : undefined);
  const isAsked = holds(wish.from);
  const why = isAsked ? "Move" : (chosen?.why ?? (wish.count === volume.record.count ? before?.why : "Scale"));
  const { from, to } = chosen && !isAsked ? chosen : wish;

  // Nothing is spoken for while everything waits.
  const found = nextStep(facts, halt ? new Load() : load, survey, { from, to, voters: why && voters });
  const isHopeless = !isAsked && chosen && found.wait?.reason === "NoPlaceForReplica" && disks.length >= survey.wanted;
  const verdict: Verdict = isHopeless ? {} : halt && (found.step || found.wait) ? { wait: halt } : found;
  const isAtWork = verdict.step !== undefined || (why !== undefined && verdict.wait !== undefined);
  const own = chosen && !isAsked ? { from, to } : {};
  const count = wish.wanted === survey.wanted ? {} : { disks: survey.wanted };
  const work: Work | undefined = isAtWork ? { why: why ?? "Repair", voters, ...count, ...own } : undefined;
  const record = recordChange(volume.props, { count: wish.count, nodes: wish.nodes, work });

  const pending = verdict.step || verdict.wait ? undefined : pendingRepair(facts, survey);
  const wait = verdict.wait ?? (verdict.step ? undefined : (pending ?? wish.refusal));
  const lack = lackOf(survey, Boolean(work || verdict.wait || pending));
  return { step: verdict.step, wait, survey, work, record, lack };
}

/** For a volume with a voter on a node that has failed, but not for long enough. */
function pendingRepair({ hosts, policy }: Facts, { living, good }: Survey): Diagnosis | undefined {
  // Right after a restart of LINSTOR no node reports, and that is no loss.
  if (good.length === 0) return undefined;
  for (const { node, votes } of living) {
    const { lostAt, planned } = hosts.get(node) ?? {};
    if (!votes || lostAt === undefined || planned || living.some(({ peers }) => peers.has(node))) continue;
    if (!policy.enabled) return diagnosis("RepairDisabled", {});
    return diagnosis("RepairPending", { node, time: timestamp(new Date(lostAt)) });
  }
  return undefined;
}

function lackOf({ volume, wanted, living, good }: Survey, isAmiss: boolean): string | undefined {
  if (isAmiss && good.length < wanted) return `has ${good.length} of its ${wanted} replicas`;
  const isEven = volume.breaksTies && volume.quorum?.votes === "majority" && good.length % 2 === 0;
  const hasTieBreaker = living.some(({ diskful, votes, healthy }) => !diskful && votes && healthy);
  return unbrokenTie(volume) || (isAmiss && isEven && !hasTieBreaker) ? "has no tie-breaker" : undefined;
}

const DEEDS: Record<Step["act"], string> = {
  addDisk: "copying a replica to",
  addDiskless: "adding a diskless replica on",
  remove: "removing the replica on",
  removeDisk: "removing the disk on",
  setAside: "setting aside the failed disk on",
  refill: "refilling the replica on",
  reconnect: "reconnecting the diskless replica on",
};

export const describeStep = ({ act, node }: Step): string => `${DEEDS[act]} ${node}`;

/** Where the volume stands. It holds no figure that changes by itself, so that it causes no writes. */
export function standingOf({ step, wait, lack, survey }: VolumePlan): Diagnosis | undefined {
  const tie = unbrokenTie(survey.volume);
  const found =
    wait ??
    (step && diagnosis("Copying.step", { step: describeStep(step) })) ??
    (tie && diagnosis("TooFewVoters.tieBreaker", { name: "It", tie }));
  if (!found) return undefined;
  return lack && (wait || step) ? { ...found, message: `It ${lack}. ${found.message}` } : found;
}

/** Reasons that need nobody to act. */
export const isUnderWay = (reason: string): boolean => ["Copying", "WaitingForTurn", "RepairPending"].includes(reason);
