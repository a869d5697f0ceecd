/** What the controller and the node share about LogicalVolumes. */

import type { LocalNames } from "../api/local-names.ts";
import type { LogicalVolume } from "../api/logical-volume.ts";
import { type KubeClient, unlessAbsent } from "../kube/client.ts";
import { patchFinalizer } from "../kube/finalizers.ts";
import { hasFinalizer, type Named } from "../kube/model/object.ts";
import { clusterScoped, type Resource, resourceOf, type Stored } from "../kube/resources.ts";
import { type Action, hasFailedTo } from "../reasons/logical-volume.ts";
import { StorageError } from "./errors.ts";

export const VOLUME_LABELS = {
  "app.kubernetes.io/created-by": "topolvm-controller",
  "app.kubernetes.io/managed-by": "zea",
};

/**
 * Whether Zea created the object. Zea adds the id annotation when it creates the PersistentVolume, so such an object
 * with neither is a new request.
 */
export function isMadeByZea({ metadata }: LogicalVolume): boolean {
  return metadata.labels?.["app.kubernetes.io/managed-by"] === "zea";
}

export function logicalVolumes({ driver }: LocalNames): Resource<LogicalVolume> {
  return clusterScoped(`${driver}/v1`, "LogicalVolume");
}

export function failureOf(action: Action, volume: LogicalVolume): StorageError | undefined {
  const { code, message = "" } = volume.status ?? {};
  return code && hasFailedTo(action, volume) ? new StorageError(code, message) : undefined;
}

/** Fails with 409 if the object has changed since it was read. */
export async function dropFinalizer(client: KubeClient, object: Stored<Named>, finalizer: string): Promise<void> {
  if (!hasFinalizer(object, finalizer)) return;
  await unlessAbsent(patchFinalizer(client, resourceOf(object), object, finalizer, false));
}

export { quantityOf } from "../kube/model/quantity.ts";
