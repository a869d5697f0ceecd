/** What a diagnosis looks at. A part that could not be read is undefined, so that it is never taken for an empty one. */

import type { LinstorCluster } from "../api/cluster.ts";
import type { LinstorSatelliteConfiguration } from "../api/configuration.ts";
import type { LinstorNodeConnection } from "../api/connection.ts";
import { LOCAL_DRIVERS } from "../api/local-names.ts";
import type { LogicalVolume } from "../api/logical-volume.ts";
import type { LinstorSatellite } from "../api/satellite.ts";
import { type KubeClient, type Scope, unlessAbsent } from "../kube/client.ts";
import { hasStatus } from "../kube/errors.ts";
import type * as k8s from "../kube/model/types.generated.ts";
import { clusterScoped, kinds, namespaced, type Resource, type Stored } from "../kube/resources.ts";
import type { CallOptions, LinstorClient } from "../linstor/client.ts";
import { CSI_DRIVER, LAST_BACKUP } from "../render/names.ts";
import type { Source } from "./connection.ts";
import { currentPools } from "./linstor/pools.ts";
import { currentReplicas } from "./linstor/replicas.ts";
import { type Unseen, unseenOf } from "./unseen.ts";

export const LINSTOR_DRIVER = CSI_DRIVER;

/** LINSTOR takes about 7 s to give up on a silent satellite, and its own message is the better one. */
const DEADLINE_MS = 15_000;

export type SnapshotContent = {
  spec?: { driver?: string; source?: { volumeHandle?: string; snapshotHandle?: string } };
  status?: { snapshotHandle?: string };
};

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
const ours = <T>(kind: string): Listing<T> => listing(`${kind}s`, clusterScoped<T>("piraeus.io/v1", kind));

const KUBE = {
  clusters: ours<LinstorCluster>("LinstorCluster"),
  satellites: ours<LinstorSatellite>("LinstorSatellite"),
  configurations: ours<LinstorSatelliteConfiguration>("LinstorSatelliteConfiguration"),
  connections: ours<LinstorNodeConnection>("LinstorNodeConnection"),
  nodes: listing("Nodes", kinds.Node),
  pods: listing("pods", kinds.Pod),
  claims: listing("claims", kinds.PersistentVolumeClaim),
  pvs: listing("PersistentVolumes", kinds.PersistentVolume),
  storageClasses: listing("StorageClasses", kinds.StorageClass),
  attachments: listing("VolumeAttachments", kinds.VolumeAttachment),
  csiNodes: listing("CSINodes", kinds.CSINode),
  csiDrivers: listing("CSIDrivers", kinds.CSIDriver),
  events: listing("events", namespaced<k8s.Event>("v1", "Event")),
  logicalVolumes: listing(
    "LogicalVolumes",
    ...LOCAL_DRIVERS.map((driver) => clusterScoped<LogicalVolume>(`${driver}/v1`, "LogicalVolume")),
  ),
  snapshotContents: listing(
    "VolumeSnapshotContents",
    clusterScoped<SnapshotContent>("snapshot.storage.k8s.io/v1", "VolumeSnapshotContent"),
  ),
  ownPods: inOwnNamespace("Zea's pods", kinds.Pod),
  deployments: inOwnNamespace("Zea's Deployments", kinds.Deployment),
  daemonSets: inOwnNamespace("Zea's DaemonSets", kinds.DaemonSet),
  leases: inOwnNamespace("Zea's Leases", kinds.Lease),
  cronJobs: inOwnNamespace("the backup schedule", namespaced<CronJob>("batch/v1", "CronJob")),
  lastBackup: { ...inOwnNamespace("the last backup", kinds.ConfigMap), fieldSelector: `metadata.name=${LAST_BACKUP}` },
  configMaps: inOwnNamespace("Zea's ConfigMaps", kinds.ConfigMap),
};

type Read<T> = (client: LinstorClient, call: CallOptions, unseen: Unseen[]) => Promise<T>;
const asking = <T>(title: string, read: Read<T>) => ({ title, read });

const LINSTOR = {
  linstorVersion: asking("LINSTOR's version", (client, call) => client.version(call)),
  linstorNodes: asking("LINSTOR's nodes", (client, call) => client.listNodes(call)),
  pools: asking("storage pools", currentPools),
  resources: asking("replicas", currentReplicas),
  definitions: asking("LINSTOR's volumes", (client, call) => client.listResourceDefinitions(call)),
  resourceGroups: asking("resource groups", (client, call) => client.listResourceGroups(call)),
  linstorSnapshots: asking("LINSTOR's snapshots", (client, call) => client.viewSnapshots(call)),
};

