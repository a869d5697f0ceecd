/** Reads that never fail: what cannot be read is undefined, and is noted with the reason. */
import { type Scope, unlessAbsent } from "../kube/client.ts";
import { hasStatus } from "../kube/errors.ts";
import type { Resource, Stored } from "../kube/resources.ts";
import type { Source } from "./connection.ts";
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
    return this.#attempt(
      resource,
      [],
      async () => (await unlessAbsent(this.source.client.list(resource, scope))) ?? [],
    );
  }

  get<T>(resource: Resource<T>, name: string, namespace?: string): Promise<Stored<T> | null | undefined> {
    return this.#attempt(
      resource,
      null,
      async () => (await this.source.client.get(resource, { name, namespace })) ?? null,
    );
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

  async #attempt<T>(resource: Resource<unknown>, none: T, read: () => Promise<T>): Promise<T | undefined> {
    try {
      return await read();
    } catch (error) {
      // The server refuses before it looks whether it has such a kind.
      if (hasStatus(error, 403) && !(await this.source.client.serves(resource).catch(() => true))) return none;
      return this.note(resource.plural, resource.plural, error);
    }
  }
}
