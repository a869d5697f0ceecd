/** Patches of finalizers and annotations. Each fails if someone has changed the field meanwhile. */

import type { LinstorCluster } from "../../../api/cluster.ts";
import { keyFor } from "../../../decide/removal/intent.ts";
import { unlessAbsent } from "../../../kube/client.ts";
import { patchFinalizer } from "../../../kube/finalizers.ts";
import type { Informer } from "../../../kube/informer.ts";
import { hasFinalizer } from "../../../kube/model/object.ts";
import type { Stored } from "../../../kube/resources.ts";
import { FIELD_MANAGER } from "../../../render/names.ts";
import type { Context } from "../../manager/context.ts";

/** While an object has this finalizer, Kubernetes deletes all that it owns without waiting for any other. */
export const FOREGROUND = "foregroundDeletion";

async function noteResult<T>(cache: Informer<T>, write: Promise<Stored<T>>): Promise<void> {
  const stored = await unlessAbsent(write);
  // Without a finalizer, a deleted object is gone by now.
  if (stored && (!stored.metadata.deletionTimestamp || stored.metadata.finalizers?.length)) cache.note(stored);
}

export async function setFinalizer<T>(
  { client, signal }: Context,
  cache: Informer<T>,
  object: Stored<T>,
  finalizer: string,
  wanted: boolean,
): Promise<void> {
  if (hasFinalizer(object, finalizer) === wanted) return;
  const write = { unchanged: "finalizers", manager: FIELD_MANAGER, signal } as const;
  await noteResult(cache, patchFinalizer(client, cache.resource, object, finalizer, wanted, write));
}

/** Changes or removes one of a node's annotations on the cluster, if it is there. */
export async function amendAnnotation(
  { client, signal, caches: { clusters } }: Context,
  cluster: Stored<LinstorCluster>,
  prefix: string,
  node: string,
  value?: string,
): Promise<void> {
  const key = keyFor(prefix, node);
  const present = cluster.metadata.annotations?.[key];
  if (present === undefined || present === value) return;
  const path = `/metadata/annotations/${key.replace("/", "~1")}`;
  const { name, uid } = cluster.metadata;
  const operations = [
    { op: "test", path: "/metadata/uid", value: uid },
    { op: "test", path, value: present },
    value === undefined ? { op: "remove", path } : { op: "replace", path, value },
  ];
  const write = { manager: FIELD_MANAGER, signal };
  await noteResult(clusters, client.patch(clusters.resource, { name }, "json", operations, write));
}
