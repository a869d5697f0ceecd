import { LOCAL_DRIVERS } from "../api/local-names.ts";
import type { LogicalVolume } from "../api/logical-volume.ts";
import type { KubeClient, Scope } from "../kube/client.ts";
import { hasStatus } from "../kube/errors.ts";
import { ifServed, logicalVolumesOf } from "./kinds.ts";

/** Those on `node`, or all. A driver that is not installed has none. */
export async function listLogicalVolumes(
  client: KubeClient,
  node?: string,
  signal?: AbortSignal,
): Promise<LogicalVolume[]> {
  const lists = LOCAL_DRIVERS.map(logicalVolumesOf).map((resource) => {
    const list = (scope: Scope) => ifServed(client, resource, client.list(resource, scope, { signal }), { signal });
    return list(node ? { fieldSelector: `spec.nodeName=${node}` } : {}).catch((error: unknown) => {
      // TopoLVM's CRD and Kubernetes before 1.31 know no such selector.
      if (hasStatus(error, 400)) return list({});
      throw error;
    });
  });
  return (await Promise.all(lists)).flatMap((some = []) => some.filter(({ spec }) => !node || spec.nodeName === node));
}
