/** What is amiss with a node's storage, and what holds the node up. */

import { ALLOW_DRAIN } from "../../api/drain-guard.ts";
import { LOCAL_DRIVERS } from "../../api/local-names.ts";
import { withMoves } from "../../decide/disruption/claims.ts";
import { judgeDrain } from "../../decide/disruption/drain.ts";
import { lossBlockers, outageBlockers } from "../../decide/disruption/safety.ts";
import { downNodes, isCordoned, isDrained } from "../../decide/nodes/availability.ts";
import { resourceBehind } from "../../decide/removal/workloads.ts";
import { claimOf, localDataOn } from "../../decide/volumes/local.ts";
import { byNode, type Volume } from "../../decide/volumes/replicas.ts";
import { conditionOf } from "../../kube/model/conditions.ts";
import { fromCondition } from "../../reasons/catalogue.ts";
import { CSI_DRIVER } from "../../render/names.ts";
import { some } from "../../runtime/model/words.ts";
import { type Cause, cause, causeFrom, harmless, kubectl, type Step } from "./cause.ts";
import { componentFault, nodeFault, pluginFault, poolFault, poolsOn, satelliteFault, setupFault } from "./hosts.ts";
import { classFault, reportFault, reportOn, volumeFault } from "./local-volumes.ts";
import { evacuation } from "./placement.ts";
import { replicaCauses, voterSteps } from "./replicas.ts";
import { componentPods, LOCAL_NODE, type Node, present, type Scene } from "./scene.ts";
import { failOverTaint } from "./scheduling.ts";

export function volumesOn(scene: Scene, node: string): Volume[] {
  return [...(scene.linstor?.volumes.values() ?? [])].filter(({ replicas }) =>
    replicas.some((one) => one.node === node),
  );
}

/** What to do about the first of the node's volumes that has too few voters to do without it, however long one waits. */
function stepsToSpare(scene: Scene, node: string, volumes: Volume[]): Step[] {
  const blockers = outageBlockers(new Map([[node, volumes]]), node, new Set());
  const first = blockers.find(({ reason }) => reason === "TooFewVoters");
  return volumes.filter(({ name }) => name === first?.volume).flatMap((volume) => voterSteps(scene, volume));
}

function drainHold(scene: Scene, node: Node): Cause | undefined {
  const { name, annotations } = node.metadata;
  const guard = scene.cluster?.spec?.drainGuard;
  if (!isCordoned(node) || guard?.enabled === false || annotations?.[ALLOW_DRAIN] === "true") return undefined;
  const sources = { cluster: scene.cluster, satellites: present(scene.satellites) };
  if (isDrained(name, sources)) return undefined;
  const down = downNodes("drain", sources);
  down.delete(name);
  const { waits } = judgeDrain(withMoves(byNode(volumesOn(scene, name)), sources.satellites), name, down, guard);
  if (waits.length === 0) return undefined;
  const force = kubectl("annotate", "node", name, `${ALLOW_DRAIN}=true`);
  const warning = "This drains it regardless, and those volumes STOP while the node is down.";
  const steps = stepsToSpare(scene, name, volumesOn(scene, name));
  const key = steps.length > 0 ? "DrainHeld.voters" : "DrainHeld";
  return cause(key, `node/${name}`, { name, waits: some(waits, "\n") }, ...steps, {
    ...force,
    warning,
  });
}

function rolloutHold(scene: Scene, name: string): Cause | undefined {
  const pending = scene.satellites.get(name)?.status?.conditions?.some(({ reason }) => reason === "RestartPending");
  if (!pending || !scene.cluster) return undefined;
  const { metadata, spec, status } = scene.cluster;
  const resume = kubectl(
    "patch",
    "linstorcluster",
    metadata.name,
    "--type=merge",
    "-p",
    '{"spec":{"rollout":{"paused":false}}}',
  );
  const look = kubectl("get", "linstorcluster", metadata.name, "-o", "jsonpath={.status.rollout}");
  const heeded = volumesOn(scene, name).filter((volume) => !spec?.rollout?.ignoreVolumes?.includes(volume.name));
  const steps = stepsToSpare(scene, name, heeded);
  const object = `linstorcluster/${metadata.name}`;
  const values = { name, detail: status?.rollout?.message ?? "a rollout is under way" };
  if (spec?.rollout?.paused) return harmless(cause("RolloutWaiting.paused", object, values, resume));
  if (steps.length > 0) return harmless(cause("RolloutWaiting.voters", object, values, ...steps));
  return harmless(cause("RolloutWaiting", object, values, look));
}

