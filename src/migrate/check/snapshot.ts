/** Reads what the checks look at. It never writes, and goes on without whatever it may not read. */

import type { LinstorCluster } from "../../api/cluster.ts";
import type { LinstorSatelliteConfiguration } from "../../api/configuration.ts";
import { crds } from "../../api/crds.ts";
import { LOCAL_DRIVERS } from "../../api/local-names.ts";
import { type LogicalVolume, logicalVolumeCrd } from "../../api/logical-volume.ts";
import type { LinstorSatellite } from "../../api/satellite.ts";
import type { Source } from "../../cluster/connection.ts";
import { type Selection, StateReader } from "../../cluster/reader.ts";
import { lookUp, type ObjectOf, resourcesOf } from "../../cluster/state.ts";
import { managerOf } from "../../decide/predecessor.ts";
import { hasStatus } from "../../kube/errors.ts";
import type { KubeObject, Named } from "../../kube/model/object.ts";
import { compareText } from "../../kube/model/object.ts";
import type * as k8s from "../../kube/model/types.generated.ts";
import { clusterScoped } from "../../kube/resources.ts";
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
  crds: "fields that Zea's CRDs lack, and who would delete a CRD",
  deployments: "what still runs, and with which settings",
  daemonSets: "what still runs, and with which settings",
  secrets: "what `helm uninstall` would delete",
  validatingWebhooks: "Piraeus's webhook",
  mutatingWebhooks: "TopoLVM's webhook",
  pods: "pods that still run or need the scheduler extender",
  configMaps: "lvmd.yaml and the image settings",
};
type Part = keyof typeof MISSES;

export async function takeSnapshot(source: Source): Promise<Snapshot> {
  const reader = new StateReader(source);
  const { state } = reader;
  const unseen: Unseen[] = [];
  const unlessForbidden = (part: Part, namespace?: string) => (error: unknown) => {
    if (!hasStatus(error, 403)) throw error;
    unseen.push({ resource: resourcesOf(part)[0]?.plural ?? part, namespace, misses: MISSES[part] });
    return [];
  };
  const list = <P extends Part>(part: P, ...selection: Selection<ObjectOf<P>>[]): Promise<ObjectOf<P>[]> =>
    reader.list(part, ...selection).catch(unlessForbidden(part, selection[0]?.namespace));

  // Workloads and pods are sought in every namespace, and only the few that have to do with storage are kept.
  const keep = (one: Workload): boolean => isRelevant(one, one.spec?.template?.spec);
  const crdNames = ownCrds().map(({ metadata }) => metadata.name);
  await Promise.all([
    ...(["storageClasses", "clusters", "configurations", "satellites", "connections"] as const).map((part) =>
      list(part),
    ),
    ...(["logicalVolumes", "nodes", "validatingWebhooks", "mutatingWebhooks"] as const).map((part) => list(part)),
    reader.get("crds", crdNames).catch(unlessForbidden("crds")),
    list("deployments", { keep }),
    list("daemonSets", { keep }),
    list("pods", { keep: (pod) => isRelevant(pod, pod.spec) || !!capacityResourceOf(pod.spec) }),
  ]);
  const { namespace, clusters = [] } = state;
  const definitions = crdNames.flatMap((name) => lookUp(state, "crds", name) ?? []);
  const workloads = [...(state.deployments ?? []), ...(state.daemonSets ?? [])];
  const homes = new Set([
    ...(clusters.length > 0 ? [namespace] : []),
    ...workloads.flatMap(({ metadata }) => metadata.namespace ?? []),
  ]);
  const owners = [...definitions, ...clusters].flatMap(
    ({ metadata }) => metadata.annotations?.["meta.helm.sh/release-namespace"] ?? [],
  );
  // Once Zea's chart has adopted the objects, nothing on them points to the old release, which is in the usual place.
  const usual = definitions.some(({ metadata }) => metadata.name.startsWith("logicalvolumes."))
    ? ["topolvm-system"]
    : [];
  for (const home of new Set([...homes, ...owners, ...usual]))
    await list("secrets", { namespace: home, labelSelector: "owner=helm,status in (deployed,failed)" });
  for (const home of homes) await list("configMaps", { namespace: home });

  // The order in which requests fail differs from run to run.
  const rank = ({ misses }: Unseen): number => Object.values(MISSES).indexOf(misses);
  return {
    namespace,
    crds: definitions,
    hasV1: (await Promise.all(V1_KINDS.map((kind) => source.client.serves(kind)))).includes(true),
    clusters,
    configurations: state.configurations ?? [],
    satellites: state.satellites ?? [],
    connections: state.connections ?? [],
    volumes: state.logicalVolumes ?? [],
    nodes: state.nodes ?? [],
    storageClasses: state.storageClasses ?? [],
    webhooks: [...(state.validatingWebhooks ?? []), ...(state.mutatingWebhooks ?? [])],
    workloads,
    pods: state.pods ?? [],
    configMaps: state.configMaps ?? [],
    releases: unseen.some(({ resource }) => resource === "secrets")
      ? undefined
      : (state.secrets ?? []).map(readRelease),
    unseen: unseen.sort((a, b) => rank(a) - rank(b) || compareText(b.resource, a.resource)),
  };
}
