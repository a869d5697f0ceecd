/** Why LINSTOR finds no place for a new volume. */

import { replicasOf } from "../../api/rules/storage-class.ts";
import { refusedPool, thickPools } from "../../decide/pools/raw-block.ts";
import { ALLOW_UNERASED, RAW_BLOCK_REMEDY } from "../../render/raw-block-policy.ts";
import { counted, some } from "../../runtime/model/words.ts";
import { blockingFault, parameterFault, storageNodes, usesPool } from "../class-rules.ts";
import {
  type Cause,
  cause,
  causeFrom,
  kubectl,
  kubectlOn,
  leadingTo,
  linstor,
  patchCluster,
  type Step,
  zea,
} from "./cause.ts";
import type { Claim, Facts, StorageClass } from "./facts.ts";
import { conditionFault, poolFault, satelliteFault } from "./hosts.ts";

export const showClass = (storageClass: StorageClass): Step =>
  kubectlOn("get", "storageclass", storageClass, "-o", "yaml");

export function evacuation(facts: Facts, node: string): Cause | undefined {
  const removal = facts.storageNode(node).satellite?.status?.removal;
  if (!removal && !facts.storageNode(node).linstorNode?.flags.includes("EVACUATE")) return undefined;
  const progress = removal ? ` (${removal.action}, ${removal.phase})` : "";
  const remaining = `\n${some(removal?.remaining?.map(({ message }) => message) ?? [], "\n")}`.trimEnd();
  const steps = [kubectl("describe", "linstorsatellite", node), zea("node", "restore", node)];
  return cause("NodeEvacuating", `node/${node}`, { node, progress, remaining }, ...steps);
}

/** What is wrong with the request itself, whatever the nodes hold. */
function requestFault(facts: Facts, claim: Claim, storageClass: StorageClass): Cause | undefined {
  const { name } = storageClass.metadata;
  const invalid = parameterFault(storageClass);
  if (invalid) return causeFrom(invalid, `storageclass/${name}`, showClass(storageClass));
  const pool = claim.spec?.volumeMode === "Block" && refusedPool(storageClass, thickPools([], facts.pools ?? []));
  if (pool) {
    const values = { claim: claim.metadata.name, pool, hint: RAW_BLOCK_REMEDY };
    const accept = kubectl("annotate", "storageclass", name, `${ALLOW_UNERASED}=true`);
    const warning = "This lets every user of the class read the pool's deleted data.";
    return cause("RawBlockRefused", `storageclass/${name}`, values, { ...accept, warning });
  }
  const shared = claim.spec?.accessModes?.includes("ReadWriteMany") && claim.spec.volumeMode !== "Block";
  if (!shared || facts.cluster?.spec?.nfsServer?.enabled !== false) return undefined;
  const enable = patchCluster(facts.cluster, { nfsServer: { enabled: true } });
  return cause("NfsDisabled", `linstorcluster/${facts.cluster.metadata.name}`, { claim: claim.metadata.name }, enable);
}

export function placementCauses(facts: Facts, claim: Claim, storageClass: StorageClass, bytes: number): Cause[] {
  const refused = requestFault(facts, claim, storageClass);
  if (refused || !facts.resources) return refused ? [refused] : [];
  const { metadata } = storageClass;
  const storage = storageNodes(facts);
  const fault = blockingFault(storageClass, facts.allNodes, storage);
  const steps = [linstor(facts, "storage-pool", "list"), showClass(storageClass)];
  if (fault) return [causeFrom(fault, `storageclass/${metadata.name}`, ...steps)];

  const isWanted = usesPool(storageClass);
  const nodes = storage.filter(({ pools }) => pools.some(isWanted)).map(({ name }) => name);
  const count = replicasOf(storageClass) ?? 1;
  const wants = `StorageClass ${metadata.name} wants ${counted(count, "replica")}`;
  const obstacles = nodes.flatMap((node) => {
    const pools = facts.storageNode(node).pools.filter((pool) => isWanted(pool.storage_pool_name));
    const faults = pools.map((pool) => poolFault(facts, pool, bytes));
    const inPools = faults.includes(undefined) ? undefined : (faults[0] ?? conditionFault(facts, node, "Configured"));
    return satelliteFault(facts, node) ?? evacuation(facts, node) ?? inPools ?? [];
  });
  const usable = nodes.length - obstacles.length;
  const effect = `${wants} of ${claim.metadata.name}, and ${usable} of ${counted(nodes.length, "node")} can take one`;
  return usable >= count ? [] : obstacles.map((root) => leadingTo(effect, root));
}
