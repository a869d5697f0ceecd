/** Checks RBAC first. A user who may create an object but not delete it would leave it behind. */

import { SNAPSHOT_CONTENTS, SNAPSHOTS } from "../../../cluster/kinds.ts";
import type { KubeClient } from "../../../kube/client.ts";
import { kinds, type Resource } from "../../../kube/resources.ts";
import { missingRights } from "../../../kube/rights.ts";

export async function requireRights(
  client: KubeClient,
  namespace: string,
  withSnapshots: boolean,
  signal: AbortSignal,
): Promise<void> {
  const own = ["create", "get", "patch", "delete"];
  const needed = new Map<Resource<unknown>, string[]>([
    [kinds.Lease, own],
    [kinds.Pod, own],
    [kinds.PersistentVolumeClaim, own],
    [kinds.PersistentVolume, ["get", "patch"]],
  ]);
  if (withSnapshots)
    needed.set(SNAPSHOTS, ["create", "get", "delete"]).set(SNAPSHOT_CONTENTS, ["get", "patch", "delete"]);

  const rights = [...needed].flatMap(([resource, verbs]) => verbs.map((verb) => ({ verb, resource, namespace })));
  const missing = await missingRights(client, rights, signal);
  if (missing.length === 0) return;
  throw new Error(`--try-volumes in namespace ${namespace} needs permission to ${missing.join(", ")}`);
}
