/** Patches of finalizers and annotations. Each fails if someone has changed the field meanwhile. */

import type { LinstorCluster } from "../../../api/cluster.ts";
import { keyFor } from "../../../decide/removal/intent.ts";
import { unlessAbsent } from "../../../kube/client.ts";
import type { Informer } from "../../../kube/informer.ts";
import { hasFinalizer } from "../../../kube/model/object.ts";
import type { Stored } from "../../../kube/resources.ts";
import { FIELD_MANAGER } from "../../../render/names.ts";
import type { Context } from "../../manager/context.ts";

/** While an object has this finalizer, Kubernetes deletes all that it owns without waiting for any other. */
export const FOREGROUND = "foregroundDeletion";

async function patch<T>(
  { client, signal }: Context,
  cache: Informer<T>,
  { metadata: { name, uid } }: Stored<T>,
  operations: object[],
): Promise<void> {
  const body = [{ op: "test", path: "/metadata/uid", value: uid }, ...operations];
  const write = { manager: FIELD_MANAGER, signal };
  const stored = await unlessAbsent(client.patch(cache.resource, { name }, "json", body, write));
  // Without a finalizer, a deleted object is gone by now.
  if (stored && (!stored.metadata.deletionTimestamp || stored.metadata.finalizers?.length)) cache.note(stored);
}

export async function setFinalizer<T>(
  context: Context,
  cache: Informer<T>,
  object: Stored<T>,
  finalizer: string,
  wanted: boolean,
): Promise<void> {
  if (hasFinalizer(object, finalizer) === wanted) return;
  const { finalizers } = object.metadata;
  const path = "/metadata/finalizers";
  const others = finalizers?.filter((one) => one !== finalizer) ?? [];
  await patch(context, cache, object, [
    { op: "test", path, value: finalizers ?? null },
    { op: "add", path, value: wanted ? [...others, finalizer] : others },
  ]);
}

/** Changes or removes one of a node's annotations on the cluster, if it is there. */
export async function amendAnnotation(
  context: Context,
  cluster: Stored<LinstorCluster>,
  prefix: string,
  node: string,
  value?: string,
): Promise<void> {
  const key = keyFor(prefix, node);
  const present = cluster.metadata.annotations?.[key];
  if (present === undefined || present === value) return;
  const path = `/metadata/annotations/${key.replace("/", "~1")}`;
  await patch(context, context.caches.clusters, cluster, [
    { op: "test", path, value: present },
    value === undefined ? { op: "remove", path } : { op: "replace", path, value },
  ]);
}
