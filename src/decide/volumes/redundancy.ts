import { provisioner, replicasOf } from "../../api/rules/storage-class.ts";
import type { StorageClass } from "../../kube/model/types.generated.ts";
import type { Volume } from "./replicas.ts";

export type Shortfall = { wanted: number; message: string };

/**
 * Whether a volume has fewer disks than its class asks for. Once a node is given up, each replica that is left is
 * healthy, so nothing else shows that a copy is missing. Without the class, LINSTOR's resource group remembers.
 */
export function shortfallOf(volume: Volume, storageClass: StorageClass | undefined): Shortfall | undefined {
  if (!volume.replicated || (storageClass && storageClass.provisioner !== provisioner)) return undefined;
  const wanted = (storageClass ? replicasOf(storageClass) : volume.placeCount) ?? 1;
  const asker = storageClass ? `class ${storageClass.metadata?.name}` : "its resource group";
  const has = volume.replicas.filter(({ diskful }) => diskful).length;
  if (has >= wanted) return undefined;
  return { wanted, message: `has ${has} of the ${wanted} replicas that ${asker} asks for` };
}
