/** StorageClasses whose volumes cannot be placed, or cannot fail over. */
import { isLocalDriver, type LocalDriver, localNames } from "../../api/local-names.ts";
import { chooseFrom, formatProblem } from "../../api/problem.ts";
import { newerInStorageClass } from "../../api/rules/since.ts";
import { checkStorageClass, parameterEntry, provisioner, replicasOf, wordsOf } from "../../api/rules/storage-class.ts";
import { refusedPool, thickPools } from "../../decide/pools/raw-block.ts";
import { imageOf } from "../../decide/versions.ts";
import { isQuorum } from "../../decide/volumes/quorum.ts";
import { getField } from "../../kube/model/fields.ts";
import { imageRelease, releaseOf } from "../../kube/model/release.ts";
import type { StorageClass } from "../../kube/model/types.generated.ts";
import { QUORUM, thresholdOf } from "../../linstor/model/quorum.ts";
import { DRIVER } from "../../render/compatibility.ts";
import { ALLOW_UNERASED, RAW_BLOCK_REMEDY } from "../../render/raw-block-policy.ts";
import { counted } from "../../runtime/model/words.ts";
import type { NodeNeeds, Seen, Wanted } from "./needs.ts";
import { about, type CheckResult, type Reporter } from "./result.ts";
import { propertiesOf, topologyFaults } from "./topology.ts";

const RECREATE = "A StorageClass cannot be edited: delete and create it, which harms no volume.";
const STOPS = ". They stop while any of their nodes is down, so drains and rollouts wait";

export function* checkClasses(wanted: Wanted, seen: Seen): Iterable<CheckResult> {
  for (const storageClass of wanted.classes) {
    const driver = storageClass.provisioner;
    const say = about("StorageClass", storageClass.metadata.name);
    if (driver !== provisioner && !isLocalDriver(driver)) continue;
    const found = isLocalDriver(driver)
      ? [...checkLocal(say, storageClass, driver, wanted, seen)]
      : [...checkParameters(say, storageClass, seen), ...checkPlaces(say, storageClass, wanted, seen)];
    yield* found.length > 0 ? found : [say("placement", "ok", "volumes can be placed")];
    if (driver !== provisioner) continue;
    yield* checkRawBlock(say, storageClass, wanted, seen);
    yield checkFailOver(say, storageClass, wanted, seen);
  }
}

function* checkRawBlock(
  say: Reporter,
  storageClass: StorageClass,
  { nodes }: Wanted,
  seen: Seen,
): Iterable<CheckResult> {
  const planned = nodes.flatMap(({ satellite }) => satellite?.pools ?? []);
  const thick = planned.flatMap(({ name, provider }) => (provider === "LVM" ? name : []));
  const pool = refusedPool(storageClass, thickPools([], seen.pools ?? [], thick));
  if (!pool) return;
  const message = `Raw block claims are refused, since they could read deleted data in the thick LVM pool ${pool}.`;
  yield say(
    "placement",
    "note",
    message,
    `${RAW_BLOCK_REMEDY} To accept the risk, annotate it with ${ALLOW_UNERASED}=true.`,
  );
}

function parameter(storageClass: StorageClass, ...names: string[]): string | undefined {
  return parameterEntry(storageClass, ...names)?.[1];
}

function* checkParameters(say: Reporter, storageClass: StorageClass, seen: Seen): Iterable<CheckResult> {
  const releases = {
    linstor: releaseOf(seen.clusters?.find(({ status }) => status?.version)?.status?.version),
    csi: seen.ownPods?.map(({ spec }) => imageRelease(imageOf(spec, DRIVER))).find(Boolean),
  };
  for (const problem of [...checkStorageClass(storageClass), ...newerInStorageClass(storageClass, releases)]) {
    yield say("placement", problem.severity, formatProblem(problem), RECREATE);
  }
}

/** The pools of each node: those that are configured, and those that someone made in LINSTOR. */
function poolsByNode({ nodes }: Wanted, { pools = [] }: Seen): Map<string, string[]> {
  const all = new Map(nodes.map(({ name, satellite }) => [name, satellite?.pools.map((pool) => pool.name) ?? []]));
  for (const { node_name, storage_pool_name, provider_kind } of pools) {
    const node = node_name.toLowerCase();
    if (provider_kind !== "DISKLESS") all.set(node, [...(all.get(node) ?? []), storage_pool_name]);
  }
  return all;
}

