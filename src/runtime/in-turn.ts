/** Work that shares a key runs one piece at a time, in the order of asking. A failure does not stop the next. */
export class InTurn {
  /** By key, the end of the last work that was asked for. */
  readonly #last = new Map<string, Promise<unknown>>();

  /** Queues on all `keys` at once, so that two pieces cannot wait for each other. If they are free, it begins now. */
  async run<T>(keys: readonly string[], work: () => Promise<T>): Promise<T> {
    const earlier = keys.flatMap((key) => this.#last.get(key) ?? []);
    const turn = earlier.length > 0 ? Promise.allSettled(earlier).then(work) : work();
    for (const key of keys) this.#last.set(key, turn);
    try {
      return await turn;
    } finally {
      for (const key of keys) if (this.#last.get(key) === turn) this.#last.delete(key);
    }
  }
}
