/** The state of the storage as a whole: what is wrong, what is going on, and what there is. */

import type { LinstorCluster } from "../../api/cluster.ts";
import { VOLUME_ANNOTATION, volumeIdOf } from "../../api/logical-volume.ts";
import type { Source } from "../../cluster/connection.ts";
import { nodeIndex } from "../../cluster/nodes.ts";
import { type ClusterState, lookUp, type ObjectOf, type ReadOptions, readClusterState } from "../../cluster/state.ts";
import type { Unseen } from "../../cluster/unseen.ts";
import { isUnhealthy, kindOf, listVolumes, STATES, type State, type VolumeEntry } from "../../cluster/volumes.ts";
import { moduleFault } from "../../decide/nodes/module-faults.ts";
import { FULL_PERCENT } from "../../decide/pools/capacity.ts";
import { withoutManagedFields } from "../../kube/client.ts";
import { conditionOf } from "../../kube/model/conditions.ts";
import { brief, type Diagnosis } from "../../reasons/catalogue.ts";
import { counted, shellWord, some } from "../../runtime/model/words.ts";
import { forecastProblem, poolsFillingSoon } from "../capacity/forecast.ts";
import { blockingFault, deviceClassReason, storageNodes } from "../class-rules.ts";
import { belongsToZea, controllerProblems } from "../controllers.ts";
import { integrityActivities, integrityProblems } from "../integrity.ts";
import { findOrphans, ORPHAN_PARTS } from "../volumes/orphans.ts";
import { backupProblems } from "./backups.ts";
import { moveActivities, moveProblems } from "./moves.ts";
import { concernsFirewall, nfsProblems } from "./nfs.ts";
import { type Problem, worded } from "./problem.ts";
import { repairActivities, repairProblems } from "./repairs.ts";
import { listSchedules, type ScheduleEntry, scheduleProblems } from "./schedules.ts";
import { listNodes, type NodeEntry, percentOf } from "./storage.ts";

export const STATUS_PARTS = [
  ...ORPHAN_PARTS,
  "storageClasses",
  "satellites",
  "deployments",
  "daemonSets",
  "leases",
  "cronJobs",
  "lastBackup",
  "schedules",
  "linstorVersion",
  "linstorNodes",
  "pools",
  "poolHistory",
  "classHistory",
] as const;
type StatusPart = (typeof STATUS_PARTS)[number];
/** Attachments only say why an orphan may not be reclaimed. */
const SHOWN_PARTS = STATUS_PARTS.filter((part) => part !== "attachments");
export type Observed = ClusterState<StatusPart | "ownPods">;

export type Activity = { kind: "Rollout" | "Removal" | "Repair" | "Images" | "TLS" | "Volume"; message: string };

export type StatusReport = {
  namespace: string;
  linstorVersion?: string | undefined;
  problems: Problem[];
  activities: Activity[];
  nodes: NodeEntry[];
  /** Absent if the PersistentVolumes were not seen. */
  volumes?: { total: number; states: Partial<Record<State, number>>; unhealthy: VolumeEntry[] };
  orphans?: { count: number; sizeBytes: number };
  /** Absent if there is none, or they were not seen. */
  schedules?: ScheduleEntry[];
  unseen: Unseen[];
};

/** Provisioning takes seconds, so a claim that is Pending for this long has a problem. */
const PENDING_MS = 2 * 60_000;
/** Reasons in `status.removals` that are no problem: the removal makes progress, or the node is kept on purpose. */
const HEALTHY_REMOVALS = ["Waiting", "Preparing", "Evacuating", "Evacuated", "Stopping", "Retained"];

export async function readStatus(source: Source, options: ReadOptions): Promise<StatusReport> {
  return statusOf(await observe(source, { ...options, trim: { claims: trimClaim } }, SHOWN_PARTS));
}

/** A claim that is Bound, with no move or other condition, only stands for its volume. */
function trimClaim(claim: ObjectOf<"claims">): ObjectOf<"claims"> {
  const { metadata, spec, status } = claim;
  if (status?.phase !== "Bound" || status.conditions?.length) return withoutManagedFields(claim);
  const brief = {
    metadata: { name: metadata.name, namespace: metadata.namespace },
    spec: { volumeName: spec?.volumeName },
  };
  return { ...brief, status: { phase: status.phase } } as ObjectOf<"claims">;
}

export async function observe(
  source: Source,
  options: ReadOptions,
  parts: readonly StatusPart[] = STATUS_PARTS,
): Promise<Observed> {
  const state = await readClusterState(source, parts, options);
  if (!concernsFirewall(state)) return state;
  // Zea has several pods on each node, and only the check of the NFS firewall needs them.
  const { ownPods, unseen } = await readClusterState(source, ["ownPods"], options);
  return { ...state, ownPods, unseen: [...state.unseen, ...unseen] };
}

