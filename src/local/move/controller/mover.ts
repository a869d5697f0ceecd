/** Carries out the moves of local volumes. It runs in the volume's own queue, so nothing else acts on it meanwhile. */
import { isCopyOpen } from "../../../api/local-move.ts";
import { VOLUME_ANNOTATION } from "../../../api/logical-volume.ts";
import type { Next } from "../../../kube/queue.ts";
import type { Context } from "../../controller/context.ts";
import type { Pv } from "../../controller/objects.ts";
import { pvActionOf } from "../../controller/pv-action.ts";
import { Arrivals } from "./arrival.ts";
import { beginMove } from "./begin.ts";
import { say } from "./claim.ts";
import { discardCopy, keepBoth, removeSource } from "./finish.ts";
import { Moves } from "./moves.ts";
import { nextStep } from "./plan.ts";
import { evictStranded } from "./pods.ts";
import { rebind } from "./rebind.ts";
import { AT_ONCE, LATER, type Move, markMoved, sourceOf, updateRecord } from "./record.ts";
import { beginStop, evictPods } from "./stop.ts";
import { readPods } from "./users.ts";

/** `isHeld` means that the volume may not be reclaimed, grown or provisioned now. */
export type Outcome = { isHeld: boolean; next: Next };

export class Mover {
  readonly #context: Context;
  readonly #moves: Moves;
  readonly #arrivals: Arrivals;

  /** `wake` gets the name of a PersistentVolume whose move has news. */
  constructor(context: Context, wake: (name: string) => void, signal: AbortSignal) {
    this.#context = context;
    this.#moves = new Moves(context, wake, signal);
    this.#arrivals = new Arrivals(this.#moves, wake, signal);
  }

  /** Begins a move, if the claim asks for one. */
  async begin(pv: Pv, signal: AbortSignal): Promise<Outcome | undefined> {
    const next = await beginMove(this.#moves, pv, signal);
    return next && { isHeld: this.#moves.get(pv.metadata.name) !== undefined, next };
  }

  /** Takes the next step of the volume's move. Undefined if it has none. */
  async carryOn(name: string, signal: AbortSignal): Promise<Outcome | undefined> {
    const { pvs, names } = this.#context;
    const found = this.#moves.get(name);
    if (found?.record.phase !== "Scheduling") this.#arrivals.forget(name);
    if (!found) return undefined;
    const next = await this.#advance({ ...found, source: await sourceOf(this.#context, found, signal) }, signal);
    const pv = pvs.get(name);
    // Reclaiming the new volume would take the record along, and leave the old one behind.
    return { isHeld: !isCopyOpen(found.record.phase) || !pv || pvActionOf(pv, names.driver) === "reclaim", next };
  }

  async #advance(move: Move, signal: AbortSignal): Promise<Next> {
    const context = this.#context;
    const { copy, record } = move;
    if (copy.status?.volumeID && !copy.metadata.annotations?.[VOLUME_ANNOTATION.id]) {
      await context.volumes.settle(copy, { client: context.client, signal });
      return AT_ONCE;
    }
    await this.#leaveOtherEnd(move, signal);
    const step = nextStep(this.#moves.factsOf(move));
    switch (step.act) {
      case "wait":
        await say(context, record.claim, step.why, signal);
        return LATER;
      case "enter":
        return updateRecord(
          context,
          move,
          { phase: step.phase, round: step.round ?? record.round, pods: undefined },
          signal,
        );
      case "beginStop":
        return beginStop(this.#moves, move, signal);
      case "evict":
        return evictPods(context, move, signal);
      case "rebind":
        return rebind(context, move, signal);
      case "awaitPods":
        return this.#arrivals.follow(move, signal);
      case "removeSource":
        return removeSource(context, move, signal);
      case "discardCopy":
        return discardCopy(context, move, signal);
      case "keepBoth":
        return keepBoth(context, move, step.detail, signal);
    }
  }

  /** Once it is settled which volume the claim keeps, no pod may go on waiting at the other. */
  async #leaveOtherEnd(move: Move, signal: AbortSignal): Promise<void> {
    const { claim, from, phase, returned } = move.record;
    if (isCopyOpen(phase)) await markMoved(this.#context, move, signal);
    else if (!returned || phase === "Returning") return;
    const { pods } = await readPods(this.#context.client, claim, signal);
    await evictStranded(this.#context, claim.name, pods, returned ? move.copy.spec.nodeName : from, signal);
  }
}
