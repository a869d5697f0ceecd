/** Helpers for the watches in a controller's `setup`. */

import { isDeepStrictEqual } from "node:util";
import type { Informer, Listener } from "../../kube/informer.ts";
import type { Named } from "../../kube/model/object.ts";
import type { WorkQueue } from "../../kube/queue.ts";
import type { Stored } from "../../kube/resources.ts";

type Side<T> = Stored<T> | undefined;

/** Identifies one generation of one object's spec. */
export function versionOf({ metadata }: Named): string {
  return `${metadata.uid} ${metadata.generation}`;
}

/** Whether `part` differs between two versions of an object. A creation or deletion compares it with undefined. */
export function differs<T>(current: T | undefined, previous: T | undefined, part: (object: T) => unknown): boolean {
  return !isDeepStrictEqual(current && part(current), previous && part(previous));
}

/** True also for a creation and a deletion. */
export function specChanged(current: Named | undefined, previous: Named | undefined): boolean {
  return differs(current, previous, (object) => `${versionOf(object)} ${object.metadata.deletionTimestamp}`);
}

/** Like `onChange`, with the object's name first. */
export function onChange<T>(
  cache: Informer<T>,
  listener: (name: string, current: Side<T>, previous: Side<T>) => void,
): void {
  cache.onChange((current, previous) => listener((current ?? previous)?.metadata.name ?? "", current, previous));
}

export function onSpecChange<T>(cache: Informer<T>, listener: (name: string) => void): void {
  onChange(cache, (name, current, previous) => {
    if (specChanged(current, previous)) listener(name);
  });
}

/** Calls `handle` for the object as it was and as it is, since a change can move it from one key to another. */
export function eachSide<T>(handle: (object: Stored<T>, current: Side<T>, previous: Side<T>) => void): Listener<T> {
  return (current, previous) => {
    for (const object of [previous, current]) if (object) handle(object, current, previous);
  };
}

export function namesIn<T>(cache: Informer<T>): string[] {
  return cache.list().map(({ metadata }) => metadata.name);
}

/** Queues keys behind real changes. */
export function addAll(queue: WorkQueue, keys: Iterable<string>): void {
  for (const key of keys) queue.add(key, "routine");
}
