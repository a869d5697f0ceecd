/** StorageClasses whose volumes cannot be placed, or cannot fail over. */

import { isLocalDriver, type LocalDriver } from "../../api/local-names.ts";
import { formatProblem } from "../../api/problem.ts";
import { newerInStorageClass } from "../../api/rules/since.ts";
import { checkStorageClass, parameterEntry, provisioner, replicasOf, wordsOf } from "../../api/rules/storage-class.ts";
import { refusedPool, thickPools } from "../../decide/pools/raw-block.ts";
import { imageOf } from "../../decide/versions.ts";
import { isQuorum } from "../../decide/volumes/quorum.ts";
import { imageRelease, releaseOf } from "../../kube/model/release.ts";
import type { StorageClass } from "../../kube/model/types.generated.ts";
import { QUORUM, thresholdOf } from "../../linstor/model/quorum.ts";
import { diagnosis, type ReasonKey, type Values } from "../../reasons/catalogue.ts";
import { DRIVER } from "../../render/compatibility.ts";
import { ALLOW_UNERASED, RAW_BLOCK_REMEDY } from "../../render/raw-block-policy.ts";
import {
  localFault,
  type OfferedClass,
  placementFaults,
  reportedClasses,
  storageNodes,
  topologyFault,
} from "../class-rules.ts";
import type { DesiredState, Observed } from "./needs.ts";
import { about, type CheckResult, type Reporter } from "./result.ts";

const STOPS = ". They stop while any of their nodes is down, so drains and rollouts wait";

export function* checkClasses(wanted: DesiredState, observed: Observed): Iterable<CheckResult> {
  for (const storageClass of wanted.classes) {
    const driver = storageClass.provisioner;
    const say = about("StorageClass", storageClass.metadata.name);
    if (driver !== provisioner && !isLocalDriver(driver)) continue;
    const found = isLocalDriver(driver)
      ? [...checkLocal(say, storageClass, driver, wanted, observed)]
      : [...checkParameters(say, storageClass, observed), ...checkPlaces(say, storageClass, wanted, observed)];
    yield* found.length > 0 ? found : [say("placement", "ok", "volumes can be placed")];
    if (driver !== provisioner) continue;
    yield* checkRawBlock(say, storageClass, wanted, observed);
    yield checkFailOver(say, storageClass, wanted, observed);
  }
}

function* checkRawBlock(
  say: Reporter,
  storageClass: StorageClass,
  { nodes }: DesiredState,
  observed: Observed,
): Iterable<CheckResult> {
  const planned = nodes.flatMap(({ satellite }) => satellite?.pools ?? []);
  const thick = planned.flatMap(({ name, provider }) => (provider === "LVM" ? name : []));
  const pool = refusedPool(storageClass, thickPools([], observed.pools ?? [], thick));
  if (!pool) return;
  const message = `Raw block claims are refused, since they could read deleted data in the thick LVM pool ${pool}.`;
  yield say(
    "placement",
    "note",
    message,
    `${RAW_BLOCK_REMEDY} To accept the risk, annotate it with ${ALLOW_UNERASED}=true.`,
  );
}

function* checkParameters(say: Reporter, storageClass: StorageClass, observed: Observed): Iterable<CheckResult> {
  const releases = {
    linstor: releaseOf(observed.clusters?.find(({ status }) => status?.version)?.status?.version),
    csi: observed.ownPods?.map(({ spec }) => imageRelease(imageOf(spec, DRIVER))).find(Boolean),
  };
  for (const problem of [...checkStorageClass(storageClass), ...newerInStorageClass(storageClass, releases)]) {
    yield say("placement", problem.severity, diagnosis("ClassInvalid", { detail: formatProblem(problem) }));
  }
}

