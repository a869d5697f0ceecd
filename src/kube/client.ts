import { parsedOrUndefined } from "../runtime/model/json.ts";
import { listReader } from "../runtime/model/list-reader.ts";
import { sharer } from "../runtime/model/share.ts";
import type { KubeAccess } from "./access.ts";
import { hasStatus, KubeError } from "./errors.ts";
import type { KubeObject, Named } from "./model/object.ts";
import type { Status } from "./model/types.generated.ts";
import { type Address, pathOf, type Resource, resourceOf, type Stored } from "./resources.ts";
import { type Request, type Response, Transport, type TransportOptions } from "./transport.ts";

export type Call = Pick<Request, "signal" | "timeoutMs" | "noRetry">;
export type Target = Address & { name: string };
export type Scope = { namespace?: string | undefined; labelSelector?: string; fieldSelector?: string };
export type Page<T> = { items: Stored<T>[]; resourceVersion: string };
export type WatchEvent<T> = { type: "ADDED" | "MODIFIED" | "DELETED" | "BOOKMARK"; object: Stored<T> };
export type Write = Call & { subresource?: string; manager?: string; dryRun?: boolean };
export type Removal = Call & {
  /** Delete only this incarnation of the name. */
  uid?: string;
  resourceVersion?: string;
  gracePeriodSeconds?: number;
  dryRun?: boolean;
};

