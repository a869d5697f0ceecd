import type { LinstorCluster } from "../../api/cluster.ts";
import { some } from "../../runtime/model/words.ts";

/**
 * Keeps a wave apart from the start of an upgrade and from a call to evacuate. Each is judged safe on replicas that the
 * others are about to change: an evacuation can put a new replica on a node of the wave, and an upgrade leaves a
 * restarted node's peers without its new address. Each side takes its turn in the same tick in which it looks at the other.
 */
export class Turns {
  /** The nodes of the wave that are not back yet and still have time. Undefined until the rollout has looked. */
  restarting: string[] | undefined;
  /** Goes up at the end of each turn, which makes replicas that were read before it out of date. */
  ended = 0;
  readonly #taken = new Map<string, { why: string }>();

  /** Why no wave may begin, if that is so. */
  get wavesWaitFor(): string | undefined {
    return [...this.#taken.values()][0]?.why;
  }

  /** Holds back waves until `end`, or says which wave is in the way. */
  take(cluster: LinstorCluster, what: string): string | undefined {
    const wave = this.restarting ?? cluster.status?.rollout?.nodes ?? [];
    if (wave.length > 0) return `waiting for the rollout, which is restarting ${some(wave)}`;
    this.#taken.set(what, { why: `waiting for the start of ${what}` });
    return undefined;
  }

  end(what: string): void {
    if (this.#taken.delete(what)) this.ended++;
  }

  /** For a call that got no answer, and may still be at work. A turn that is taken anew meanwhile is left alone. */
  async endAfter(what: string, delay: Promise<void>): Promise<void> {
    const turn = this.#taken.get(what);
    await delay;
    if (this.#taken.get(what) === turn) this.end(what);
  }
}
