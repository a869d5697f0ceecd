/** Reads what the checks look at. It never writes, and goes on without whatever it may not read. */

import type { LinstorCluster } from "../../api/cluster.ts";
import type { LinstorSatelliteConfiguration } from "../../api/configuration.ts";
import { crds } from "../../api/crds.ts";
import { LOCAL_DRIVERS } from "../../api/local-names.ts";
import { type LogicalVolume, logicalVolumeCrd } from "../../api/logical-volume.ts";
import type { LinstorSatellite } from "../../api/satellite.ts";
import type { Source } from "../../cluster/connection.ts";
import { readClusterState, resourceNameOf } from "../../cluster/state.ts";
import { managerOf } from "../../decide/predecessor.ts";
import type { Scope } from "../../kube/client.ts";
import { hasStatus } from "../../kube/errors.ts";
import type { KubeObject, Named } from "../../kube/model/object.ts";
import type * as k8s from "../../kube/model/types.generated.ts";
import { clusterScoped, kinds, type Resource } from "../../kube/resources.ts";
import { APP_NAME, LABEL } from "../../render/names.ts";
import { type Release, readRelease } from "./helm.ts";
import { capacityResourceOf, topolvmProgram } from "./programs.ts";

export type Workload = Named & { spec?: { replicas?: number; template?: k8s.PodTemplateSpec } };
export type Webhooks = Named & Pick<k8s.ValidatingWebhookConfiguration, "webhooks">;
export type Unseen = { resource: string; namespace?: string | undefined; misses: string };

export type Snapshot = {
  /** Where the replicated storage runs, or would. */
  namespace: string;
  /** Those of the kinds that Zea serves. */
  crds: KubeObject[];
  hasV1: boolean;
  clusters: LinstorCluster[];
  configurations: LinstorSatelliteConfiguration[];
  satellites: LinstorSatellite[];
  connections: Named[];
  volumes: LogicalVolume[];
  nodes: (Named & k8s.Node)[];
  storageClasses: (Named & k8s.StorageClass)[];
  webhooks: Webhooks[];
  /** Only those that have to do with storage. The same goes for the pods and the ConfigMaps. */
  workloads: Workload[];
  pods: (Named & k8s.Pod)[];
  configMaps: (Named & k8s.ConfigMap)[];
  /** Undefined if Helm's Secrets could not be read. */
  releases: Release[] | undefined;
  unseen: Unseen[];
};

export const ownCrds = (): KubeObject[] => [...crds(), ...LOCAL_DRIVERS.map(logicalVolumeCrd)];

const V1_KINDS = ["LinstorController", "LinstorSatelliteSet"].map((kind) =>
  clusterScoped("piraeus.linbit.com/v1", kind),
);

function isRelevant({ metadata }: Named, spec: k8s.PodSpec | undefined): boolean {
  return metadata.labels?.[LABEL.name] === APP_NAME || !!managerOf(spec) || !!topolvmProgram(spec);
}

const badFields = (kind: string): string => `invalid or unknown fields in a ${kind}`;

/** The parts of `ClusterState` that the checks use, and what they miss without each. */
const MISSES = {
  storageClasses: "invalid StorageClasses",
  clusters: badFields("LinstorCluster"),
  configurations: badFields("LinstorSatelliteConfiguration"),
  satellites: badFields("LinstorSatellite"),
  connections: badFields("LinstorNodeConnection"),
  logicalVolumes: badFields("LogicalVolume"),
  nodes: "patches that fail on a satellite, and nodes that would lose theirs",
};

