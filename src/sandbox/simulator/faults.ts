import { setMaxListeners } from "node:events";

/** A fault of the controller or of the way to it. Faults of satellites are made on their `Machine`. */
export interface Fault {
  /** Which requests it hits; all by default. A path is matched with its query, and a string anywhere in it. */
  method?: string;
  path?: string | RegExp;
  /** How many it hits; all until it is lifted by default. */
  times?: number;
  /** Waits this long first. Without an `effect`, the request is then served as usual. */
  delayMs?: number;
  /**
   * - `error`: HTTP 500 with an error entry
   * - `hang`: no answer, until the fault is lifted
   * - `reset`: the connection closes with no answer
   * - `cut`: it closes halfway through the answer
   * - `garble`: HTTP 200 with a body that is not JSON
   */
  effect?: "error" | "hang" | "reset" | "cut" | "garble";
  /** The request takes effect before the fault is injected. By default it takes none. */
  afterTakingEffect?: boolean;
}

export interface ActiveFault extends Fault {
  lifted: AbortSignal;
}

export class Faults {
  readonly #active = new Map<AbortController, Fault>();

  /** Returns a function that removes the fault. */
  inject(fault: Fault): () => void {
    const lift = new AbortController();
    setMaxListeners(0, lift.signal);
    this.#active.set(lift, { ...fault });
    return () => {
      this.#active.delete(lift);
      lift.abort();
    };
  }

  liftAll(): void {
    for (const lift of this.#active.keys()) lift.abort();
    this.#active.clear();
  }

  /** The oldest fault that hits a request, counting the hit. */
  take(method: string, path: string): ActiveFault | undefined {
    for (const [lift, fault] of this.#active) {
      const { path: pattern = "", times = Number.POSITIVE_INFINITY } = fault;
      const onPath = typeof pattern === "string" ? path.includes(pattern) : path.search(pattern) >= 0;
      if (times === 0 || !onPath || (fault.method ?? method) !== method) continue;
      fault.times = times - 1;
      return { ...fault, lifted: lift.signal };
    }
    return undefined;
  }
}
