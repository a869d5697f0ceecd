import type { KubeClient } from "../kube/client.ts";
import { hasStatus } from "../kube/errors.ts";
import { Informer, type InformerOptions } from "../kube/informer.ts";
import type { KubeObject } from "../kube/model/object.ts";
import { type Next, WorkQueue } from "../kube/queue.ts";
import type { Resource } from "../kube/resources.ts";
import { mapAtOnce } from "../runtime/at-once.ts";
import type { Logger } from "../runtime/log.ts";
import { until } from "./until.ts";

/** What the simulated parts share. They all end when `signal` aborts. */
export type Context = { client: KubeClient; log: Logger; signal: AbortSignal };

/** A cache that is filled by the time it is returned. */
export async function follow<T>(
  { client, log, signal }: Context,
  resource: Resource<T>,
  options: Omit<InformerOptions<T>, "log"> = {},
): Promise<Informer<T>> {
  const informer = new Informer(client, resource, { ...options, log });
  void informer.run(signal);
  await informer.synced;
  return informer;
}

export function startQueue({ log, signal }: Context, name: string, work: (key: string) => Promise<Next>): WorkQueue {
  const queue = new WorkQueue({
    work,
    concurrency: 16,
    maxBackoffMs: 1_000,
    onError(key, error) {
      // Losing a race with another writer is routine, and the retry sees the outcome.
      if (!hasStatus(error, 404, 409)) log.warn({ key, err: error }, `${name} failed; trying again`);
    },
  });
  void queue.run(signal);
  return queue;
}

const batchSize = 32;

/** Overlaps requests, without holding thousands open at once. */
export async function inBatches<T>(items: readonly T[], action: (item: T) => Promise<unknown>): Promise<void> {
  await mapAtOnce(items, batchSize, action);
}

/** The key of a namespaced object in a queue. */
export function keyOf({ metadata }: { metadata: { name: string; namespace?: string } }): string {
  return `${metadata.namespace}/${metadata.name}`;
}

export function lookUp<T>(informer: Informer<T>, key: string): ReturnType<Informer<T>["get"]> {
  const [namespace, name = ""] = key.split("/");
  return informer.get(name, namespace);
}

export async function untilServed({ client, signal }: Context, definition: KubeObject): Promise<void> {
  const { group, names } = definition.spec as { group: string; names: { kind: string; plural: string } };
  const resource = { apiVersion: `${group}/v1`, ...names, namespaced: false };
  const isServed = async (): Promise<boolean> => (await client.serves(resource)) && !!(await client.list(resource));
  await until(isServed, { what: `the API server to serve ${names.kind}`, signal });
}
