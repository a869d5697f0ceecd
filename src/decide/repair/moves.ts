/** Which replicas leave a pool that is too full, and which even out the pools. */
import type { LinstorPool } from "../../linstor/model/objects.ts";
import { FULL_PERCENT } from "../pools/capacity.ts";
import { type Load, poolOf, sizeIn } from "./places.ts";
import { type Facts, placesFor, type Survey } from "./survey.ts";
import { dataKibOf } from "./volumes.ts";

export type Move = { why: "Shed" | "Rebalance"; from: string; to: string };

/** Pools that differ by less than this many percentage points are even. */
const EVEN_PERCENT = 10;

/** `idle` are the volumes that are as wanted. `load` has to hold the moves that were planned before, and gets these. */
export function planMoves(facts: Facts, load: Load, idle: Survey[], shedding: ReadonlySet<string>): Map<Survey, Move> {
  const { hosts, policy } = facts;
  const sheds = (node: string, pool: LinstorPool): boolean =>
    policy.enabled && !shedding.has(node) && !facts.freeing?.has(node) && load.percent(pool) >= FULL_PERCENT.error;
  const givers = [...hosts.values()]
    .flatMap(({ name, reliable, pools }) => (reliable ? pools.map((pool) => ({ from: name, pool })) : []))
    .filter(({ pool }) => pool.total_capacity)
    .map((one) => ({ ...one, isFull: sheds(one.from, one.pool) }))
    .filter(({ isFull }) => isFull || policy.rebalance === "due")
    .map((one) => ({ ...one, volumes: [] as Survey[] }));
  const moves = new Map<Survey, Move>();
  if (givers.length === 0) return moves;

  const byPool = new Map(givers.map(({ pool, volumes }) => [pool, volumes]));
  // A replica beside its pod is the last to go, since it serves the reads.
  const largestFirst = idle.toSorted((a, b) => dataKibOf(b.volume) - dataKibOf(a.volume));
  for (const used of [false, true]) {
    for (const survey of largestFirst) {
      for (const disk of survey.disks.filter(({ inUse }) => inUse === used && !(used && survey.wish.isLocalOnly))) {
        const pool = poolOf(hosts.get(disk.node), disk);
        if (pool) byPool.get(pool)?.push(survey);
      }
    }
  }
  for (;;) {
    const [giver] = givers
      .filter(({ volumes }) => volumes.length > 0)
      .sort((a, b) => load.percent(b.pool) - load.percent(a.pool));
    const survey = giver?.volumes.shift();
    if (!giver || !survey) return moves;
    const { from, pool } = giver;
    const why = giver.isFull && load.percent(pool) > FULL_PERCENT.warning ? "Shed" : "Rebalance";
    const emptiest = (): number => Math.min(...givers.map((one) => load.percent(one.pool)));
    if (why === "Rebalance" && (policy.rebalance !== "due" || load.percent(pool) - emptiest() < EVEN_PERCENT)) {
      giver.volumes.length = 0;
      continue;
    }
    const [place] = moves.has(survey) ? [] : placesFor(facts, load, survey, from);
    if (!place) continue;
    const size = sizeIn(place.pool, survey.volume);
    const gap = load.percent(pool) - load.percent(place.pool);
    // A replica as large as the gap would only swap the two pools' places.
    const evensOut = gap >= EVEN_PERCENT && load.percent(place.pool, size) - load.percent(place.pool) <= 0.75 * gap;
    if (why === "Rebalance" && !evensOut) continue;
    load.reserve(pool, -sizeIn(pool, survey.volume));
    load.reserve(place.pool, size);
    moves.set(survey, { why, from, to: place.host.name });
  }
}