const PAGE_SIZE = 500;
const ITEMS_START = /^\{[^[]*"items":\[/;
const PATCH_TYPES = {
  merge: "application/merge-patch+json",
  json: "application/json-patch+json",
  strategic: "application/strategic-merge-patch+json",
};

/** Runs a request when its turn has come. */
type Gate = (send: () => Promise<Response>) => Promise<Response>;
type Options = TransportOptions & { guard?: () => void; gate?: Gate | undefined };

export class KubeClient {
  readonly transport: Transport;
  readonly #guard: (() => void) | undefined;
  readonly #gate: Gate | undefined;

  constructor(access: KubeAccess | Transport, options: Options = {}) {
    this.transport = access instanceof Transport ? access : new Transport(access, options);
    this.#guard = options.guard;
    this.#gate = options.gate;
  }

  /**
   * A client on the same connections that sends a write only if `guard` does not throw. Each of its requests but a
   * watch waits for `gate` first, and its deadline starts after that.
   */
  guarded(guard: () => void, gate?: Gate): KubeClient {
    return new KubeClient(this.transport, { guard, gate });
  }

  /** Throws if a write would not be sent now. For what changes things without being a write to the API. */
  requireMayWrite(): void {
    this.#guard?.();
  }

  send(request: Request): Promise<Response> {
    const send = (): Promise<Response> =>
      this.transport.send(request.method === "GET" ? request : { ...request, guard: this.#guard });
    return this.#gate && !request.onText ? this.#gate(send) : send();
  }

  async json<T>(request: Request): Promise<T> {
    return JSON.parse((await this.send(request)).text) as T;
  }

  /** Undefined only when the server says that there is no such object. */
  get<T>(resource: Resource<T>, target: Target, call: Call = {}): Promise<Stored<T> | undefined> {
    return unlessAbsent(this.json({ method: "GET", path: pathOf(resource, target), ...call }));
  }

  /**
   * With `revision`, it lists the objects as they were then. That fails with 410 once etcd has compacted it away.
   * `cut` gets each object as it arrives, and returns what is to be kept of it, if anything.
   */
  async *pages<T>(
    resource: Resource<T>,
    scope: Scope & { revision?: string | undefined } = {},
    call: Call = {},
    cut: (object: Stored<T>) => Stored<T> | undefined = (object) => object,
  ): AsyncGenerator<Page<T>> {
    const { namespace, revision, ...selectors } = scope;
    const start = revision && { resourceVersion: revision, resourceVersionMatch: "Exact" };
    const { apiVersion, kind } = resource;
    let next: string | undefined;
    do {
      const items: Stored<T>[] = [];
      const add = (objects: Stored<T>[]): void => {
        for (const object of objects) {
          // Items of built-in kinds come without their type.
          const kept = cut(Object.assign(object, { apiVersion, kind }));
          if (kept) items.push(kept);
        }
      };
      const take = listReader(ITEMS_START, (text) => {
        const objects = parsedOrUndefined(text) as Stored<T>[] | undefined;
        add(objects ?? []);
        return objects !== undefined;
      });
      const list = await this.json<{ items: Stored<T>[]; metadata: { resourceVersion: string; continue?: string } }>({
        method: "GET",
        path: pathOf(resource, { namespace }),
        query: { ...selectors, limit: PAGE_SIZE, ...(next ? { continue: next } : start) },
        ...call,
        take,
      });
      add(list.items);
      yield { items, resourceVersion: list.metadata.resourceVersion };
      next = list.metadata.continue;
    } while (next);
  }

  /**
   * `keep` is for a long list. The objects that it refuses take no memory. The others lose their `managedFields` and share
   * what they have in common, so they are read-only. `trim` cuts them down further.
   */
  async list<T>(
    resource: Resource<T>,
    scope: Scope = {},
    call: Call = {},
    keep?: (object: Stored<T>) => unknown,
    trim: (object: Stored<T>) => Stored<T> = withoutManagedFields,
  ): Promise<Stored<T>[]> {
    const all: Stored<T>[] = [];
    const share = sharer();
    const cut = keep && ((one: Stored<T>) => (keep(one) ? share(trim(one)) : undefined));
    for await (const { items } of this.pages(resource, scope, call, cut)) all.push(...items);
    return all;
  }

  /** One watch request. It returns when the server ends it, and throws a `KubeError` for an error event. */
  async watch<T>(
    resource: Resource<T>,
    { namespace, ...query }: Scope & { resourceVersion: string; timeoutSeconds: number },
    onEvent: (event: WatchEvent<T>) => void,
    signal?: AbortSignal,
    onAccepted?: () => void,
  ): Promise<void> {
    let rest = "";
    const onText = (text: string): void => {
      const lines = text.split("\n");
      lines[0] = rest + lines[0];
      rest = lines.pop() ?? "";
      for (const line of lines) {
        const event = JSON.parse(line) as WatchEvent<T> | { type: "ERROR"; object: Status };
        if (event.type !== "ERROR") onEvent(event);
        else throw new KubeError(event.object.code ?? 500, event.object.reason ?? "", event.object.message ?? "");
      }
    };
    await this.send({
      method: "GET",
      path: pathOf(resource, { namespace }),
      query: { ...query, watch: true, allowWatchBookmarks: true },
      // A proxy can answer pings for a server that is gone, so a watch has a deadline too.
      timeoutMs: (query.timeoutSeconds + 15) * 1000,
      onText,
      onAccepted,
      signal,
    });
  }

  create<T extends Named = KubeObject>(object: T, write: Write = {}): Promise<Stored<T>> {
    const path = pathOf(resourceOf(object), { namespace: object.metadata.namespace });
    return this.#write({ method: "POST", path, body: object }, write);
  }

  /** Fails with 409 if the object's `resourceVersion` is no longer the stored one. */
  replace<T extends Named = KubeObject>(object: T, write: Write = {}): Promise<Stored<T>> {
    return this.#write({ method: "PUT", path: objectPath(object, write), body: object }, write);
  }

  /** Server-side apply, taking over any field that another manager holds. */
  apply<T extends Named = KubeObject>(object: T, write: Write & { manager: string }): Promise<Stored<T>> {
    const path = objectPath(object, write);
    const contentType = "application/apply-patch+yaml";
    // By default the server parses the body twice, only to warn of repeated keys. An unknown field fails either way.
    const query = { force: true, fieldValidation: "Ignore" };
    return this.#write({ method: "PATCH", path, body: object, contentType, query }, write);
  }

  patch<T>(
    resource: Resource<T>,
    target: Target,
    type: keyof typeof PATCH_TYPES,
    body: unknown,
    write: Write = {},
  ): Promise<Stored<T>> {
    const path = pathOf(resource, { ...target, subresource: target.subresource ?? write.subresource });
    return this.#write({ method: "PATCH", path, body, contentType: PATCH_TYPES[type] }, write);
  }

  /** False if the object was gone already. With `uid`, a newer object of the same name counts as gone. */
  async delete(resource: Resource<unknown>, target: Target, removal: Removal = {}): Promise<boolean> {
    const { uid, resourceVersion, gracePeriodSeconds, dryRun, ...call } = removal;
    const body = {
      preconditions: { uid, resourceVersion },
      gracePeriodSeconds,
      propagationPolicy: "Background",
      dryRun: dryRun ? ["All"] : undefined,
    };
    try {
      await this.send({ method: "DELETE", path: pathOf(resource, target), body, ...call });
      return true;
    } catch (error) {
      if (hasStatus(error, 404) || (hasStatus(error, 409) && uid && !resourceVersion)) return false;
      throw error;
    }
  }

  /** Whether the server has this kind, which for a custom resource means that its CRD is installed. */
  async serves(resource: Resource<unknown>, call: Call = {}): Promise<boolean> {
    const path = pathOf(resource, {}).replace(/\/[^/]+$/, "");
    const found = await unlessAbsent(this.json<{ resources: { name: string }[] }>({ method: "GET", path, ...call }));
    return found?.resources.some(({ name }) => name === resource.plural) ?? false;
  }

  close(): void {
    this.transport.close();
  }

  #write<T>(request: Request, { manager, dryRun, signal, timeoutMs, noRetry }: Write): Promise<T> {
    const query = { ...request.query, fieldManager: manager, dryRun: dryRun ? "All" : undefined };
    return this.json({ ...request, query, signal, timeoutMs, noRetry });
  }
}

export function withoutManagedFields<T>(object: Stored<T>): Stored<T> {
  object.metadata.managedFields = undefined;
  return object;
}

function objectPath(object: Named, { subresource }: Write): string {
  return pathOf(resourceOf(object), { name: object.metadata.name, namespace: object.metadata.namespace, subresource });
}

export async function unlessAbsent<T>(call: Promise<T>): Promise<T | undefined> {
  try {
    return await call;
  } catch (error) {
    if (hasStatus(error, 404)) return undefined;
    throw error;
  }
}
