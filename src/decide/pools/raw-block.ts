/** Where a replicated raw block volume could read what the disk held before. */
import type { StoragePool } from "../../api/pool.ts";
import { parameterEntry, wordsOf } from "../../api/rules/storage-class.ts";
import type { StorageClass } from "../../kube/model/types.generated.ts";
import type { LinstorPool } from "../../linstor/model/objects.ts";
import { ALLOW_UNERASED } from "../../render/raw-block-policy.ts";

/** The names that are a thick LVM pool on any node, or are about to be. Sorted, and in lower case. */
export function thickPools(wanted: StoragePool[], registered: LinstorPool[], others: string[] = []): string[] {
  const names = [
    ...wanted.flatMap(({ name, lvmPool }) => (lvmPool ? name : [])),
    ...registered.flatMap(({ storage_pool_name, provider_kind }) => (provider_kind === "LVM" ? storage_pool_name : [])),
    ...others,
  ];
  return [...new Set(names.map((name) => name.toLowerCase()))].sort();
}

/** Foretells the admission policy: the pool for which it refuses the class's raw block claims, if there is one. */
export function refusedPool(storageClass: StorageClass, thick: string[]): string | undefined {
  const words = (name: string): string[] => wordsOf(parameterEntry(storageClass, name)?.[1].toLowerCase());
  // The parameter `encryption` does not count: the driver ignores it.
  if (words("layerList").includes("luks") || storageClass.metadata?.annotations?.[ALLOW_UNERASED] === "true") return;
  const named = words("storagePool");
  return thick.find((pool) => named.length === 0 || named.includes(pool));
}
