/** A `Context` in which the reconcilers read a copy of the cluster, and write to that copy alone. */

import { randomUUID } from "node:crypto";
import { isDeepStrictEqual } from "node:util";
import { apiVersion } from "../../api/fields.ts";
import { validateManifest } from "../../api/validate.ts";
import type { Edit } from "../../decide/forecast.ts";
import { Applier, controllerUid } from "../../kube/applier.ts";
import { KubeClient, type Target } from "../../kube/client.ts";
import type { Informer } from "../../kube/informer.ts";
import type { KubeObject, Named } from "../../kube/model/object.ts";
import { mergeThreeWay, withSortedKeys } from "../../kube/model/three-way.ts";
import type { Resource, Stored } from "../../kube/resources.ts";
import { FIELD_MANAGER } from "../../render/names.ts";
import { systemClock } from "../../runtime/clock.ts";
import { createLogger } from "../../runtime/log.ts";
import { Caches } from "../manager/caches.ts";
import type { Context } from "../manager/context.ts";
import type { OperatorOptions } from "../manager/options.ts";
import { Settings } from "../manager/settings.ts";
import type { StaticView } from "./static-view.ts";

/** The flags and variables of the operator that decide what it writes. */
export type Setup = Pick<OperatorOptions, "namespace" | "pullSecret" | "image" | "imageConfigMap" | "relatedImages">;

const keyOf = ({ kind, metadata }: Named): string => `${kind}/${metadata.name}`;

function refuse(): never {
  throw new Error("a plan may not write");
}

export class MemoryCluster {
  readonly context: Context;
  /** Each object as the operator last wanted it, by `keyOf`. */
  readonly wanted = new Map<string, KubeObject>();
  /** The writes since `takeEdits`, one for each object. */
  edits = new Map<string, Edit>();
  /** Counts every write, so that a caller can tell when the controllers are done. */
  writes = 0;

  constructor(live: KubeClient, caches: Caches, setup: Setup, linstor: StaticView, signal: AbortSignal) {
    const copy = this;
    const log = createLogger("error");
    // Every other write is refused.
    const client = new (class extends KubeClient {
      override async apply<T extends Named>(object: T): Promise<Stored<T>> {
        return copy.#stored(object as Named as KubeObject) as Named as Stored<T>;
      }
      /** Only an upgrade patches, to record its claim. That has no effect here. */
      override async patch<T>({ kind }: Resource<T>, { name }: Target): Promise<Stored<T>> {
        return ((kind === "LinstorCluster" && caches.clusters.get(name)) || refuse()) as Stored<T>;
      }
      override async delete({ kind }: Resource<unknown>, { name }: Target): Promise<boolean> {
        copy.remove(kind, name);
        return true;
      }
    })(live.transport, { guard: refuse });
    const applier = new (class extends Applier {
      override async apply(wanted: KubeObject): Promise<boolean> {
        const before = copy.#asWanted(wanted);
        const wrote = await super.apply(wanted);
        if (wrote) copy.#record(wanted, { before, after: wanted });
        copy.wanted.set(keyOf(wanted), wanted);
        return wrote;
      }
    })({ client, manager: FIELD_MANAGER, caches: caches.owned, log, signal });
    // With a lease, nothing waits for another operator's to run out.
    const options = { ...setup, lease: {}, resyncMs: 0 } as OperatorOptions;
    const settings = new Settings(options);
    // It has no events and no metrics, and no controller that runs here uses them.
    const parts = { options, client, caches, applier, settings, log, signal, store: new Map(), dryRun: true };
    this.context = { ...parts, clock: systemClock, linstor } as unknown as Context;
  }

  takeEdits(): Map<string, Edit> {
    const edits = this.edits;
    this.edits = new Map();
    return new Map([...edits].filter(([, { before, after }]) => before || after));
  }

  /** Stores an object that a user has written. */
  put(object: KubeObject): void {
    const cache = this.#cache(object.kind);
    cache?.note(this.#identified(object, cache.get(object.metadata.name), object));
  }

  /** Deletes an object, and what it owns, as the garbage collector would. */
  remove(kind: string, name: string, cache = this.#cache(kind)): void {
    const object = cache?.get(name);
    if (!cache || !object) return;
    const { owned } = this.context.caches;
    if (owned.includes(cache)) this.#record(object, { before: this.#asWanted(object), after: undefined });
    this.wanted.delete(keyOf(object));
    cache.forget(object);
    const { pods } = this.context.caches;
    if (kind === "DaemonSet") {
      for (const pod of pods.indexed(controllerUid(object) ?? ""))
        if (controllerUid(pod) === object.metadata.uid) pods.forget(pod);
    }
    for (const each of owned)
      for (const { kind, metadata } of each.indexed(object.metadata.uid)) this.remove(kind, metadata.name, each);
  }

  #cache(kind: string): Informer<KubeObject> | undefined {
    const all = this.context.caches.all as Informer<KubeObject>[];
    return all.find(({ resource }) => resource.kind === kind);
  }

  #asWanted(object: Named): KubeObject | undefined {
    return this.wanted.get(keyOf(object)) ?? this.#cache(object.kind)?.get(object.metadata.name);
  }

  #record(object: Named, { before, after }: Edit): void {
    const earlier = this.edits.get(keyOf(object));
    // One that is deleted and made again is another object.
    const isAnother = earlier?.before !== undefined && !earlier.after;
    if (isAnother) this.edits.set(`${keyOf(object)} (old)`, earlier);
    this.edits.set(keyOf(object), { before: earlier && !isAnother ? earlier.before : before, after });
    this.writes++;
  }

  /** The API server's answer to an apply. Of a satellite, the fields that others have set stay. */
  #stored(sent: KubeObject): Stored<KubeObject> {
    const live = this.#cache(sent.kind)?.get(sent.metadata.name);
    if (sent.apiVersion !== apiVersion) return this.#identified(sent, live, sent);
    const merged = mergeThreeWay(live, this.wanted.get(keyOf(sent)) ?? { spec: {}, ...live }, sent) as KubeObject;
    const { spec } = validateManifest({ ...merged, metadata: { name: sent.metadata.name } }).object;
    return this.#identified({ ...merged, spec: withSortedKeys(spec ?? {}) }, live, sent);
  }

  #identified(object: KubeObject, live: Stored<KubeObject> | undefined, sent: KubeObject): Stored<KubeObject> {
    const { uid = randomUUID(), creationTimestamp = new Date().toISOString(), generation } = live?.metadata ?? {};
    // Later than any that a server has given out.
    const resourceVersion = String(10n ** 20n + BigInt(++this.writes));
    // Kubernetes' own annotations say which pods of a workload are current.
    const own = Object.entries(live?.metadata.annotations ?? {}).filter(([key]) => key.startsWith("deprecated."));
    const annotations = { ...Object.fromEntries(own), ...object.metadata.annotations };
    const metadata = { ...object.metadata, annotations, uid, creationTimestamp, generation, resourceVersion };
    return { ...object, metadata: { ...metadata, managedFields: [] }, status: live?.status ?? sent.status };
  }
}

export function isSameEdit({ before, after }: Edit): boolean {
  return !!before && !!after && isDeepStrictEqual(withSortedKeys(before), withSortedKeys(after));
}

export function newCaches(client: KubeClient, setup: Pick<Setup, "namespace" | "imageConfigMap">): Caches {
  return new Caches(client, setup, createLogger("error"));
}
