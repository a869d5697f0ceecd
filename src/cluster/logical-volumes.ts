/** Reads what `localDataOn` needs. The operator never changes these. */
import { LOCAL_DRIVERS } from "../api/local-names.ts";
import type { LogicalVolume } from "../api/logical-volume.ts";
import { type KubeClient, unlessAbsent } from "../kube/client.ts";
import { hasStatus } from "../kube/errors.ts";
import { clusterScoped } from "../kube/resources.ts";

/** Those on `node`, or all. A driver that is not installed has none. */
export async function listLogicalVolumes(
  client: KubeClient,
  node?: string,
  signal?: AbortSignal,
): Promise<LogicalVolume[]> {
  const lists = LOCAL_DRIVERS.map(async (driver) => {
    const resource = clusterScoped<LogicalVolume>(`${driver}/v1`, "LogicalVolume");
    const list = (scope: { fieldSelector?: string }) => unlessAbsent(client.list(resource, scope, { signal }));
    try {
      return await list(node ? { fieldSelector: `spec.nodeName=${node}` } : {});
    } catch (error) {
      // TopoLVM's CRD and Kubernetes before 1.31 know no such selector.
      if (hasStatus(error, 400)) return list({});
      // The server refuses before it looks whether it has such a kind.
      if (hasStatus(error, 403) && !(await client.serves(resource, { signal }))) return [];
      throw error;
    }
  });
  return (await Promise.all(lists)).flatMap((some = []) => some.filter(({ spec }) => !node || spec.nodeName === node));
}
