/**
 * `ClusterState` is what Kubernetes and LINSTOR hold, in named parts. A command reads only the parts that it needs. A part
 * that could not be read is undefined, so that it is never taken for an empty one. nodes.ts and volumes.ts join the parts.
 */

import { LOCAL_DRIVERS } from "../api/local-names.ts";
import type { Call, KubeClient } from "../kube/client.ts";
import { hasStatus } from "../kube/errors.ts";
import type * as k8s from "../kube/model/types.generated.ts";
import { kinds, namespaced, type Resource, type Stored } from "../kube/resources.ts";
import type { RulesListener } from "../linstor/client.ts";
import { CLASS_HISTORY, CSI_DRIVER, LAST_BACKUP, POOL_HISTORY } from "../render/names.ts";
import type { Source } from "./connection.ts";
import {
  BACKUP_STORES,
  BACKUP_TARGETS,
  BACKUPS,
  CLUSTERS,
  CONFIGURATIONS,
  CONNECTIONS,
  ifServed,
  logicalVolumesOf,
  SATELLITES,
  SCHEDULES,
  SNAPSHOT_CLASSES,
  SNAPSHOT_CONTENTS,
  SNAPSHOTS,
} from "./kinds.ts";
import { LINSTOR_PARTS, type LinstorPart, type LinstorParts, type PartListener, readLinstor } from "./linstor/parts.ts";
import { isMissingFrom, stateWith } from "./partial-state.ts";
import { type Unseen, unseenOf } from "./unseen.ts";

export const LINSTOR_DRIVER = CSI_DRIVER;

/** LINSTOR takes about 7 s to give up on a silent satellite, and its own message is the better one. */
const DEADLINE_MS = 15_000;

export type CronJob = {
  spec?: { suspend?: boolean; jobTemplate?: { spec?: { template?: { spec?: k8s.PodSpec } } } };
  status?: { active?: unknown[]; lastScheduleTime?: string; lastSuccessfulTime?: string };
};

type Listing<T> = { title: string; resources: Resource<T>[]; own?: true; fieldSelector?: string };
const listing = <T>(title: string, ...resources: Resource<T>[]): Listing<T> => ({ title, resources });
const inOwnNamespace = <T>(title: string, resource: Resource<T>): Listing<T> => ({
  ...listing(title, resource),
  own: true,
});
const ownConfigMap = (title: string, name: string): Listing<k8s.ConfigMap> => ({
  ...inOwnNamespace(title, kinds.ConfigMap),
  fieldSelector: `metadata.name=${name}`,
});

const KUBE = {
  clusters: listing("LinstorClusters", CLUSTERS),
  satellites: listing("LinstorSatellites", SATELLITES),
  configurations: listing("LinstorSatelliteConfigurations", CONFIGURATIONS),
  connections: listing("LinstorNodeConnections", CONNECTIONS),
  nodes: listing("Nodes", kinds.Node),
  pods: listing("pods", kinds.Pod),
  claims: listing("claims", kinds.PersistentVolumeClaim),
  pvs: listing("PersistentVolumes", kinds.PersistentVolume),
  storageClasses: listing("StorageClasses", kinds.StorageClass),
  attachments: listing("VolumeAttachments", kinds.VolumeAttachment),
  csiNodes: listing("CSINodes", kinds.CSINode),
  csiDrivers: listing("CSIDrivers", kinds.CSIDriver),
  events: listing("events", namespaced<k8s.Event>("v1", "Event")),
  logicalVolumes: listing("LogicalVolumes", ...LOCAL_DRIVERS.map(logicalVolumesOf)),
  snapshots: listing("VolumeSnapshots", SNAPSHOTS),
  snapshotContents: listing("VolumeSnapshotContents", SNAPSHOT_CONTENTS),
  snapshotClasses: listing("VolumeSnapshotClasses", SNAPSHOT_CLASSES),
  schedules: listing("VolumeSchedules", SCHEDULES),
  backupStores: listing("BackupStores", BACKUP_STORES),
  backupTargets: listing("BackupTargets", BACKUP_TARGETS),
  volumeBackups: listing("VolumeBackups", BACKUPS),
  namespaces: listing("Namespaces", kinds.Namespace),
  crds: listing("CustomResourceDefinitions", kinds.CustomResourceDefinition),
  validatingWebhooks: listing("validating webhooks", kinds.ValidatingWebhookConfiguration),
  mutatingWebhooks: listing("mutating webhooks", kinds.MutatingWebhookConfiguration),
  ownPods: inOwnNamespace("Zea's pods", kinds.Pod),
  deployments: inOwnNamespace("Zea's Deployments", kinds.Deployment),
  daemonSets: inOwnNamespace("Zea's DaemonSets", kinds.DaemonSet),
  leases: inOwnNamespace("Zea's Leases", kinds.Lease),
  cronJobs: inOwnNamespace("the backup schedule", namespaced<CronJob>("batch/v1", "CronJob")),
  lastBackup: ownConfigMap("the last backup", LAST_BACKUP),
  poolHistory: ownConfigMap("the pools' history", POOL_HISTORY),
  classHistory: ownConfigMap("the device classes' history", CLASS_HISTORY),
  configMaps: inOwnNamespace("Zea's ConfigMaps", kinds.ConfigMap),
  secrets: inOwnNamespace("Zea's Secrets", kinds.Secret),
};

/** These grow with the volumes. They come without `managedFields`, and are read-only. */
const PER_VOLUME: KubePart[] = [
  "pvs",
  "claims",
  "attachments",
  "pods",
  "events",
  "logicalVolumes",
  "snapshots",
  "snapshotContents",
];

