import { backoffMs, type Clock, sleep, systemClock } from "../runtime/clock.ts";
import { messageOf } from "../runtime/errors.ts";
import type { Logger } from "../runtime/log.ts";
import { sharer } from "../runtime/model/share.ts";
import { type KubeClient, type Scope, type WatchEvent, withoutManagedFields } from "./client.ts";
import { hasStatus } from "./errors.ts";
import type { KubeObject } from "./model/object.ts";
import type { Resource, Stored } from "./resources.ts";

export type InformerOptions<T> = Scope & {
  log: Logger;
  clock?: Clock;
  /** Cuts an object down before it is cached. By default only `managedFields` is dropped. */
  trim?: (object: Stored<T>) => Stored<T>;
  /** The key under which `indexed` finds an object. */
  index?: (object: Stored<T>) => string | undefined;
  /** For a kind whose CRD may be absent: that counts as having no objects. */
  optional?: boolean;
};

/** `current` is undefined for a deletion, `previous` for a new object. */
export type Listener<T> = (current: Stored<T> | undefined, previous: Stored<T> | undefined) => void;

const ABSENT_KIND_RETRY_MS = 60_000;
const SHORT_WATCH_MS = 1_000;

const isNewer = (a: string, b: string): boolean => (a.length === b.length ? a > b : a.length > b.length);

/** A cache of one kind, kept current by list and watch. Its objects are read-only. */
export class Informer<T = KubeObject> {
  readonly resource: Resource<T>;
  /** Resolves after the first list, or when `run` ends without one. */
  readonly synced: Promise<void>;
  /** Why the cache is not following the server, if it is not. */
  problem: string | undefined = "not listed yet";
  /** Whether an `optional` kind was not served when it was last asked for. */
  absent = false;
  readonly #client: KubeClient;
  readonly #options: InformerOptions<T>;
  readonly #listeners = new Set<Listener<T>>();
  readonly #objects = new Map<string, Stored<T>>();
  readonly #index = new Map<string, Set<Stored<T>>>();
  #notedWhileListing: Stored<T>[] | undefined;
  readonly #share = sharer();
  #version = "";
  #markSynced = (): void => {};
  #stopWaiting = (): void => {};

