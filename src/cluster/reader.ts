/**
 * Reads single objects and narrow lists, for a command that follows references and so never needs a whole kind. No read
 * throws: what cannot be read is undefined and is added to `unseen`. An object that does not exist is null.
 */

import type { Scope } from "../kube/client.ts";
import type { Resource, Stored } from "../kube/resources.ts";
import type { Source } from "./connection.ts";
import { ifServed } from "./kinds.ts";
import { type Unseen, unseenOf } from "./unseen.ts";

/** Past this many objects of a kind, one list costs the API server less than a request for each. */
const MAX_GETS = 20;

export class Reader {
  readonly source: Source;
  readonly unseen: Unseen[] = [];

  constructor(source: Source) {
    this.source = source;
  }

  note(part: string, what: string, error: unknown): undefined {
    if (!this.unseen.some((one) => one.part === part)) this.unseen.push(unseenOf(part, what, error));
  }

  /** A kind that is not installed has no objects. */
  list<T>(resource: Resource<T>, scope: Scope = {}): Promise<Stored<T>[] | undefined> {
    return this.#attempt(resource, this.source.client.list(resource, scope), []);
  }

  get<T>(resource: Resource<T>, name: string, namespace?: string): Promise<Stored<T> | null | undefined> {
    return this.#attempt<Stored<T> | null>(resource, this.source.client.get(resource, { name, namespace }), null);
  }

  /** Adds the named objects that `found` lacks. */
  async fill<T>(
    found: Map<string, T | null>,
    resource: Resource<T>,
    names: string[],
    namespace?: string,
  ): Promise<void> {
    const wanted = [...new Set(names)].filter((name) => name && !found.has(name));
    if (wanted.length > MAX_GETS) {
      const all = await this.list(resource, { namespace });
      const byName = new Map(all?.map((one) => [one.metadata.name, one]));
      for (const name of all ? wanted : []) found.set(name, byName.get(name) ?? null);
      return;
    }
    const objects = await Promise.all(wanted.map((name) => this.get(resource, name, namespace)));
    for (const [index, name] of wanted.entries()) if (objects[index] !== undefined) found.set(name, objects[index]);
  }

  async #attempt<T>(resource: Resource<unknown>, request: Promise<T | undefined>, none: T): Promise<T | undefined> {
    try {
      return (await ifServed(this.source.client, resource, request)) ?? none;
    } catch (error) {
      return this.note(resource.plural, resource.plural, error);
    }
  }
}