function replicatedFaults(scene: Scene, name: string): (Cause | undefined)[] {
  if (!scene.satellites.get(name) && !scene.linstor?.nodes.has(name)) return [];
  const offline = satelliteFault(scene, name);
  if (offline) return [offline];
  // A cluster may keep the plugin from nodes that only hold replicas.
  const plugin = pluginFault(scene, CSI_DRIVER, name);
  const faults = [
    setupFault(scene, name),
    ...poolsOn(scene, name).map((pool) => poolFault(scene, pool)),
    plugin?.object.includes("/") ? plugin : undefined,
    conditionFault(scene, name, "Applied"),
  ];
  // Whatever else keeps the satellite from being Ready, since `zea status` sends its reader here.
  return faults.some(Boolean) ? faults : [conditionFault(scene, name, "Ready")];
}

function conditionFault(scene: Scene, name: string, type: string): Cause | undefined {
  const told = conditionOf(scene.satellites.get(name), type, "False");
  if (!told || told.reason === "RestartPending") return undefined;
  const describe = kubectl("describe", "linstorsatellite", name);
  return harmless(causeFrom(fromCondition(told), `linstorsatellite/${name}`, describe));
}

function localFaults(scene: Scene, name: string): (Cause | undefined)[] {
  const ofClasses = LOCAL_DRIVERS.flatMap((driver) => {
    const report = reportOn(scene, driver, name);
    if (!report) return [];
    return [
      reportFault(name, report) ?? pluginFault(scene, driver, name),
      ...report.classes.map((one) => classFault(name, one)),
    ];
  });
  // A node process withdraws its report when it stops, and its successor may never start.
  const hasPod = componentPods(scene, LOCAL_NODE, name)?.length;
  const stopped = hasPod && ofClasses.length === 0 && componentFault(scene, "NodePluginDown", LOCAL_NODE, name);
  return [stopped || undefined, ...ofClasses, ...scene.logicalVolumes.map(volumeFault)];
}

/** Data that would be gone with the node. `claim` is `namespace/name`. */
export type OnlyCopy = {
  name: string;
  kind: "LINSTOR volume" | "local volume" | "local snapshot";
  claim?: string | undefined;
};

export function onlyCopiesOn(scene: Scene, name: string): OnlyCopy[] {
  const persistents = present(scene.persistents);
  const claims = new Map(persistents.map((one) => [resourceBehind(one), claimOf(one)]));
  const replicated = lossBlockers(byNode(volumesOn(scene, name)), name, new Set()).map(
    ({ volume }): OnlyCopy => ({ name: volume, kind: "LINSTOR volume", claim: claims.get(volume) }),
  );
  const local = localDataOn(name, persistents, scene.logicalVolumes);
  return [...replicated, ...local.map((one): OnlyCopy => ({ ...one, kind: `local ${one.kind}` }))];
}

export function nodeCauses(scene: Scene, name: string): Cause[] {
  const node = scene.nodes.get(name);
  const down = nodeFault(scene, name);
  const ofVolumes = volumesOn(scene, name).flatMap((volume) => replicaCauses(scene, volume, name));
  return [
    ...(down ? [down] : [...replicatedFaults(scene, name), ...localFaults(scene, name)]),
    ...ofVolumes,
    node ? failOverTaint(scene, node) : undefined,
    node ? drainHold(scene, node) : undefined,
    evacuation(scene, name),
    rolloutHold(scene, name),
  ].filter((one) => one !== undefined);
}
