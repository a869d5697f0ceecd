/** Every PersistentVolume of Zea's drivers, with its claim, pods and replicas. */

import { recordOf } from "../api/integrity.ts";
import { homeOf, isLocalDriver } from "../api/local-names.ts";
import { bytesOf, isMissing, type LogicalVolume, volumeIdOf } from "../api/logical-volume.ts";
import { diskFailureOf } from "../decide/disks/failures.ts";
import { degradation, unbrokenTie } from "../decide/disruption/safety.ts";
import { faultOf } from "../decide/integrity/jobs.ts";
import { isNodeReady } from "../decide/nodes/availability.ts";
import { claimsOf, hasFinished } from "../decide/pods.ts";
import { claimOf } from "../decide/volumes/local.ts";
import { lateNodesOf, type ObservedResource, shownVolumeOf } from "../decide/volumes/observed.ts";
import { stoppage } from "../decide/volumes/quorum.ts";
import { redundancyOf, shortfallOf } from "../decide/volumes/redundancy.ts";
import { syncPercentOf, type Volume } from "../decide/volumes/replicas.ts";
import { compareText, type Named } from "../kube/model/object.ts";
import type { Node, PersistentVolume, StorageClass } from "../kube/model/types.generated.ts";
import { resourceOfHandle } from "../linstor/model/handle.ts";
import { CSI_DRIVER } from "../render/names.ts";
import { groupBy } from "../runtime/model/group.ts";
import { localReports } from "./nodes.ts";
import type { ClusterState } from "./state.ts";

export type Kind = "replicated" | "local";

/** The worst first. */
export const STATES = ["Missing", "Unavailable", "Degraded", "Syncing", "Unknown", "Healthy"] as const;
export type State = (typeof STATES)[number];

export type ReplicaEntry = { node: string; diskful: boolean; state: string; healthy: boolean; inUse?: boolean };
type Health = { state: State; message?: string; syncPercent?: number; replicas: ReplicaEntry[] };

export type VolumeEntry = Health & {
  /** The PersistentVolume. */
  name: string;
  kind: Kind;
  /** The LINSTOR resource, or the volume's name on its node. */
  id: string;
  /** `NAMESPACE/NAME`. */
  claim?: string | undefined;
  /** Absent if pods were not seen. */
  pods?: string[] | undefined;
  storageClass?: string | undefined;
  sizeBytes: number;
};

type VolumeParts = ClusterState<
  "pvs" | "pods" | "nodes" | "logicalVolumes" | "resources" | "storageClasses" | "satellites"
>;

export function kindOf(driver: string | undefined): Kind | undefined {
  return driver === CSI_DRIVER ? "replicated" : isLocalDriver(driver) ? "local" : undefined;
}

/** LINSTOR ignores case. */
export function idOf(handle = ""): string {
  return resourceOfHandle(handle).toLowerCase();
}

export function isUnhealthy({ state }: VolumeEntry): boolean {
  return state !== "Healthy" && state !== "Unknown";
}

/** What stands behind a PersistentVolume: its replicas in LINSTOR, or its LogicalVolume. */
export type Backing = {
  resources: ObservedResource[];
  volume?: Volume | undefined;
  logicalVolume?: LogicalVolume | undefined;
};

/** Joins PersistentVolumes with what stands behind them. */
export function volumeIndex(state: ClusterState<"resources" | "logicalVolumes">): (pv: PersistentVolume) => Backing {
  const replicas = groupBy(state.resources, ({ name }) => idOf(name));
  const byId = groupBy(state.logicalVolumes, volumeIdOf);
  // An object that was restored without its status has no ID, but has kept its PersistentVolume's name.
  const byName = groupBy(byId.get(undefined), ({ metadata }) => metadata.name);
  return ({ metadata, spec }) => {
    const [kind, id] = [kindOf(spec?.csi?.driver), idOf(spec?.csi?.volumeHandle)];
    if (kind === "local")
      return { resources: [], logicalVolume: (byId.get(id) ?? byName.get(metadata?.name ?? ""))?.[0] };
    const resources = (kind && replicas.get(id)) ?? [];
    return { resources, volume: shownVolumeOf(resources) };
  };
}

