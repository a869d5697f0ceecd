/** Patches of finalizers and annotations. Each fails if someone has changed the field meanwhile. */

import { CLUSTERS } from "../../../cluster/kinds.ts";
import { keyFor } from "../../../decide/removal/intent.ts";
import { unlessAbsent } from "../../../kube/client.ts";
import { patchFinalizer } from "../../../kube/finalizers.ts";
import type { Informer } from "../../../kube/informer.ts";
import { hasFinalizer } from "../../../kube/model/object.ts";
import type { Stored } from "../../../kube/resources.ts";
import { FIELD_MANAGER } from "../../../render/names.ts";
import type { Cluster, Context, Satellite } from "../../manager/context.ts";
import type { RemovalSubject } from "./context.ts";

/** While an object has this finalizer, Kubernetes deletes all that it owns without waiting for any other. */
export const FOREGROUND = "foregroundDeletion";

async function noteResult<T>(cache: Informer<T>, write: Promise<Stored<T>>): Promise<void> {
  const stored = await unlessAbsent(write);
  // Without a finalizer, a deleted object is gone by now.
  if (stored && (!stored.metadata.deletionTimestamp || stored.metadata.finalizers?.length)) cache.note(stored);
}

export async function setFinalizer(
  context: Context,
  object: Cluster | Satellite,
  name: string,
  wanted: boolean,
): Promise<void> {
  if (hasFinalizer(object, name) === wanted) return;
  const { client, caches, signal } = context;
  const cache = (object.kind === "LinstorCluster" ? caches.clusters : caches.satellites) as Informer<unknown>;
  const write = { unchanged: "finalizers", manager: FIELD_MANAGER, signal } as const;
  await noteResult(cache, patchFinalizer(client, cache.resource, object, name, wanted, write));
}

/** Changes or removes one of a node's annotations on the cluster, if it is there. */
export async function amendAnnotation(
  context: Context,
  subject: RemovalSubject,
  prefix: string,
  value?: string,
): Promise<void> {
  const { client, signal, caches } = context;
  const { name, uid, annotations } = subject.cluster.metadata;
  const key = keyFor(prefix, subject.name);
  if (annotations?.[key] === undefined || annotations[key] === value) return;
  const path = `/metadata/annotations/${key.replace("/", "~1")}`;
  const operations = [
    { op: "test", path: "/metadata/uid", value: uid },
    { op: "test", path, value: annotations[key] },
    value === undefined ? { op: "remove", path } : { op: "replace", path, value },
  ];
  await noteResult(
    caches.clusters,
    client.patch(CLUSTERS, { name }, "json", operations, { manager: FIELD_MANAGER, signal }),
  );
}