type KubePart = keyof typeof KUBE;
type LinstorPart = keyof typeof LINSTOR;
export type Part = KubePart | LinstorPart;
export type Parts = { [P in KubePart]: (typeof KUBE)[P] extends Listing<infer T> ? Stored<T>[] : never } & {
  [P in LinstorPart]: Awaited<ReturnType<(typeof LINSTOR)[P]["read"]>>;
};

export type ClusterState<P extends Part = Part> = { [K in P]?: Parts[K] | undefined } & {
  /** Where Zea runs. */
  namespace: string;
  /** By the API server's clock if Leases were read. */
  at: Date;
  unseen: Unseen[];
  /** Parts that this cluster lacks, which is no fault. Without its CRD a part is empty; without LINSTOR, undefined. */
  absent: Part[];
};

export type ReadOptions = {
  /** For each request. */
  timeoutMs?: number | undefined;
  signal?: AbortSignal | undefined;
};

/** Reads the parts side by side. It throws only if aborted, or if the API server gave no answer at all. */
export async function readClusterState<P extends Part>(
  source: Source,
  parts: readonly P[],
  { timeoutMs = DEADLINE_MS, signal }: ReadOptions = {},
): Promise<ClusterState<P>> {
  const snapshot: ClusterState = { namespace: source.namespace, at: new Date(), unseen: [], absent: [] };
  const call = { signal, timeoutMs };
  const wanted: readonly Part[] = parts;
  const kubeParts = wanted.filter((part): part is KubePart => part in KUBE);
  const linstorParts = wanted.filter((part): part is LinstorPart => part in LINSTOR);
  const failures = new Map<Part, unknown>();

  async function list(part: KubePart): Promise<void> {
    const { resources, own, fieldSelector }: Listing<unknown> = KUBE[part];
    const scope = own ? { namespace: source.namespace, fieldSelector } : {};
    const lists = await Promise.all(resources.map((one) => listIfServed(source.client, one, scope, call)));
    if (lists.every((one) => !one)) snapshot.absent.push(part);
    Object.assign(snapshot, { [part]: lists.flatMap((one) => one ?? []) });
  }

  async function ask(client: LinstorClient, part: LinstorPart): Promise<void> {
    Object.assign(snapshot, { [part]: await LINSTOR[part].read(client, call, snapshot.unseen) });
  }

  const each = <K extends Part>(some: K[], read: (part: K) => Promise<void>): Promise<unknown> =>
    Promise.all(some.map((part) => read(part).catch((error: unknown) => failures.set(part, error))));

  async function askLinstor(): Promise<void> {
    try {
      await source.linstor((client) => each(linstorParts, (part) => ask(client, part)), signal);
    } catch (error) {
      const installed = await source.cluster().then(Boolean, () => true);
      if (!installed) snapshot.absent.push(...linstorParts);
      else for (const part of linstorParts) failures.set(part, error);
    }
  }

  // A Lease lasts seconds, and this computer's clock may be off by more.
  async function askTime(): Promise<void> {
    const answer = await source.client.send({ method: "GET", path: "/version", ...call }).catch(() => undefined);
    if (answer?.headers.date) snapshot.at = new Date(answer.headers.date);
  }

  await Promise.all([
    each(kubeParts, list),
    linstorParts.length > 0 && askLinstor(),
    wanted.includes("leases") && askTime(),
  ]);
  signal?.throwIfAborted();
  const silent = (part: Part): boolean => failures.has(part) && !hasStatus(failures.get(part), 403);
  const [first] = kubeParts;
  if (first && kubeParts.length > 1 && kubeParts.every(silent)) throw failures.get(first);

  const titles = { ...KUBE, ...LINSTOR };
  const stranded = snapshot.pvs?.some(({ spec }) => spec?.csi?.driver === LINSTOR_DRIVER);
  for (const part of wanted) {
    if (stranded && part in LINSTOR && snapshot.absent.includes(part)) {
      snapshot.absent = snapshot.absent.filter((other) => other !== part);
      failures.set(part, "there are replicated volumes, but no LinstorCluster; give --linstor-url");
    }
    if (failures.has(part)) snapshot.unseen.push(unseenOf(part, titles[part].title, failures.get(part)));
  }
  return snapshot as ClusterState<P>;
}

/** Undefined if the server has no such kind. It refuses before it looks, so a 403 alone does not say that it has. */
async function listIfServed<T>(
  client: KubeClient,
  resource: Resource<T>,
  scope: Scope,
  call: CallOptions,
): Promise<Stored<T>[] | undefined> {
  try {
    return await unlessAbsent(client.list(resource, scope, call));
  } catch (error) {
    if (hasStatus(error, 403) && !(await client.serves(resource, call).catch(() => true))) return undefined;
    throw error;
  }
}