/** The worst first. Released ones are here too, since their data can still be at risk. */
export function listVolumes(cluster: VolumeParts): VolumeEntry[] {
  const backingOf = volumeIndex(cluster);
  const nodes = cluster.nodes && new Map(cluster.nodes.map((node) => [node.metadata.name, node]));
  const users = groupBy(claimUses(cluster), ({ claim }) => claim);
  const satellites = new Map(cluster.satellites?.map((one) => [one.metadata.name, one]));
  const classes = new Map(cluster.storageClasses?.map((one) => [one.metadata.name, one]));

  const entries = (cluster.pvs ?? []).flatMap((pv): VolumeEntry[] => {
    const kind = kindOf(pv.spec?.csi?.driver);
    if (!kind) return [];
    const id = idOf(pv.spec?.csi?.volumeHandle);
    const claim = pv.status?.phase === "Released" ? undefined : claimOf(pv);
    const { storageClassName: storageClass, capacity } = pv.spec ?? {};
    const backing = backingOf(pv);
    const health: Health =
      kind === "local"
        ? localHealth(pv, backing.logicalVolume, nodes, cluster.logicalVolumes !== undefined)
        : cluster.resources
          ? replicatedHealth(backing, classes.get(storageClass ?? ""))
          : { state: "Unknown", replicas: [] };
    const disks = backing.resources.flatMap(({ node_name, volumes: [part] }) => {
      const node = node_name.toLowerCase();
      const isSick = health.replicas.some((one) => one.node === node && !one.healthy);
      const failure = isSick && diskFailureOf(satellites.get(node), part?.storage_pool_name ?? "");
      return failure ? [`on ${node}, ${failure}`] : [];
    });
    if (disks.length > 0) health.message = [health.message, ...disks].join("; ");
    const pods = cluster.pods && (users.get(claim ?? "") ?? []).map(({ pod }) => pod);
    const sizeBytes = bytesOf(capacity?.storage);
    return [{ name: pv.metadata.name, kind, id, claim, pods, storageClass, sizeBytes, ...withFault(health, pv) }];
  });
  return entries.sort(
    (a, b) =>
      STATES.indexOf(a.state) - STATES.indexOf(b.state) ||
      compareText(a.claim ?? `~${a.name}`, b.claim ?? `~${b.name}`),
  );
}

/** LINSTOR knows nothing of a split brain, or of blocks that differ. */
function withFault(health: Health, pv: Named): Health {
  const fault = faultOf(recordOf(pv));
  const isWorse = STATES.indexOf(health.state) < STATES.indexOf("Degraded");
  return fault && !isWorse ? { ...health, state: "Degraded", message: fault.detail } : health;
}

function claimUses({ pods = [] }: VolumeParts): { claim: string; pod: string }[] {
  return pods
    .filter((pod) => !hasFinished(pod))
    .flatMap((pod) => {
      const { name, namespace } = pod.metadata;
      return [...new Set(claimsOf(pod))].map((claim) => ({ claim: `${namespace}/${claim}`, pod: name }));
    });
}

export function replicatedHealth(backing: Backing, storageClass: StorageClass | undefined): Health {
  const health = reportedHealth(backing, storageClass);
  const late = lateNodesOf(backing.resources);
  if (late.length === 0) return health;
  const replicas = health.replicas.map((one) =>
    late.includes(one.node) ? { ...one, state: "unknown", healthy: false } : one,
  );
  if (health.state !== "Healthy") return { ...health, replicas };
  return { state: "Unknown", message: `no answer from ${late.join(", ")}`, replicas };
}

function reportedHealth({ resources, volume }: Backing, storageClass: StorageClass | undefined): Health {
  if (!volume) return { state: "Missing", message: "LINSTOR has no replica of it", replicas: [] };
  const replicas = volume.replicas
    .map(({ node, diskful, state, healthy, inUse }) => ({
      node,
      diskful,
      state,
      healthy,
      inUse,
    }))
    .sort((a, b) => Number(b.diskful) - Number(a.diskful) || compareText(a.node, b.node));
  const sick = replicas.filter(({ healthy }) => !healthy);
  const message = sick
    .map(({ node, state }) => (state === "unknown" ? `${node} does not report` : `${state} on ${node}`))
    .join(", ");
  if (redundancyOf(volume).upToDate === 0) {
    return { state: "Unavailable", message: message || "no replica has a disk", replicas };
  }
  const stop = stoppage(volume)?.message;
  if (stop) return { state: "Unavailable", message: message ? `${stop}: ${message}` : stop, replicas };
  const percents = sick.map(({ node }) => syncPercentOf(resources.find((one) => one.node_name.toLowerCase() === node)));
  if (sick.length > 0 && percents.every((percent) => percent !== undefined)) {
    return { state: "Syncing", message, syncPercent: Math.min(...percents), replicas };
  }
  const tie = unbrokenTie(volume);
  const fault =
    message ||
    degradation(volume)?.replace(`${volume.name} on `, "") ||
    shortfallOf(volume, storageClass)?.message ||
    (tie && `has no tie-breaker, and ${tie}`);
  return fault ? { state: "Degraded", message: fault, replicas } : { state: "Healthy", replicas };
}

function localHealth(
  pv: PersistentVolume,
  object: LogicalVolume | undefined,
  nodes: Map<string, Node> | undefined,
  sawObjects: boolean,
): Health {
  const node = object?.spec.nodeName ?? homeOf(pv);
  if (!node) return { state: "Unknown", replicas: [] };
  const judged = (state: State, message?: string): Health => ({
    state,
    ...(message && { message }),
    replicas: [{ node, diskful: true, state, healthy: state === "Healthy" }],
  });
  const host = nodes?.get(node);
  if (nodes && !host) return judged("Unavailable", `Node ${node} does not exist`);
  if (host && !isNodeReady(host)) return judged("Unavailable", `${node} is not ready`);
  const { code, message = "" } = object?.status ?? {};
  if (object && code) return judged(isMissing(object) ? "Missing" : "Degraded", message);
  if (host && localReports(host).length === 0) return judged("Unknown", `${node} does not report its local storage`);
  return judged(nodes && sawObjects ? "Healthy" : "Unknown");
}
