/** Why LINSTOR finds no place for a new volume. */
import { checkStorageClass, parameterEntry, replicasOf, wordsOf } from "../../api/rules/storage-class.ts";
import { nearest } from "../../kube/model/suggest.ts";
import { counted, some } from "../../runtime/model/words.ts";
import { type Cause, cause, kubectl, kubectlOn, leadingTo, linstor, type Step, zea } from "./cause.ts";
import { poolFault, poolsOn, satelliteFault, setupFault } from "./hosts.ts";
import { type Claim, type Class, present, type Scene } from "./scene.ts";

export const RECREATE_CLASS =
  "A class's parameters cannot be edited: delete and create it, which leaves its volumes alone.";
export const showClass = (storageClass: Class): Step => kubectlOn("get", "storageclass", storageClass, "-o", "yaml");

export function evacuation(scene: Scene, node: string): Cause | undefined {
  const removal = scene.satellites.get(node)?.status?.removal;
  if (!removal && !scene.linstor?.nodes.get(node)?.flags.includes("EVACUATE")) return undefined;
  const left = some(removal?.remaining?.map(({ message }) => message) ?? [], "\n");
  const message = `${node} is being removed${removal ? ` (${removal.action}, ${removal.phase})` : ""}, and takes no new replica.\n${left}`;
  const remedy = "Let the removal finish, or take it back.";
  const steps = [kubectl("describe", "linstorsatellite", node), zea("node", "restore", node)];
  return cause("NodeEvacuating", `node/${node}`, message.trim(), remedy, ...steps);
}

/** What is wrong with the request itself, whatever the nodes hold. */
function requestFault(scene: Scene, claim: Claim, storageClass: Class): Cause | undefined {
  const { name } = storageClass.metadata;
  const problem = [...checkStorageClass(storageClass)].find(({ severity }) => severity === "error");
  if (problem) {
    const message = `StorageClass ${name}: ${problem.message}; ${problem.remedy}`;
    return cause("ClassInvalid", `storageclass/${name}`, message, RECREATE_CLASS, showClass(storageClass));
  }
  const shared = claim.spec?.accessModes?.includes("ReadWriteMany") && claim.spec.volumeMode !== "Block";
  if (!shared || scene.cluster?.spec?.nfsServer?.enabled !== false) return undefined;
  const cluster = scene.cluster.metadata.name;
  return cause(
    "NfsDisabled",
    `linstorcluster/${cluster}`,
    `Claim ${claim.metadata.name} is a ReadWriteMany file system, which needs the NFS server, and that is turned off.`,
    "Turn it on, or ask for ReadWriteOnce.",
    kubectl("patch", "linstorcluster", cluster, "--type=merge", "-p", '{"spec":{"nfsServer":{"enabled":true}}}'),
  );
}

export function placementCauses(scene: Scene, claim: Claim, storageClass: Class, bytes: number): Cause[] {
  const refused = requestFault(scene, claim, storageClass);
  if (refused || !scene.linstor) return refused ? [refused] : [];
  const { metadata } = storageClass;
  const object = `storageclass/${metadata.name}`;
  const named = wordsOf(parameterEntry(storageClass, "storagePool")?.[1]);
  const count = replicasOf(storageClass) ?? 1;
  const isWanted = (pool: string): boolean =>
    named.length === 0 || named.some((name) => name.toLowerCase() === pool.toLowerCase());
  // A pool that is configured counts although it could not be made, since what stopped that is the cause.
  const namesOn = (node: string): string[] => [
    ...poolsOn(scene, node).map((pool) => pool.storage_pool_name),
    ...(scene.satellites.get(node)?.spec?.storagePools?.map(({ name }) => name) ?? []),
  ];
  const all = [
    ...new Set([...scene.linstor.nodes.keys(), ...present(scene.satellites).map((one) => one.metadata.name)]),
  ];
  const nodes = all.filter((node) => namesOn(node).some(isWanted));
  const steps = [linstor(scene, "storage-pool", "list"), showClass(storageClass)];
  if (nodes.length === 0) {
    const known = [...new Set(all.flatMap(namesOn))];
    const near = nearest(named[0] ?? "", known);
    const hint = near ? `Did you mean ${near}?` : `The pools are: ${some(known) || "none"}.`;
    const message = `StorageClass ${metadata.name} needs ${named.length > 0 ? `the pool ${named.join(" or ")}` : "a pool"}, which no node has. ${hint}`;
    const remedy = `Add the pool in a LinstorSatelliteConfiguration, or name another. ${RECREATE_CLASS}`;
    return [cause("PoolUnknown", object, message, remedy, ...steps)];
  }
  const wants = `StorageClass ${metadata.name} wants ${counted(count, "replica")}`;
  if (nodes.length < count) {
    const message = `${wants}, but its pool is on only ${counted(nodes.length, "node")}: ${some(nodes)}.`;
    const remedy = `Give more nodes the pool, or lower placementCount. ${RECREATE_CLASS}`;
    return [cause("TooFewNodes", object, message, remedy, ...steps)];
  }

  const obstacles = nodes.flatMap((node) => {
    const pools = poolsOn(scene, node).filter((pool) => isWanted(pool.storage_pool_name));
    const faults = pools.map((pool) => poolFault(scene, pool, bytes));
    const inPools = faults.includes(undefined) ? undefined : (faults[0] ?? setupFault(scene, node));
    return satelliteFault(scene, node) ?? evacuation(scene, node) ?? inPools ?? [];
  });
  const usable = nodes.length - obstacles.length;
  const effect = `${wants} of ${claim.metadata.name}, and ${usable} of ${counted(nodes.length, "node")} can take one`;
  return usable >= count ? [] : obstacles.map((root) => leadingTo(effect, root));
}