function* checkPlaces(say: Reporter, storageClass: StorageClass, wanted: Wanted, seen: Seen): Iterable<CheckResult> {
  const named = wordsOf(parameter(storageClass, "storagePool"));
  const byNode = poolsByNode(wanted, seen);
  const lower = (name: string): string => name.toLowerCase();
  const fits = (pool: string): boolean => named.length === 0 || named.map(lower).includes(lower(pool));
  const holders = [...byNode].filter(([, pools]) => pools.some(fits)).map(([node]) => node);
  const existing = [...new Set([...byNode.values()].flat())];
  const replicas = replicasOf(storageClass) ?? 1;
  // Pools can be made by hand, and those show only in LINSTOR.
  const hidden = seen.unseen.some(({ part }) => part === "pools") || wanted.cluster?.spec?.externalController;
  const complete = seen.pools || (!hidden && seen.nodes && seen.configurations && seen.clusters);
  const fault = (message: string, remedy: string): CheckResult =>
    complete
      ? say("placement", "error", message, remedy)
      : say("placement", "unseen", `LINSTOR's pools are unknown. By the manifests alone: ${message}`, remedy);

  const unknown = named.filter((pool) => !existing.map(lower).includes(lower(pool)));
  for (const pool of unknown) {
    const choice = existing.length > 0 ? `, or name another: ${chooseFrom(pool, existing)}` : ".";
    const found = fault(`No node has the pool ${pool}.`, `Add it to a LinstorSatelliteConfiguration${choice}`);
    yield holders.length > 0 && complete ? { ...found, severity: "warning" } : found;
  }
  const listed = wordsOf(parameter(storageClass, "nodeList")).filter((node) => !holders.includes(node));
  if (holders.length === 0) {
    if (unknown.length === 0) yield fault("No node has a pool.", "Add one to a LinstorSatelliteConfiguration.");
  } else if (listed.length > 0) {
    yield fault(`nodeList names ${listed.join(", ")}, without a pool for it.`, "Name nodes that have the pool.");
  } else if (holders.length < replicas) {
    const message = `It wants ${replicas} replicas, and its pools are on ${counted(holders.length, "node")}.`;
    yield fault(message, "Put the pool on more nodes, or lower placementCount.");
  } else {
    for (const { severity, message, remedy } of topologyFaults(
      storageClass,
      replicas,
      propertiesOf(holders, wanted, seen),
    )) {
      const found = fault(message, remedy);
      yield complete ? { ...found, severity } : found;
    }
  }
  if (seen.nodes && !wanted.nodes.some((needs) => isAllowed(storageClass, needs))) yield nowhereAllowed(say);
}

/** The drivers' own keys become labels only once they run, so before that any node may do. */
function isAllowed({ allowedTopologies = [] }: StorageClass, { node }: NodeNeeds): boolean {
  const holds = ({ key, values }: { key: string; values: string[] }): boolean => {
    const label = getField(node.metadata?.labels, key);
    return label === undefined ? /linbit\.com\/|topolvm\./.test(key) : values.includes(label);
  };
  return !allowedTopologies?.length || allowedTopologies.some((term) => term.matchLabelExpressions?.every(holds));
}

const nowhereAllowed = (say: Reporter): CheckResult =>
  say("placement", "error", "allowedTopologies leaves no node that could serve it.", "Label the nodes, or widen it.");