export function statusOf(observed: Observed): StatusReport {
  const volumes = listVolumes(observed);
  const nodes = listNodes(observed, volumes);
  const { orphans, unlisted } = findOrphans(observed);
  const schedules = listSchedules(observed.schedules ?? [], observed.at);
  const problems = [
    ...installationProblems(observed, nodes),
    ...controllerProblems(observed),
    ...nodeProblems(observed, nodes),
    ...moduleProblems(observed),
    ...(observed.clusters ?? []).flatMap((cluster) => clusterProblems(cluster, observed)),
    ...(observed.clusters ?? []).flatMap(tlsProblems),
    ...(observed.pvs ?? []).flatMap(integrityProblems),
    ...volumes.flatMap(volumeProblem),
    ...(observed.clusters ?? []).flatMap(repairProblems),
    ...unknownVolumes(observed, volumes),
    ...nodes.flatMap(poolProblems),
    ...poolsFillingSoon(observed).flatMap((pool) => forecastProblem(pool, observed.at)),
    ...claimProblems(observed),
    ...moveProblems(observed),
    ...logicalVolumeProblems(observed, volumes),
    ...nfsProblems(observed),
    ...backupProblems(observed, volumes),
    ...scheduleProblems(schedules, observed.namespace),
  ];
  return {
    namespace: observed.namespace,
    linstorVersion: observed.linstorVersion?.version,
    problems: problems.sort(errorsFirst),
    activities: [
      ...(observed.clusters ?? []).flatMap((cluster) => activitiesOf(cluster, observed)),
      ...(observed.pvs ?? []).flatMap(integrityActivities),
      ...moveActivities(observed),
    ],
    nodes,
    ...(observed.pvs && {
      volumes: countsOf(volumes),
      orphans: { count: orphans.length + unlisted, sizeBytes: orphans.reduce((sum, one) => sum + one.sizeBytes, 0) },
    }),
    ...(schedules.length > 0 && { schedules }),
    unseen: observed.unseen,
  };
}

/** What can be said of a team's volumes, from its claims and schedules alone. */
export function teamStatusOf(observed: Observed, volumes: VolumeEntry[]): StatusReport {
  const { namespace, unseen } = observed;
  const schedules = listSchedules(observed.schedules ?? [], observed.at);
  const problems = [
    ...volumes.flatMap(volumeProblem),
    ...claimProblems(observed),
    ...moveProblems(observed),
    ...scheduleProblems(schedules, namespace),
  ];
  return {
    namespace,
    problems: problems.sort(errorsFirst),
    activities: moveActivities(observed),
    nodes: [],
    volumes: countsOf(volumes),
    schedules,
    unseen,
  };
}

const errorsFirst = (a: Problem, b: Problem): number => Number(b.severity === "error") - Number(a.severity === "error");

function countsOf(volumes: VolumeEntry[]): NonNullable<StatusReport["volumes"]> {
  const counts = STATES.map((state) => [state, volumes.filter((one) => one.state === state).length] as const);
  const states = Object.fromEntries(counts.filter(([, count]) => count > 0));
  return { total: volumes.length, states, unhealthy: volumes.filter(isUnhealthy) };
}

function installationProblems(observed: Observed, nodes: NodeEntry[]): Problem[] {
  const workloads = [...(observed.deployments ?? []), ...(observed.daemonSets ?? [])].filter(belongsToZea);
  if (observed.unseen.length > 0 || workloads.length + nodes.length + (observed.clusters?.length ?? 0) > 0) return [];
  const message = "has no LinstorCluster, and no node reports local storage";
  const found = worded("NoLinstorCluster", message);
  return [{ severity: "warning", kind: "this", name: "cluster", ...found, command: "zea doctor" }];
}

/** If everything could be read and a volume's state is still unknown, no component reports on it. */
function unknownVolumes({ unseen }: Observed, volumes: VolumeEntry[]): Problem[] {
  return (unseen.length > 0 ? [] : volumes)
    .filter(({ state }) => state === "Unknown")
    .map(({ name, claim, message = "it is tied to no node" }) => ({
      severity: "warning",
      kind: "PersistentVolume",
      name,
      ...brief("VolumeHealthUnknown", { detail: message }),
      command: claim && whyClaim(claim),
    }));
}

const NODE_FAULTS: Partial<Record<NodeEntry["state"], ReturnType<typeof worded>>> = {
  Gone: worded("NodeDeleted", "not in Kubernetes"),
  NotReady: worded("NodeNotReady", "not ready"),
  Evicted: worded("NodeEvicted", "evicted by LINSTOR"),
  Offline: worded("SatelliteOffline", "the satellite is offline"),
};

