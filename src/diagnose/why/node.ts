/** What is wrong with a node's storage, and what blocks its drain or restart. */

import { ALLOW_DRAIN } from "../../api/drain-guard.ts";
import { localReports } from "../../cluster/nodes.ts";
import { lookUp } from "../../cluster/state.ts";
import { withMoves } from "../../decide/disruption/claims.ts";
import { judgeDrain } from "../../decide/disruption/drain.ts";
import { lossBlockers, outageBlockers } from "../../decide/disruption/safety.ts";
import { downNodes, isCordoned, isDrained } from "../../decide/nodes/availability.ts";
import { moduleFault } from "../../decide/nodes/module-faults.ts";
import { resourceBehind } from "../../decide/removal/workloads.ts";
import { claimOf, localDataOn } from "../../decide/volumes/local.ts";
import { byNode, type Volume } from "../../decide/volumes/replicas.ts";
import { COMPONENT, CSI_DRIVER } from "../../render/names.ts";
import { some } from "../../runtime/model/words.ts";
import { type Cause, cause, kubectl, nonBlocking, patchCluster, type Step, zea } from "./cause.ts";
import { componentPods, type Facts, LOCAL_NODE, type Node } from "./facts.ts";
import { componentFault, conditionFault, nodeFault, pluginFault, poolFault, satelliteFault } from "./hosts.ts";
import { classFault, reportFault, volumeFault } from "./local-volumes.ts";
import { evacuation } from "./placement.ts";
import { replicaCauses, voterSteps } from "./replicas.ts";
import { failOverTaint } from "./scheduling.ts";

export const volumesOn = (facts: Facts, node: string): Volume[] => facts.layout.get(node) ?? [];

/** Commands for the first volume that would lose quorum without this node, even with all its replicas healthy. */
function quorumSteps(facts: Facts, node: string, volumes: Volume[]): Step[] {
  const blockers = outageBlockers(new Map([[node, volumes]]), node, new Set());
  const first = blockers.find(({ reason }) => reason === "TooFewVoters");
  return volumes.filter(({ name }) => name === first?.volume).flatMap((volume) => voterSteps(facts, volume));
}

function drainHold(facts: Facts, node: Node): Cause | undefined {
  const { name, annotations } = node.metadata;
  const guard = facts.cluster?.spec?.drainGuard;
  if (!isCordoned(node) || guard?.enabled === false || annotations?.[ALLOW_DRAIN] === "true") return undefined;
  const sources = { cluster: facts.cluster, satellites: facts.satellites ?? [] };
  if (isDrained(name, sources)) return undefined;
  const down = downNodes("drain", sources);
  down.delete(name);
  const { waits } = judgeDrain(withMoves(byNode(volumesOn(facts, name)), sources.satellites), name, down, guard);
  if (waits.length === 0) return undefined;
  const force = kubectl("annotate", "node", name, `${ALLOW_DRAIN}=true`);
  const warning = "This drains it regardless, and those volumes STOP while the node is down.";
  const steps = quorumSteps(facts, name, volumesOn(facts, name));
  const key = steps.length > 0 ? "DrainHeld.voters" : "DrainHeld";
  return cause(key, `node/${name}`, { name, waits: some(waits, "\n") }, ...steps, {
    ...force,
    warning,
  });
}

function rolloutHold(facts: Facts, name: string): Cause | undefined {
  const pending = facts
    .storageNode(name)
    .satellite?.status?.conditions?.some(({ reason }) => reason === "RestartPending");
  if (!pending || !facts.cluster) return undefined;
  const { metadata, spec, status } = facts.cluster;
  const resume = patchCluster(facts.cluster, { rollout: { paused: false } });
  const look = kubectl("get", "linstorcluster", metadata.name, "-o", "jsonpath={.status.rollout}");
  const heeded = volumesOn(facts, name).filter((volume) => !spec?.rollout?.ignoreVolumes?.includes(volume.name));
  const steps = quorumSteps(facts, name, heeded);
  const object = `linstorcluster/${metadata.name}`;
  const values = { name, detail: status?.rollout?.message ?? "a rollout is under way" };
  if (spec?.rollout?.paused) return nonBlocking(cause("RolloutWaiting.paused", object, values, resume));
  if (steps.length > 0) return nonBlocking(cause("RolloutWaiting.voters", object, values, ...steps));
  return nonBlocking(cause("RolloutWaiting", object, values, look));
}

