/** Every PersistentVolume of Zea's drivers, with its claim, pods and replicas. */

import { type Health, type Kind, type ReplicaEntry, STATES, type State } from "../api/claim-summary.ts";
import { recordOf } from "../api/integrity.ts";
import { bytesOf, type LogicalVolume } from "../api/logical-volume.ts";
import { diskFailureOf } from "../decide/disks/failures.ts";
import { degradation, unbrokenTie } from "../decide/disruption/safety.ts";
import { faultOf } from "../decide/integrity/jobs.ts";
import { claimsOf, hasFinished } from "../decide/pods.ts";
import { claimOf } from "../decide/volumes/local.ts";
import { lateNodesOf, type ObservedResource, shownVolumeOf } from "../decide/volumes/observed.ts";
import { stoppage } from "../decide/volumes/quorum.ts";
import { redundancyOf, shortfallOf } from "../decide/volumes/redundancy.ts";
import { syncPercentOf, type Volume } from "../decide/volumes/replicas.ts";
import { compareText, type Named } from "../kube/model/object.ts";
import type { PersistentVolume, Pod, StorageClass } from "../kube/model/types.generated.ts";
import { groupBy } from "../runtime/model/group.ts";
import { localHealth, logicalVolumeIndex } from "./local-health.ts";
import type { ClusterState, ObjectOf } from "./state.ts";
import { idOf, kindOf } from "./volume-ids.ts";

export { idOf, type Kind, kindOf, type ReplicaEntry, STATES, type State };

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
  const logicalVolumeOf = logicalVolumeIndex(state.logicalVolumes);
  return (pv) => {
    const { spec } = pv;
    const [kind, id] = [kindOf(spec?.csi?.driver), idOf(spec?.csi?.volumeHandle)];
    if (kind === "local") return { resources: [], logicalVolume: logicalVolumeOf(pv) };
    const resources = (kind && replicas.get(id)) ?? [];
    return { resources, volume: shownVolumeOf(resources) };
  };
}

/** The worst first. Released ones are here too, since their data can still be at risk. */
export function listVolumes(cluster: VolumeParts): VolumeEntry[] {
  const backingOf = volumeIndex(cluster);
  const nodes = cluster.nodes && new Map(cluster.nodes.map((node) => [node.metadata.name, node]));
  const podsOf = podsByClaim(cluster);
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
    const pods = podsOf(claim ?? "");
    const sizeBytes = bytesOf(capacity?.storage);
    return [{ name: pv.metadata.name, kind, id, claim, pods, storageClass, sizeBytes, ...withFault(health, pv) }];
  });
  return entries.sort(worstFirst);
}

export const worstFirst = (a: VolumeEntry, b: VolumeEntry): number =>
  STATES.indexOf(a.state) - STATES.indexOf(b.state) || compareText(a.claim ?? `~${a.name}`, b.claim ?? `~${b.name}`);

/** The pods that use a claim, by its `NAMESPACE/NAME`. Undefined if pods were not seen. */
export function podsByClaim(state: ClusterState<"pods">): (claim: string) => string[] | undefined {
  const users = groupBy(claimUses(state), ({ claim }) => claim);
  return (claim) => state.pods && (users.get(claim) ?? []).map(({ pod }) => pod);
}

/** All that `podsByClaim` needs of a pod. */
export function asUserOfClaims(pod: ObjectOf<"pods">): ObjectOf<"pods"> {
  const volumes = claimsOf(pod).map((claimName) => ({ name: "", persistentVolumeClaim: { claimName } }));
  const { name, namespace } = pod.metadata;
  const brief: Pod = {
    metadata: { name, namespace },
    spec: { containers: [], volumes },
    status: { phase: pod.status?.phase },
  };
  return brief as ObjectOf<"pods">;
}

/** LINSTOR knows nothing of a split brain, or of blocks that differ. */
function withFault(health: Health, pv: Named): Health {
  const fault = faultOf(recordOf(pv));
  const isWorse = STATES.indexOf(health.state) < STATES.indexOf("Degraded");
  return fault && !isWorse ? { ...health, state: "Degraded", message: fault.detail } : health;
}

function claimUses({ pods = [] }: ClusterState<"pods">): { claim: string; pod: string }[] {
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
