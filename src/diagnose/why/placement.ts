/** Why LINSTOR finds no place for a new volume. */

import { checkStorageClass, replicasOf } from "../../api/rules/storage-class.ts";
import { refusedPool, thickPools } from "../../decide/pools/raw-block.ts";
import { ALLOW_UNERASED, RAW_BLOCK_REMEDY } from "../../render/raw-block-policy.ts";
import { counted, some } from "../../runtime/model/words.ts";
import { blockingFault, configuredOn, storageNodes, usesPool } from "../class-rules.ts";
import { type Cause, cause, causeFrom, kubectl, kubectlOn, leadingTo, linstor, type Step, zea } from "./cause.ts";
import { type Claim, type Class, type Facts, present } from "./facts.ts";
import { poolFault, poolsOn, satelliteFault, setupFault } from "./hosts.ts";

export const showClass = (storageClass: Class): Step => kubectlOn("get", "storageclass", storageClass, "-o", "yaml");

export function evacuation(facts: Facts, node: string): Cause | undefined {
  const removal = facts.satellites.get(node)?.status?.removal;
  if (!removal && !facts.linstor?.nodes.get(node)?.flags.includes("EVACUATE")) return undefined;
  const progress = removal ? ` (${removal.action}, ${removal.phase})` : "";
  const remaining = `\n${some(removal?.remaining?.map(({ message }) => message) ?? [], "\n")}`.trimEnd();
  const steps = [kubectl("describe", "linstorsatellite", node), zea("node", "restore", node)];
  return cause("NodeEvacuating", `node/${node}`, { node, progress, remaining }, ...steps);
}

/** What is wrong with the request itself, whatever the nodes hold. */
function requestFault(facts: Facts, claim: Claim, storageClass: Class): Cause | undefined {
  const { name } = storageClass.metadata;
  const problem = [...checkStorageClass(storageClass)].find(({ severity }) => severity === "error");
  if (problem) {
    return cause(
      "ClassInvalid",
      `storageclass/${name}`,
      { detail: `StorageClass ${name}: ${problem.message}; ${problem.remedy}` },
      showClass(storageClass),
    );
  }
  const pool =
    claim.spec?.volumeMode === "Block" && refusedPool(storageClass, thickPools([], facts.linstor?.pools ?? []));
  if (pool) {
    const values = { claim: claim.metadata.name, pool, hint: RAW_BLOCK_REMEDY };
    const accept = kubectl("annotate", "storageclass", name, `${ALLOW_UNERASED}=true`);
    const warning = "This lets every user of the class read the pool's deleted data.";
    return cause("RawBlockRefused", `storageclass/${name}`, values, { ...accept, warning });
  }
  const shared = claim.spec?.accessModes?.includes("ReadWriteMany") && claim.spec.volumeMode !== "Block";
  if (!shared || facts.cluster?.spec?.nfsServer?.enabled !== false) return undefined;
  const cluster = facts.cluster.metadata.name;
  return cause(
    "NfsDisabled",
    `linstorcluster/${cluster}`,
    { claim: claim.metadata.name },
    kubectl("patch", "linstorcluster", cluster, "--type=merge", "-p", '{"spec":{"nfsServer":{"enabled":true}}}'),
  );
}

export function placementCauses(facts: Facts, claim: Claim, storageClass: Class, bytes: number): Cause[] {
  const refused = requestFault(facts, claim, storageClass);
  if (refused || !facts.linstor) return refused ? [refused] : [];
  const { metadata } = storageClass;
  const storage = storageNodes(
    present(facts.satellites).map(configuredOn),
    [...facts.linstor.nodes].map(([name, node]) => ({ ...node, name })),
    facts.linstor.pools,
  );
  const fault = blockingFault(storageClass, facts.everyNode ? present(facts.nodes) : undefined, storage);
  const steps = [linstor(facts, "storage-pool", "list"), showClass(storageClass)];
  if (fault) return [causeFrom(fault, `storageclass/${metadata.name}`, ...steps)];

  const isWanted = usesPool(storageClass);
  const nodes = storage.filter(({ pools }) => pools.some(isWanted)).map(({ name }) => name);
  const count = replicasOf(storageClass) ?? 1;
  const wants = `StorageClass ${metadata.name} wants ${counted(count, "replica")}`;
  const obstacles = nodes.flatMap((node) => {
    const pools = poolsOn(facts, node).filter((pool) => isWanted(pool.storage_pool_name));
    const faults = pools.map((pool) => poolFault(facts, pool, bytes));
    const inPools = faults.includes(undefined) ? undefined : (faults[0] ?? setupFault(facts, node));
    return satelliteFault(facts, node) ?? evacuation(facts, node) ?? inPools ?? [];
  });
  const usable = nodes.length - obstacles.length;
  const effect = `${wants} of ${claim.metadata.name}, and ${usable} of ${counted(nodes.length, "node")} can take one`;
  return usable >= count ? [] : obstacles.map((root) => leadingTo(effect, root));
}