function replicatedFaults(facts: Facts, name: string): (Cause | undefined)[] {
  const { satellite, linstorNode, pools } = facts.storageNode(name);
  if (!satellite && !linstorNode) return [];
  const offline = satelliteFault(facts, name);
  if (offline) return [offline];
  const unmet = (type: string) => [conditionFault(facts, name, type) ?? []].flat().map(nonBlocking);
  // A cluster may keep the plugin from nodes that only hold replicas.
  const hasPlugin = componentPods(facts, COMPONENT.csiNode, name)?.length !== 0;
  const faults = [
    conditionFault(facts, name, "Configured"),
    ...pools.map((pool) => poolFault(facts, pool)),
    hasPlugin ? pluginFault(facts, CSI_DRIVER, name) : undefined,
    ...unmet("Applied"),
  ];
  // Whatever else keeps the satellite from being Ready, since `zea status` sends its reader here.
  return faults.some(Boolean) ? faults : unmet("Ready");
}

function unsafeModule(facts: Facts, name: string): Cause | undefined {
  const detail = moduleFault(
    facts.storageNode(name).satellite?.status?.drbdModule?.loaded,
    facts.cluster?.status?.version,
  );
  return detail
    ? nonBlocking(cause("ModuleUnsafe", `node/${name}`, { detail }, zea("doctor", "--node", name)))
    : undefined;
}

function localFaults(facts: Facts, name: string): (Cause | undefined)[] {
  const ofClasses = localReports(facts.storageNode(name).node).flatMap(({ driver, report }) => [
    reportFault(name, report) ?? pluginFault(facts, driver, name),
    ...report.classes.map((one) => classFault(name, one)),
  ]);
  // A node process withdraws its report when it stops, and its successor may never start.
  const hasPod = componentPods(facts, LOCAL_NODE, name)?.length;
  const stopped = hasPod && ofClasses.length === 0 && componentFault(facts, "NodePluginDown", LOCAL_NODE, name);
  return [stopped || undefined, ...ofClasses, ...(facts.logicalVolumes ?? []).map(volumeFault)];
}

/** Data that would be gone with the node. `claim` is `namespace/name`. */
export type OnlyCopy = {
  name: string;
  kind: "LINSTOR volume" | "local volume" | "local snapshot";
  claim?: string | undefined;
};

export function onlyCopiesOn(facts: Facts, name: string): OnlyCopy[] {
  const { pvs = [], logicalVolumes = [] } = facts;
  const claims = new Map(pvs.map((one) => [resourceBehind(one), claimOf(one)]));
  const replicated = lossBlockers(facts.layout, name, new Set()).map(
    ({ volume }): OnlyCopy => ({ name: volume, kind: "LINSTOR volume", claim: claims.get(volume) }),
  );
  const local = localDataOn(name, pvs, logicalVolumes);
  return [...replicated, ...local.map((one): OnlyCopy => ({ ...one, kind: `local ${one.kind}` }))];
}

export function nodeCauses(facts: Facts, name: string): Cause[] {
  const node = lookUp(facts, "nodes", name);
  const down = nodeFault(facts, name);
  const ofVolumes = volumesOn(facts, name).flatMap((volume) => replicaCauses(facts, volume, name));
  return [
    ...(down ? [down] : [...replicatedFaults(facts, name), ...localFaults(facts, name)]),
    ...ofVolumes,
    node ? failOverTaint(facts, node) : undefined,
    node ? drainHold(facts, node) : undefined,
    evacuation(facts, name),
    rolloutHold(facts, name),
    unsafeModule(facts, name),
  ].filter((one) => one !== undefined);
}
