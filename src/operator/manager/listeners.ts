/** A synchronous event that any number of controllers can subscribe to. */
export class Listeners<Args extends unknown[] = []> {
  readonly #listeners: ((...args: Args) => void)[] = [];

  add(listener: (...args: Args) => void): void {
    this.#listeners.push(listener);
  }

  notify(...args: Args): void {
    for (const listener of this.#listeners) listener(...args);
  }
}