function checkFailOver(say: Reporter, storageClass: StorageClass, wanted: Wanted, seen: Seen): CheckResult {
  const property = (key: string): string | undefined =>
    storageClass.parameters?.[`property.${provisioner}/${key}`] ??
    storageClass.parameters?.[key] ??
    wanted.cluster?.spec?.properties?.find(({ name }) => name === key)?.value;
  const cannot = (why: string, remedy: string): CheckResult =>
    say("fail-over", "warning", `Its volumes cannot fail over: ${why}.`, remedy);
  const replicas = replicasOf(storageClass);
  const layers = wordsOf(parameter(storageClass, "layerList")?.toLowerCase());
  if (replicas === 1 || (layers.length > 0 && !layers.includes("drbd"))) {
    return say("fail-over", "note", "Its volumes have one copy, as it asks, so they cannot fail over.");
  }
  if (!replicas) return cannot("without placementCount they get one replica", `Set it to "2" or more. ${RECREATE}`);

  const quorum = property(QUORUM);
  if (quorum === "off" || Number(quorum) <= replicas / 2) {
    return cannot(`quorum ${quorum} does not stop a cut-off node from writing`, `Set it to majority. ${RECREATE}`);
  }
  const votes = thresholdOf(quorum ?? "majority") ?? "majority";
  // LINSTOR adds a tie-breaker only for a majority.
  const diskless = votes === "majority" ? 1 : 0;
  const left = { disks: replicas, present: replicas - 1, upToDate: replicas - 1, diskless, disklessPresent: diskless };
  if (!isQuorum({ votes, upToDate: "off" }, left, true)) {
    return cannot(`quorum ${quorum} needs every replica${STOPS}`, `Set it to majority. ${RECREATE}`);
  }
  const stops = quorum ? STOPS : "";
  if (replicas === 2 && /^(false|no)$/i.test(property("DrbdOptions/auto-add-quorum-tiebreaker") ?? "")) {
    const remedy = "Drop DrbdOptions/auto-add-quorum-tiebreaker, or use three replicas.";
    return cannot(`two replicas without a tie-breaker have no quorum once one is lost${stops}`, remedy);
  }
  if (wanted.cluster?.spec?.highAvailabilityController?.enabled === false) {
    return cannot("the fail-over agent is switched off", "Remove highAvailabilityController.enabled: false.");
  }
  const planned = wanted.nodes.flatMap(({ name, satellite }) => (satellite ? name : []));
  const registered = seen.linstorNodes?.flatMap(({ name, type }) => (type === "CONTROLLER" ? [] : name));
  if (new Set([...planned, ...(registered ?? [])]).size >= 3) return say("fail-over", "ok", "volumes can fail over");
  if (!registered && (seen.unseen.length > 0 || wanted.cluster?.spec?.externalController)) {
    return say("fail-over", "unseen", "it takes three satellites, and fewer were seen");
  }
  const otherwise = quorum ? ` Or drop ${QUORUM}, so that LINSTOR turns quorum off for two nodes. ${RECREATE}` : "";
  const remedy = `Add a third. As a tie-breaker it needs no pool.${otherwise}`;
  return cannot(`quorum takes three nodes with a satellite${stops}`, remedy);
}

function* checkLocal(
  say: Reporter,
  storageClass: StorageClass,
  driver: LocalDriver,
  wanted: Wanted,
  seen: Seen,
): Iterable<CheckResult> {
  if (!seen.nodes) return yield say("placement", "unseen", "the Nodes could not be read");
  const name = storageClass.parameters?.[localNames(driver).deviceClass];
  const offers = wanted.nodes.flatMap((needs) => {
    const planned = needs.local?.classes.map((one) => ({ name: one.name, default: one.isDefault, problem: undefined }));
    const reported = needs.reports.find((one) => one.driver === driver)?.report.classes;
    return (planned ?? reported ?? []).map((one) => ({ ...one, needs }));
  });
  const matching = offers.filter((one) => (name ? one.name === name : one.default));
  const working = matching.filter(({ problem }) => !problem);
  if (offers.length === 0) {
    const remedy = "Check that zea-local-node runs. Before install, give its ConfigMap with -f.";
    yield say("placement", "unseen", `no node has reported a device class of ${driver}`, remedy);
  } else if (matching.length === 0 && name) {
    const choice = chooseFrom(name, [...new Set(offers.map((one) => one.name))]);
    yield say("placement", "error", `No node has the device class ${name}.`, `Add it, or name another: ${choice}`);
  } else if (matching.length === 0) {
    const remedy = "Mark one with default: true, or name one in the class.";
    yield say("placement", "error", "It names no device class, and no node has a default one.", remedy);
  } else if (working.length === 0) {
    yield say("placement", "error", "Its device class takes volumes on no node.", matching[0]?.problem);
  } else if (!working.some(({ needs }) => isAllowed(storageClass, needs))) {
    yield nowhereAllowed(say);
  }
}