function* checkPlaces(
  say: Reporter,
  storageClass: StorageClass,
  wanted: DesiredState,
  observed: Observed,
): Iterable<CheckResult> {
  const nodes = storageNodes(observed, new Map(wanted.nodes.map(({ name, satellite }) => [name, satellite])));
  // Pools can be made by hand, and those show only in LINSTOR.
  const hidden = observed.unseen.some(({ part }) => part === "pools") || wanted.cluster?.spec?.externalController;
  const complete = observed.pools || (!hidden && observed.nodes && observed.configurations && observed.clusters);
  for (const { severity, reason, message, remedy } of placementFaults(storageClass, nodes)) {
    const guess = `LINSTOR's pools are unknown. By the manifests alone: ${message}`;
    yield say("placement", complete ? severity : "unseen", { reason, message: complete ? message : guess, remedy });
  }
  const unmatched = observed.nodes && topologyFault(storageClass, observed.nodes);
  if (unmatched) yield say("placement", "error", unmatched);
}

function checkFailOver(
  say: Reporter,
  storageClass: StorageClass,
  wanted: DesiredState,
  observed: Observed,
): CheckResult {
  const property = (key: string): string | undefined =>
    storageClass.parameters?.[`property.${provisioner}/${key}`] ??
    storageClass.parameters?.[key] ??
    wanted.cluster?.spec?.properties?.find(({ name }) => name === key)?.value;
  const cannot = <Key extends ReasonKey>(key: Key, values: Values<Key>): CheckResult =>
    say("fail-over", "warning", diagnosis(key, values));
  const replicas = replicasOf(storageClass);
  const layers = wordsOf(parameterEntry(storageClass, "layerList")?.[1].toLowerCase());
  if (replicas === 1 || (layers.length > 0 && !layers.includes("drbd"))) {
    return say("fail-over", "note", "Its volumes have one copy, as it asks, so they cannot fail over.");
  }
  if (!replicas) return cannot("NoFailOver.replicas", {});

  const quorum = property(QUORUM);
  if (quorum === "off" || Number(quorum) <= replicas / 2) {
    return cannot("NoFailOver.quorum", { quorum: `${quorum}`, effect: "does not stop a cut-off node from writing" });
  }
  const votes = thresholdOf(quorum ?? "majority") ?? "majority";
  // LINSTOR adds a tie-breaker only for a majority.
  const diskless = votes === "majority" ? 1 : 0;
  const left = { disks: replicas, present: replicas - 1, upToDate: replicas - 1, diskless, disklessPresent: diskless };
  if (!isQuorum({ votes, upToDate: "off" }, left, true)) {
    return cannot("NoFailOver.quorum", { quorum: `${quorum}`, effect: `needs every replica${STOPS}` });
  }
  if (replicas === 2 && /^(false|no)$/i.test(property("DrbdOptions/auto-add-quorum-tiebreaker") ?? "")) {
    return cannot("NoFailOver.tieBreaker", { effect: quorum ? STOPS : "" });
  }
  if (wanted.cluster?.spec?.highAvailabilityController?.enabled === false) {
    return cannot("NoFailOver.agent", {});
  }
  const planned = wanted.nodes.flatMap(({ name, satellite }) => (satellite ? name : []));
  const registered = observed.linstorNodes?.flatMap(({ name, type }) => (type === "CONTROLLER" ? [] : name));
  if (new Set([...planned, ...(registered ?? [])]).size >= 3) return say("fail-over", "ok", "volumes can fail over");
  if (!registered && (observed.unseen.length > 0 || wanted.cluster?.spec?.externalController)) {
    return say("fail-over", "unseen", "it takes three satellites, and fewer were seen");
  }
  return quorum ? cannot("NoFailOver.nodesForQuorum", { effect: STOPS }) : cannot("NoFailOver.nodes", {});
}

function* checkLocal(
  say: Reporter,
  storageClass: StorageClass,
  driver: LocalDriver,
  wanted: DesiredState,
  observed: Observed,
): Iterable<CheckResult> {
  if (!observed.nodes) return yield say("placement", "unseen", "the Nodes could not be read");
  const offered = wanted.nodes.flatMap(
    ({ node, local }): OfferedClass[] =>
      local?.classes.map(({ name, isDefault }) => ({ name, default: isDefault, node })) ??
      reportedClasses(node, driver),
  );
  const remedy = "Check that zea-local-node runs. Before install, give its ConfigMap with -f.";
  if (offered.length === 0)
    return yield say("placement", "unseen", `no node has reported a device class of ${driver}`, remedy);
  const fault = localFault(storageClass, driver, offered);
  if (fault) yield say("placement", "error", fault);
}