export type KubePart = keyof typeof KUBE;
export type Part = KubePart | LinstorPart;
export type ObjectOf<P extends KubePart> = (typeof KUBE)[P] extends Listing<infer T> ? Stored<T> : never;
type Parts = LinstorParts & { [P in KubePart]: ObjectOf<P>[] };

export type ClusterState<P extends Part = Part> = { [K in P]?: Parts[K] | undefined } & {
  /** Where Zea runs. */
  namespace: string;
  /** By the API server's clock if Leases were read. */
  at: Date;
  unseen: Unseen[];
  /** Parts that this cluster lacks, which is no fault. Without its CRD a part is empty; without LINSTOR, undefined. */
  absent: Part[];
  /** Parts of which `StateReader` has read only some objects, each with the names that it has asked for. */
  narrowed?: Partial<Record<Part, Set<string>>>;
};

export const emptyState = (namespace: string): ClusterState => stateWith(namespace, {});

/** Null if the object does not exist, and undefined if that is not known. */
export function lookUp<P extends KubePart>(state: ClusterState, part: P, name: string): ObjectOf<P> | null | undefined {
  const found = state[part]?.find(({ metadata }) => metadata.name === name) as ObjectOf<P> | undefined;
  return found ?? (isMissingFrom<Part>(state, part, name) ? null : undefined);
}

export type ReadOptions = RulesListener &
  PartListener & {
    /** For each request. */
    timeoutMs?: number | undefined;
    signal?: AbortSignal | undefined;
    /** For parts that grow with the volumes: what is to be kept of each object, if the caller needs little of it. */
    trim?: { [P in KubePart]?: (object: ObjectOf<P>) => ObjectOf<P> } | undefined;
  };

/** Reads the parts side by side. It throws only if aborted, or if the API server gave no answer at all. */
export async function readClusterState<P extends Part>(
  source: Source,
  parts: readonly P[],
  { timeoutMs = DEADLINE_MS, signal, onRules, onPart, trim = {} }: ReadOptions = {},
): Promise<ClusterState<P>> {
  const { client, namespace } = source;
  const state = emptyState(namespace);
  const call = { signal, timeoutMs };
  const wanted: readonly Part[] = parts;
  const kubeParts = wanted.filter((part): part is KubePart => part in KUBE);
  const linstorParts = wanted.filter((part): part is LinstorPart => part in LINSTOR_PARTS);
  const failures = new Map<Part, unknown>();

  async function list(part: KubePart): Promise<void> {
    const { resources, own, fieldSelector }: Listing<unknown> = KUBE[part];
    const scope = own ? { namespace, fieldSelector } : {};
    const keep = PER_VOLUME.includes(part) ? () => true : undefined;
    const cut = trim[part] as ((object: Stored<unknown>) => Stored<unknown>) | undefined;
    const read = (one: Resource<unknown>): Promise<unknown[]> => client.list(one, scope, call, keep, cut);
    const lists = await Promise.all(resources.map((one) => ifServed(client, one, read(one), call)));
    if (lists.every((one) => !one)) state.absent.push(part);
    Object.assign(state, { [part]: lists.flatMap((one) => one ?? []) });
    onPart?.(part, state[part]);
  }

  async function askLinstor(): Promise<void> {
    try {
      Object.assign(
        state,
        await source.linstor(
          (linstor) => readLinstor(linstor, linstorParts, { ...call, onRules, onPart }, state.unseen),
          signal,
        ),
      );
    } catch (error) {
      const installed = await source.cluster().then(Boolean, () => true);
      if (installed) for (const part of linstorParts) failures.set(part, error);
      else state.absent.push(...linstorParts);
    }
  }

  async function askTime(): Promise<void> {
    state.at = (await serverTime(client, call)) ?? state.at;
  }

  await Promise.all([
    ...kubeParts.map((part) => list(part).catch((error: unknown) => failures.set(part, error))),
    linstorParts.length > 0 && askLinstor(),
    wanted.includes("leases") && askTime(),
  ]);
  signal?.throwIfAborted();
  const unanswered = (part: Part): boolean => failures.has(part) && !hasStatus(failures.get(part), 403);
  const [first] = kubeParts;
  if (first && kubeParts.length > 1 && kubeParts.every(unanswered)) throw failures.get(first);

  if (state.pvs?.some(({ spec }) => spec?.csi?.driver === LINSTOR_DRIVER)) {
    for (const part of state.absent.filter((one) => one in LINSTOR_PARTS))
      failures.set(part, "there are replicated volumes, but no LinstorCluster; give --linstor-url");
    state.absent = state.absent.filter((part) => !failures.has(part));
  }
  const all = { ...KUBE, ...LINSTOR_PARTS };
  for (const [part, error] of failures) state.unseen.push(unseenOf(part, all[part].title, error));
  // The order in which requests fail differs from run to run.
  const rank = ({ part }: Unseen): number => (wanted as readonly string[]).indexOf(part);
  state.unseen.sort((a, b) => rank(a) - rank(b));
  return state as ClusterState<P>;
}

/** A Lease lasts seconds, and this computer's clock may be off by more. */
export async function serverTime(client: KubeClient, call: Call): Promise<Date | undefined> {
  const answer = await client.send({ method: "GET", path: "/version", ...call }).catch(() => undefined);
  return answer?.headers.date ? new Date(answer.headers.date) : undefined;
}

export const resourcesOf = (part: KubePart): Resource<unknown>[] => KUBE[part].resources;