function nodeProblems(observed: Observed, nodes: NodeEntry[]): Problem[] {
  const index = nodeIndex(observed);
  const rollout = observed.clusters?.map(({ status }) => status?.rollout).find(Boolean);
  const restarting = new Set(rollout?.phase === "Failed" ? [] : rollout?.nodes);
  return nodes.flatMap(({ name, state, problem }) => {
    const { node, satellite } = index.get(name);
    const ready = satellite && conditionOf(satellite, "Ready");
    const unready = ready?.status !== "True" && ready?.reason !== "RestartPending" && ready?.message && ready;
    const loader = state === "Offline" && conditionOf(satellite, "Available", "False")?.reason === "ModuleLoaderFailed";
    const down = loader
      ? worded("ModuleLoaderFailed", "the satellite is offline, as DRBD was not loaded")
      : NODE_FAULTS[state];
    const fault = restarting.has(name) && state !== "NotReady" ? undefined : (down ?? unready);
    // A node can have one key with two effects.
    const keys = new Set(node?.spec?.taints?.map(({ key }) => key));
    const taints = [...keys].filter((key) => key.startsWith("drbd.linbit.com/"));
    const command = `zea why node ${shellWord(name)}`;
    const local = problem && worded("NodeStorageFailed", problem);
    const tainted = taints.map((key) => worded("FailOverTaint", `tainted ${key}`));
    return [fault || [], local || [], tainted]
      .flat()
      .map(({ reason, message }): Problem => ({ severity: "error", kind: "node", name, reason, message, command }));
  });
}

function moduleProblems({ satellites = [], linstorVersion }: Observed): Problem[] {
  return satellites.flatMap(({ metadata: { name }, status }): Problem[] => {
    const message = moduleFault(status?.drbdModule?.loaded, linstorVersion?.version);
    const command = `zea doctor --node ${shellWord(name)}`;
    return message ? [{ severity: "warning", kind: "node", name, ...worded("ModuleUnsafe", message), command }] : [];
  });
}

function clusterProblems(cluster: LinstorCluster, observed: Observed): Problem[] {
  const { name } = cluster.metadata;
  const { rollout, removals = [] } = cluster.status ?? {};
  const ready = conditionOf(cluster, "Ready");
  // The reason is that of the first line. Satellites that could be read report their own problems.
  const isSilent = ready?.status === "True" || (ready?.reason === "SatelliteNotReady" && observed.satellites);
  const { reason = "OperatorDown", message = "the operator has not reported on it" } = ready ?? {};
  const own = !isSilent && { reason, message: message.split("\n")[0] ?? "" };
  const first = rollout?.phase === "Failed" ? brief("RolloutFailed", { detail: rollout.message ?? "" }) : own;
  const command = `kubectl describe linstorcluster ${shellWord(name)}`;
  const stuck = removals.filter(({ reason }) => !HEALTHY_REMOVALS.includes(reason));
  return [
    ...(first ? [{ severity: "error", kind: "LinstorCluster", name, ...first, command } as const] : []),
    ...stuck.map(
      ({ node, reason, message }): Problem => ({ severity: "warning", kind: "node", name: node, reason, message }),
    ),
  ];
}

/** Reasons of the condition `TLS` for a port that is open by the user's choice, or is being closed. */
const KNOWN_OPEN = ["Disabled", "ExternalController", "InProgress"];

function tlsProblems(cluster: LinstorCluster): Problem[] {
  return ["TLS", "CertificatesIssued"].flatMap((type): Problem[] => {
    const { reason = "", message } = conditionOf(cluster, type, "False") ?? {};
    // An error in issuing shows in `Ready`.
    if (!message || [...KNOWN_OPEN, "Error"].includes(reason)) return [];
    return [{ severity: "warning", kind: "LinstorCluster", name: cluster.metadata.name, reason, message }];
  });
}

const VOLUME_FAULTS: Partial<Record<State, Pick<Problem, "severity" | "reason" | "message">>> = {
  Missing: { severity: "error", ...worded("VolumeLost", "the data cannot be found") },
  Unavailable: { severity: "error", ...brief("VolumeUnavailable", {}) },
  Degraded: { severity: "warning", ...brief("VolumeDegraded", {}) },
  Syncing: { severity: "warning", ...worded("Syncing", "a replica is catching up") },
};

function volumeProblem({ name, claim, state }: VolumeEntry): Problem[] {
  const fault = VOLUME_FAULTS[state];
  const command = claim && state !== "Syncing" ? whyClaim(claim) : undefined;
  return fault ? [{ ...fault, kind: "volume", name: claim ?? name, command }] : [];
}

function whyClaim(claim: string): string {
  const [namespace = "", name = ""] = claim.split("/");
  return `zea why pvc ${shellWord(name)} -n ${shellWord(namespace)}`;
}

