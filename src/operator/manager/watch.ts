/** Helpers for the watches in a controller's `setup`. */

import { isDeepStrictEqual } from "node:util";
import type { Informer, Listener } from "../../kube/informer.ts";
import type { Named } from "../../kube/model/object.ts";
import type { WorkQueue } from "../../kube/queue.ts";
import type { Stored } from "../../kube/resources.ts";
import { LABEL } from "../../render/names.ts";
import type { Caches } from "./caches.ts";

type Side<T> = Stored<T> | undefined;

/** Identifies one generation of one object's spec. */
export function versionOf({ metadata }: Named): string {
  return `${metadata.uid} ${metadata.generation}`;
}

/** Whether `part` differs between two versions of an object. A creation or deletion compares it with undefined. */
export function differs<T>(current: T | undefined, previous: T | undefined, part: (object: T) => unknown): boolean {
  return !isDeepStrictEqual(current && part(current), previous && part(previous));
}

const specOf = (object: Named): string => `${versionOf(object)} ${object.metadata.deletionTimestamp}`;

/** True also for a creation and a deletion. */
export function specChanged(current: Named | undefined, previous: Named | undefined): boolean {
  return differs(current, previous, specOf);
}

/** Like `onChange`, with the object's name first. */
export function onChange<T>(
  cache: Informer<T>,
  listener: (name: string, current: Side<T>, previous: Side<T>) => void,
): void {
  cache.onChange((current, previous) => listener((current ?? previous)?.metadata.name ?? "", current, previous));
}

/** Calls `listener` when `part` of an object changes. */
export function onChangeOf<T>(
  cache: Informer<T>,
  part: (object: Stored<T>) => unknown,
  listener: (name: string) => void,
): void {
  onChange(cache, (name, current, previous) => differs(current, previous, part) && listener(name));
}

export function onSpecChange<T>(cache: Informer<T>, listener: (name: string) => void): void {
  onChangeOf(cache, specOf, listener);
}

/** Calls `listener` for each change of one of a component's pods, with its node if it has one. */
export function onPodChange({ pods }: Caches, component: string, listener: (node: string | undefined) => void): void {
  pods.onChange(
    eachSide(({ metadata, spec }) => metadata.labels?.[LABEL.component] === component && listener(spec?.nodeName)),
  );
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