  constructor(client: KubeClient, resource: Resource<T>, options: InformerOptions<T>) {
    this.#client = client;
    this.resource = resource;
    this.#options = options;
    this.synced = new Promise((resolve) => (this.#markSynced = resolve));
  }

  get(name: string, namespace: string | undefined = this.#options.namespace): Stored<T> | undefined {
    return this.#objects.get(this.#key(name, namespace));
  }

  get size(): number {
    return this.#objects.size;
  }

  list(): Stored<T>[] {
    return [...this.#objects.values()];
  }

  indexed(key: string): Stored<T>[] {
    return [...(this.#index.get(key) ?? [])];
  }

  /** With a `signal`, the listener is dropped when that aborts. */
  onChange(listener: Listener<T>, signal?: AbortSignal): void {
    if (signal?.aborted) return;
    this.#listeners.add(listener);
    signal?.addEventListener("abort", () => this.#listeners.delete(listener), { once: true });
  }

  /** Takes in the answer to a write, so that the next read sees it even if the watch is behind. */
  note(object: Stored<T>): void {
    this.#notedWhileListing?.push(object);
    // Once the watch is past this version, it may have delivered the object's deletion as well.
    if (isNewer(object.metadata.resourceVersion, this.#version)) this.#accept(object, false);
    // An object proves that its CRD has been installed.
    if (this.#version === "") this.#stopWaiting();
  }

  /** Lists once, for a cache that is never run. */
  load(signal: AbortSignal): Promise<void> {
    return this.#relist(signal);
  }

  /** Drops an object from a cache that is never run. */
  forget(object: Stored<T>): void {
    this.#store(this.#keyOf(object), undefined);
  }

  /** Follows the server until `signal` aborts. It never rejects. */
  async run(signal: AbortSignal): Promise<void> {
    const { log, clock = systemClock, optional } = this.#options;
    let failures = 0;
    let listed = false;
    while (!signal.aborted) {
      const startedAt = clock.now();
      let absent = false;
      try {
        if (!listed) await this.#relist(signal);
        listed = true;
        await this.#watch(signal);
      } catch (error) {
        if (signal.aborted) break;
        // After a lost connection the watch resumes. Any refusal may mean that its version is of no more use.
        if (hasStatus(error, 404, 410, 500, 504)) listed = false;
        absent = optional === true && hasStatus(error, 404);
        if (absent) this.#replace(new Map(), "");
        else if (!hasStatus(error, 410)) this.#report(error, log);
      }
      failures = clock.now() - startedAt < SHORT_WATCH_MS || this.problem ? failures + 1 : 0;
      if (absent) await this.#waitForKind(clock, signal);
      else if (failures > 0) await sleep(clock, backoffMs(failures, 100, 5_000), signal);
    }
    this.#markSynced();
  }

  #report(error: unknown, log: Logger): void {
    const problem = hasStatus(error, 404) ? "its CRD is not installed" : messageOf(error);
    if (this.problem === undefined || this.problem === "not listed yet") {
      log.warn({ kind: this.resource.kind, error: problem }, "cannot watch; trying again");
    }
    this.problem = problem;
  }

  async #waitForKind(clock: Clock, signal: AbortSignal): Promise<void> {
    const waiting = new AbortController();
    this.#stopWaiting = () => waiting.abort();
    signal.addEventListener("abort", this.#stopWaiting);
    await sleep(clock, ABSENT_KIND_RETRY_MS, waiting.signal);
    signal.removeEventListener("abort", this.#stopWaiting);
  }

  #scope(): Scope {
    const { namespace, labelSelector, fieldSelector } = this.#options;
    return { namespace, labelSelector, fieldSelector };
  }

  async #relist(signal: AbortSignal): Promise<void> {
    const listed = new Map<string, Stored<T>>();
    const noted: Stored<T>[] = [];
    let version = "";
    this.#notedWhileListing = noted;
    const cut = (item: Stored<T>): Stored<T> => {
      const cached = this.#objects.get(this.#keyOf(item));
      return cached?.metadata.resourceVersion === item.metadata.resourceVersion
        ? cached
        : this.#share(this.#trim(item));
    };
    try {
      for await (const page of this.#client.pages(this.resource, this.#scope(), { signal }, cut)) {
        version = page.resourceVersion;
        for (const item of page.items) listed.set(this.#keyOf(item), item);
      }
    } finally {
      this.#notedWhileListing = undefined;
    }
    for (const object of noted) {
      if (isNewer(object.metadata.resourceVersion, version)) listed.set(this.#keyOf(object), this.#trim(object));
    }
    this.#replace(listed, version);
  }

  /** Swaps the whole cache before any listener runs, so that none sees half of a list. */
  #replace(listed: Map<string, Stored<T>>, version: string): void {
    const keys = new Set([...this.#objects.keys(), ...listed.keys()]);
    const changes = [...keys]
      .filter((key) => listed.get(key) !== this.#objects.get(key))
      .map((key) => [listed.get(key), this.#store(key, listed.get(key))] as const);
    this.#version = version;
    this.absent = version === "";
    this.problem = undefined;
    this.#markSynced();
    for (const [current, previous] of changes) this.#notify(current, previous);
  }

  #watch(signal: AbortSignal): Promise<void> {
    const timeoutSeconds = 300 + Math.floor(Math.random() * 300);
    const onEvent = ({ type, object }: WatchEvent<T>): void => {
      this.#version = object.metadata.resourceVersion;
      if (type !== "BOOKMARK") this.#accept(object, type === "DELETED", this.#share);
    };
    const scope = { ...this.#scope(), resourceVersion: this.#version, timeoutSeconds };
    return this.#client.watch(this.resource, scope, onEvent, signal, () => (this.problem = undefined));
  }

  /** Without `share` for an object that its writer still holds. */
  #accept(object: Stored<T>, deleted: boolean, share = (one: Stored<T>) => one): void {
    const key = this.#keyOf(object);
    const cached = this.#objects.get(key)?.metadata.resourceVersion;
    const version = object.metadata.resourceVersion;
    const stale = cached !== undefined && (deleted ? isNewer(cached, version) : !isNewer(version, cached));
    if (stale || (deleted && cached === undefined)) return;
    const current = deleted ? undefined : share(this.#trim(object));
    this.#notify(current, this.#store(key, current));
  }

  /** Returns the object that was there before. */
  #store(key: string, object: Stored<T> | undefined): Stored<T> | undefined {
    const previous = this.#objects.get(key);
    const oldIndex = previous && this.#options.index?.(previous);
    if (previous && oldIndex !== undefined) {
      const group = this.#index.get(oldIndex);
      group?.delete(previous);
      if (group?.size === 0) this.#index.delete(oldIndex);
    }
    const newIndex = object && this.#options.index?.(object);
    if (object && newIndex !== undefined)
      this.#index.set(newIndex, (this.#index.get(newIndex) ?? new Set()).add(object));
    if (object) this.#objects.set(key, object);
    else this.#objects.delete(key);
    return previous;
  }

  #notify(current: Stored<T> | undefined, previous: Stored<T> | undefined): void {
    for (const listener of this.#listeners) {
      try {
        listener(current, previous);
      } catch (error) {
        this.#options.log.error({ kind: this.resource.kind, err: error }, "a change could not be handled");
      }
    }
  }

  #trim(object: Stored<T>): Stored<T> {
    return (this.#options.trim ?? withoutManagedFields)(object);
  }

  #keyOf({ metadata }: Stored<T>): string {
    return this.#key(metadata.name, metadata.namespace);
  }

  #key(name: string, namespace: string | undefined): string {
    return this.resource.namespaced ? `${namespace}/${name}` : name;
  }
}