export function poolProblems({ name: node, state, pools }: NodeEntry): Problem[] {
  return pools.flatMap((pool): Problem[] => {
    const subject = { kind: pool.kind === "local" ? "device class" : "pool", name: `${node}/${pool.name}` };
    const reason = pool.kind === "local" ? deviceClassReason(pool.thinPercent) : "PoolFailed";
    if (pool.problem)
      return NODE_FAULTS[state] ? [] : [{ severity: "error", ...subject, ...worded(reason, pool.problem) }];
    // A full thick pool only takes no more volumes. A full thin one fails the writes of those it has.
    const thin = pool.type.includes("thin");
    const percent = (thin && pool.kind === "local" ? pool.thinPercent : percentOf(pool)) ?? 0;
    const severity = thin && percent >= FULL_PERCENT.error ? "error" : "warning";
    const message = `at least ${FULL_PERCENT[severity]}% full${thin ? "; writes fail once a thin pool is full" : ""}`;
    return percent >= FULL_PERCENT.warning ? [{ severity, ...subject, ...worded("PoolFull", message) }] : [];
  });
}

/** Kubernetes names the provisioner on a claim once it is the driver's turn. */
function claimProblems(observed: Observed): Problem[] {
  const { claims = [], at } = observed;
  const classFaults = new Map<string | undefined, Diagnosis | undefined>();
  return claims.flatMap(({ metadata, spec, status }): Problem[] => {
    if (!kindOf(metadata.annotations?.["volume.kubernetes.io/storage-provisioner"])) return [];
    const name = `${metadata.namespace}/${metadata.name}`;
    const claim = { kind: "claim", name, command: whyClaim(name) };
    if (status?.phase === "Lost")
      return [{ severity: "error", ...claim, ...worded("VolumeMissing", "the PersistentVolume is gone") }];
    const ageMs = at.getTime() - Date.parse(metadata.creationTimestamp ?? "");
    if (status?.phase !== "Pending" || !(ageMs > PENDING_MS)) return [];
    const className = spec?.storageClassName;
    if (!classFaults.has(className)) classFaults.set(className, classFault(observed, className));
    const [pending, fault] = [brief("ClaimPending", {}), classFaults.get(className)];
    const found = fault ? { reason: fault.reason, message: `${pending.message}. ${fault.message}` } : pending;
    return [{ severity: "warning", ...claim, ...found }];
  });
}

function classFault(observed: Observed, name = ""): Diagnosis | undefined {
  const storageClass = lookUp(observed, "storageClasses", name);
  const storage = observed.satellites && observed.linstorNodes && observed.pools && storageNodes(observed);
  return storageClass ? blockingFault(storageClass, observed.nodes, storage) : undefined;
}

/** Failing LogicalVolumes that are not already reported as a volume or claim, such as snapshots and restored objects. */
function logicalVolumeProblems({ pvs, logicalVolumes = [] }: Observed, volumes: VolumeEntry[]): Problem[] {
  const known = new Set(volumes.flatMap(({ id, name }) => [id, name]));
  return logicalVolumes.flatMap((object): Problem[] => {
    const { name, annotations } = object.metadata;
    const { code, message = "" } = object.status ?? {};
    if (!pvs || !code || known.has(volumeIdOf(object) ?? name) || annotations?.[VOLUME_ANNOTATION.provisionalFor])
      return [];
    const command = `kubectl describe logicalvolume ${shellWord(name)}`;
    return [{ severity: "warning", kind: "LogicalVolume", name, ...worded("LocalVolumeFailed", message), command }];
  });
}

function activitiesOf(cluster: LinstorCluster, { satellites = [] }: Observed): Activity[] {
  const activities: Activity[] = repairActivities(cluster);
  const { phase, wave, nodes = [], remaining = 0, message } = cluster.status?.rollout ?? {};
  if (phase && phase !== "Complete" && phase !== "Failed") {
    const doing = phase === "Rolling" && nodes.length > 0 ? `wave ${wave} restarts ${some(nodes, ", ", 3)}` : message;
    activities.push({ kind: "Rollout", message: `${phase}, ${counted(remaining, "satellite")} to go: ${doing}` });
  }
  for (const { metadata, status } of satellites) {
    if (!status?.removal) continue;
    const { phase, moved = [], remaining = [] } = status.removal;
    const progress = `${moved.length} of ${moved.length + remaining.length} moved`;
    activities.push({ kind: "Removal", message: `${metadata.name}: ${phase}, ${progress}` });
  }
  const held = conditionOf(cluster, "ImagesHeld");
  if (held?.status === "True") {
    const kept = "held as they ran under Piraeus Operator, until spec.takeOver.upgradeImages is set";
    activities.push({ kind: "Images", message: held.reason === "TakenOver" ? kept : held.message });
  }
  const open = conditionOf(cluster, "TLS", "False");
  if (open && KNOWN_OPEN.includes(open.reason)) activities.push({ kind: "TLS", message: open.message });
  return activities;
}
