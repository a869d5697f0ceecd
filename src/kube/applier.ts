import { createHash } from "node:crypto";
import { isDeepStrictEqual } from "node:util";
import type { Logger } from "../runtime/log.ts";
import type { KubeClient } from "./client.ts";
import type { Informer } from "./informer.ts";
import { driftOf, type FieldSet } from "./model/drift.ts";
import type { KubeObject, Named, ObjectRef } from "./model/object.ts";
import type { Stored } from "./resources.ts";

/** Holds a digest of the object as last applied, so that a restart can tell that nothing changed. */
export const DIGEST_ANNOTATION = "zea.piraeus.io/applied-digest";

export type ApplierOptions = {
  client: KubeClient;
  manager: string;
  /** One for each kind that is applied, trimmed with `keepOwnFields` and indexed by `controllerUid`. */
  caches: Informer<KubeObject>[];
  log: Logger;
  signal: AbortSignal;
};

export function controllerUid({ metadata }: Named): string | undefined {
  return metadata.ownerReferences?.find(({ controller }) => controller)?.uid;
}

/** Drops every entry of `managedFields` but the manager's own. That one is kept as text, at a fifth of the memory. */
export function keepOwnFields<T>(manager: string): (object: Stored<T>) => Stored<T> {
  return (object) => {
    object.metadata.managedFields = object.metadata.managedFields
      ?.filter((entry) => entry.manager === manager && entry.operation === "Apply" && !entry.subresource)
      .map((entry) =>
        typeof entry.fieldsV1 === "string" ? entry : { ...entry, fieldsV1: JSON.stringify(entry.fieldsV1) },
      );
    return object;
  };
}

/** False for a change of status alone, which needs no look at what is wanted. */
export function mayHaveDrifted(current: Named | undefined, previous: Named | undefined): boolean {
  const marks = ({ metadata }: Named): unknown[] => [
    metadata.uid,
    metadata.generation ?? metadata.resourceVersion,
    metadata.deletionTimestamp,
    metadata.managedFields?.[0]?.fieldsV1,
  ];
  return !current || !previous || !isDeepStrictEqual(marks(current), marks(previous));
}

/** An object as it is sent: with its digest. */
export function stamp<T extends Named>(wanted: T): T {
  const { uid: _uid, ...metadata } = wanted.metadata;
  const digest = createHash("sha256")
    .update(JSON.stringify({ ...wanted, metadata }))
    .digest("hex")
    .slice(0, 32);
  const annotations = { ...wanted.metadata.annotations, [DIGEST_ANNOTATION]: digest };
  return { ...wanted, metadata: { ...wanted.metadata, annotations } };
}

const keyOf = ({ kind, metadata }: Named): string => `${kind}/${metadata.name}`;
const digestOf = ({ metadata }: Named): string | undefined => metadata.annotations?.[DIGEST_ANNOTATION];

/** Server-side apply that sends nothing for an object that is as wanted, and pruning from the cache. */
export class Applier {
  readonly #options: ApplierOptions;
  /** Cached objects known to match their digest. A change replaces the cached object, and so clears this. */
  readonly #verified = new WeakSet<object>();
  readonly #underWay = new Map<string, KubeObject>();

  constructor(options: ApplierOptions) {
    this.#options = options;
  }

  cached({ kind, name, namespace }: ObjectRef): Stored<KubeObject> | undefined {
    return this.#cache(kind).get(name, namespace);
  }

  /** Returns whether it wrote. */
  async apply(wanted: KubeObject): Promise<boolean> {
    const { client, manager, log, signal } = this.#options;
    const { name, namespace } = wanted.metadata;
    const cache = this.#cache(wanted.kind);
    const stamped = stamp(wanted);
    const why = this.#whyApply(stamped, cache.get(name, namespace));
    if (why === undefined) return false;

    this.#underWay.set(keyOf(wanted), stamped);
    try {
      const stored = await client.apply(stamped, { manager, signal });
      log.debug({ kind: wanted.kind, name, why }, "applied");
      // Whatever still differs right after an apply is the server's doing, and another apply would not change it.
      this.#verified.add(stored);
      cache.note(stored);
      // The watch may have brought the same version first.
      const cached = cache.get(name, namespace);
      if (cached?.metadata.resourceVersion === stored.metadata.resourceVersion) this.#verified.add(cached);
      return true;
    } finally {
      this.#underWay.delete(keyOf(wanted));
    }
  }

  /** Whether a change in a cache is just the result of an apply that is under way, and so no news to its caller. */
  isEcho(live: Stored<KubeObject> | undefined): boolean {
    const sent = live && this.#underWay.get(keyOf(live));
    return sent !== undefined && !live?.metadata.deletionTimestamp && this.#whyApply(sent, live) === undefined;
  }

  /** The objects that `ownerUid` controls and that are not among `keep`. */
  surplus(ownerUid: string, keep: ObjectRef[]): Stored<KubeObject>[] {
    const kept = new Set(keep.map(({ kind, name }) => `${kind}/${name}`));
    return this.#options.caches
      .flatMap((cache) => cache.indexed(ownerUid))
      .filter(({ kind, metadata }) => !kept.has(`${kind}/${metadata.name}`) && !metadata.deletionTimestamp);
  }

  async delete({ kind, metadata: { name, namespace, uid } }: Stored<KubeObject>): Promise<void> {
    const { client, log, signal } = this.#options;
    const deleted = await client.delete(this.#cache(kind).resource, { name, namespace }, { uid, signal });
    if (deleted) log.info({ kind, name }, "deleted, since it is no longer wanted");
  }

  #whyApply(stamped: KubeObject, live: Stored<KubeObject> | undefined): string | undefined {
    if (!live) return "absent";
    if (digestOf(live) !== digestOf(stamped)) return "changed";
    if (this.#verified.has(live)) return undefined;
    const owned = live.metadata.managedFields?.[0]?.fieldsV1;
    const drift = driftOf(stamped, live, typeof owned === "string" ? (JSON.parse(owned) as FieldSet) : {});
    if (drift.length > 0) return `edited: ${drift.join(", ")}`;
    this.#verified.add(live);
    return undefined;
  }

  #cache(kind: string): Informer<KubeObject> {
    const cache = this.#options.caches.find(({ resource }) => resource.kind === kind);
    if (!cache) throw new Error(`objects of kind ${kind} cannot be managed; remove the patch that changes the kind`);
    return cache;
  }
}