/** `timeoutMs` is for each request. */
export async function takeSnapshot(source: Source, timeoutMs = 30_000): Promise<Snapshot> {
  const { client, namespace } = source;
  const parts = Object.keys(MISSES) as (keyof typeof MISSES)[];
  const state = await readClusterState(source, parts, { timeoutMs });
  const failure = state.unseen.find(({ cause }) => cause !== "forbidden");
  if (failure) throw new Error(failure.why);
  const {
    clusters = [],
    configurations = [],
    satellites = [],
    connections = [],
    nodes = [],
    storageClasses = [],
  } = state;
  const unseen = parts.flatMap((part): Unseen[] =>
    state[part] ? [] : [{ resource: resourceNameOf(part), misses: MISSES[part] }],
  );

  // The rest is found in any namespace, and only a little of it is kept.
  const attempt = async <T>(what: Unseen, read: () => Promise<T[]>): Promise<T[]> => {
    try {
      return await read();
    } catch (error) {
      if (!hasStatus(error, 403, 404)) throw error;
      if (hasStatus(error, 403)) unseen.push(what);
      return [];
    }
  };
  const list = <T>(resource: Resource<T>, misses: string, scope: Scope = {}, keep?: (one: T & Named) => boolean) =>
    attempt({ resource: resource.plural, namespace: scope.namespace, misses }, async (): Promise<(T & Named)[]> => {
      const kept: (T & Named)[] = [];
      for await (const { items } of client.pages(resource, scope)) kept.push(...items.filter(keep ?? Boolean));
      return kept;
    });
  const workloadsOf = (resource: Resource<Pick<Workload, "spec">>): Promise<Workload[]> =>
    list(resource, "what still runs, and with which settings", {}, (one) => isRelevant(one, one.spec?.template?.spec));

  const definitions = await attempt(
    { resource: "customresourcedefinitions", misses: "fields that Zea's CRDs lack, and who would delete a CRD" },
    async () => {
      const read = ownCrds().map(({ metadata }) => client.get(kinds.CustomResourceDefinition, metadata));
      return (await Promise.all(read)).filter((one) => one !== undefined);
    },
  );
  const workloads = [...(await workloadsOf(kinds.Deployment)), ...(await workloadsOf(kinds.DaemonSet))];
  const homes = new Set([
    ...(clusters.length > 0 ? [namespace] : []),
    ...workloads.flatMap(({ metadata }) => metadata.namespace ?? []),
  ]);
  const owners = [...definitions, ...clusters].flatMap(
    ({ metadata }) => metadata.annotations?.["meta.helm.sh/release-namespace"] ?? [],
  );
  const inEach = async <T>(places: Iterable<string>, read: (namespace: string) => Promise<T[]>): Promise<T[]> =>
    (await Promise.all([...new Set(places)].map(read))).flat();
  // Once Zea's chart has adopted the objects, nothing on them points to the old release, which is in the usual place.
  const usual = definitions.some(({ metadata }) => metadata.name.startsWith("logicalvolumes."))
    ? ["topolvm-system"]
    : [];
  const records = await inEach([...homes, ...owners, ...usual], (home) =>
    list(kinds.Secret, "what `helm uninstall` would delete", {
      namespace: home,
      labelSelector: "owner=helm,status in (deployed,failed)",
    }),
  );

  const snapshot = {
    namespace,
    crds: definitions,
    hasV1: (await Promise.all(V1_KINDS.map((kind) => client.serves(kind)))).includes(true),
    clusters,
    configurations,
    satellites,
    connections,
    volumes: state.logicalVolumes ?? [],
    nodes,
    storageClasses,
    webhooks: [
      ...(await list(kinds.ValidatingWebhookConfiguration, "Piraeus's webhook")),
      ...(await list(kinds.MutatingWebhookConfiguration, "TopoLVM's webhook")),
    ],
    workloads,
    pods: await list(
      kinds.Pod,
      "pods that still run or need the scheduler extender",
      {},
      (pod) => isRelevant(pod, pod.spec) || !!capacityResourceOf(pod.spec),
    ),
    configMaps: await inEach(homes, (home) =>
      list(kinds.ConfigMap, "lvmd.yaml and the image settings", { namespace: home }),
    ),
    releases: unseen.some(({ resource }) => resource === "secrets") ? undefined : records.map(readRelease),
  };
  return { ...snapshot, unseen: [...new Map(unseen.map((one) => [JSON.stringify(one), one])).values()] };
}
