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
  const lists = LOCAL_DRIVERS.map(logicalVolumesOf).map((resource) =>
    preferablyOn(node, (scope) => ifServed(client, resource, client.list(resource, scope, { signal }), { signal })),
  );
  return (await Promise.all(lists)).flatMap((some = []) => some.filter(({ spec }) => !node || spec.nodeName === node));
}

/** Lists only that node's LogicalVolumes if it can. TopoLVM's CRD and Kubernetes before 1.31 know no such selector. */
export function preferablyOn<T>(node: string | undefined, list: (scope: Scope) => Promise<T>): Promise<T> {
  if (!node) return list({});
  return list({ fieldSelector: `spec.nodeName=${node}` }).catch((error: unknown) => {
    if (hasStatus(error, 400)) return list({});
    throw error;
  });
}
