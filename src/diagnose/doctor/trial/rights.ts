/** Checks RBAC first. A user who may create an object but not delete it would leave it behind. */

import { SNAPSHOT_CONTENTS, SNAPSHOTS } from "../../../cluster/kinds.ts";
import type { KubeClient } from "../../../kube/client.ts";
import { kinds, type Resource } from "../../../kube/resources.ts";

const PATH = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";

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

  async function lacks({ apiVersion, plural, namespaced }: Resource<unknown>, verb: string): Promise<string[]> {
    const group = apiVersion.split("/").at(-2) ?? "";
    const resourceAttributes = { group, resource: plural, verb, ...(namespaced && { namespace }) };
    const request = { method: "POST", path: PATH, body: { spec: { resourceAttributes } }, signal } as const;
    const { status } = await client.json<{ status: { allowed: boolean } }>(request);
    return status.allowed ? [] : [`${verb} ${plural}`];
  }
  const answers = [...needed].flatMap(([resource, verbs]) => verbs.map((verb) => lacks(resource, verb)));
  const missing = (await Promise.all(answers)).flat();
  if (missing.length === 0) return;
  throw new Error(`--try-volumes in namespace ${namespace} needs permission to ${missing.join(", ")}`);
}
