/** What each node has to provide, for the cluster as it is or as the given manifests would make it. */

import { isDeepStrictEqual } from "node:util";
import type { LinstorCluster } from "../../api/cluster.ts";
import type { LinstorSatelliteConfiguration } from "../../api/configuration.ts";
import { apiVersion } from "../../api/fields.ts";
import { isLocalDriver } from "../../api/local-names.ts";
import { type DeviceClass, parseConfig } from "../../api/lvmd/config.ts";
import { describePool, type PoolDescription, typesOf } from "../../api/pool.ts";
import { formatProblem, isError } from "../../api/problem.ts";
import { resolveProperties } from "../../api/properties.ts";
import { provisioner } from "../../api/rules/storage-class.ts";
import type { LinstorSatellite } from "../../api/satellite.ts";
import { validate } from "../../api/validate.ts";
import { oldestCluster } from "../../cluster/active-cluster.ts";
import { type LocalReport, localReports } from "../../cluster/nodes.ts";
import type { ClusterState } from "../../cluster/state.ts";
import { currentCondition } from "../../kube/model/conditions.ts";
import type { KubeObject, Named } from "../../kube/model/object.ts";
import { untoleratedTaints } from "../../kube/model/scheduling.ts";
import type { ConfigMap, DaemonSet, Node, PodSpec, StorageClass } from "../../kube/model/types.generated.ts";
import type { Properties } from "../../linstor/model/objects.ts";
import { diagnosis } from "../../reasons/catalogue.ts";
import { loadImages } from "../../render/images.ts";
import { IMAGE_CONFIG_MAP } from "../../render/names.ts";
import { placeSatellite } from "../../render/placement.ts";
import { renderSatellite } from "../../render/satellite.ts";
import { renderSatelliteResource } from "../../render/satellite-resource.ts";
import type { RenderSettings } from "../../render/settings.ts";
import { messageOf } from "../../runtime/errors.ts";
import { version } from "../../runtime/version.ts";
import { selects } from "../why/scheduling.ts";
import { about, type CheckResult } from "./result.ts";

export const PARTS = [
  "clusters",
  "satellites",
  "configurations",
  "nodes",
  "storageClasses",
  "ownPods",
  "configMaps",
  "deployments",
  "daemonSets",
  "leases",
  "pools",
  "linstorNodes",
] as const;
export type Observed = ClusterState<(typeof PARTS)[number]>;

/** `known` if the operator has already checked the pool on the node. The satellite's status then has the result. */
export type Pool = PoolDescription & { name: string; known: boolean };

export type NodeRequirements = {
  name: string;
  node: Node;
  satellite?:
    | { pod: PodSpec | undefined; pools: Pool[]; properties: Properties; live: LinstorSatellite | undefined }
    | undefined;
  /** From the manifests. */
  local?: { pod: PodSpec | undefined; classes: DeviceClass[]; hostLvm: boolean } | undefined;
  /** From a local driver that runs. */
  reports: LocalReport[];
};

export type DesiredState = {
  cluster: LinstorCluster | undefined;
  nodes: NodeRequirements[];
  classes: (StorageClass & Named)[];
  assumptions: string[];
  findings: CheckResult[];
};

export function desiredState(observed: Observed, given: readonly KubeObject[]): DesiredState {
  const inFiles = <T>(kind: string): (T & Named)[] => given.filter((one) => one.kind === kind) as (T & Named)[];
  const overlaid = <T>(kind: string, live: readonly (T & Named)[] = []): (T & Named)[] => [
    ...new Map([...live, ...inFiles<T>(kind)].map((one) => [one.metadata.name, one])).values(),
  ];
  const findings: CheckResult[] = [];
  const assumptions: string[] = [];
  const classes = overlaid<StorageClass>("StorageClass", observed.storageClasses);
  const configurations = overlaid<LinstorSatelliteConfiguration>(
    "LinstorSatelliteConfiguration",
    observed.configurations,
  );
  const sets = localSets(inFiles("ConfigMap"), inFiles("DaemonSet"), findings);
  const nodes = (observed.nodes ?? []).map((node): NodeRequirements => {
    const local = sets.find(({ pod }) => !pod || runsOn(pod, node));
    return { name: node.metadata.name, node, reports: localReports(node), local };
  });

  const oldest = oldestCluster(observed.clusters ?? []);
  let [cluster] = overlaid<LinstorCluster>("LinstorCluster", oldest && [oldest]);
  const usesLocal =
    sets.length > 0 || nodes.some(({ reports }) => reports[0]) || classes.some((one) => isLocalDriver(one.provisioner));
  const usesLinstor = configurations.length > 0 || classes.some((one) => one.provisioner === provisioner);
  if (!cluster && observed.clusters && (usesLinstor || !usesLocal)) {
    cluster = { apiVersion, kind: "LinstorCluster", metadata: { name: "linstorcluster" } };
    assumptions.push("There is no LinstorCluster, so one that takes every node is assumed.");
  }

  const imageConfig = overlaid<ConfigMap>("ConfigMap", observed.configMaps).findLast(({ metadata }) =>
    metadata.name.endsWith("image-config"),
  );
  const images = loadImages(imageConfig?.data, {}, imageConfig?.metadata.name ?? IMAGE_CONFIG_MAP);
  const settings = { namespace: observed.namespace, operatorVersion: version, images };
  const changes = given.some((one) => one.apiVersion === apiVersion);
  const satellites = new Map(observed.satellites?.map((one) => [one.metadata.name, one]));
  for (const needs of nodes) {
    const live = satellites.get(needs.name);
    let wanted: LinstorSatellite | undefined = live;
    if (cluster && observed.configurations && (changes || !live)) {
      const { selected } = placeSatellite(cluster, needs.node, Boolean(live));
      const rendered = selected ? renderSatelliteResource(cluster, configurations, needs.node, settings) : undefined;
      findings.push(
        ...(rendered?.problems ?? []).filter(isError).map((one) => refusal(needs.name, formatProblem(one))),
      );
      wanted = rendered?.objects[0];
    }
    if (wanted) needs.satellite = satelliteNeeds(wanted, live, needs, settings, findings);
  }
  return { cluster, nodes, classes, assumptions, findings };
}

const refusal = (node: string, message: string): CheckResult =>
  about("node", node)("manifests", "error", diagnosis("Invalid.manifests", { detail: message }));

function satelliteNeeds(
  wanted: LinstorSatellite,
  live: LinstorSatellite | undefined,
  { name, node }: NodeRequirements,
  settings: RenderSettings,
  findings: CheckResult[],
): NodeRequirements["satellite"] {
  // Valid configurations can add up to an invalid satellite, such as one with a device in two pools.
  const invalid = validate(wanted).filter(isError);
  const rendered = invalid.length > 0 ? undefined : renderSatellite(wanted, node, settings);
  const problems = [...invalid, ...(rendered?.problems.filter(isError) ?? [])];
  findings.push(...problems.map((one) => refusal(name, formatProblem(one))));
  const daemonSet = rendered?.objects.find(({ kind }) => kind === "DaemonSet") as DaemonSet | undefined;
  const looked = live && currentCondition(live, "Available")?.status === "True";
  const pools = (wanted.spec?.storagePools ?? [])
    .filter((pool) => typesOf(pool).length === 1)
    .map((pool) => {
      const known = Boolean(looked && live.spec?.storagePools?.some((other) => isDeepStrictEqual(pool, other)));
      return { ...describePool(pool), name: pool.name, known };
    });
  const properties = resolveProperties(wanted.spec?.properties, node);
  return { pod: daemonSet?.spec?.template.spec, pools, properties, live };
}

export function runsOn(pod: PodSpec, node: Node): boolean {
  const taints = untoleratedTaints(node, pod.tolerations ?? []);
  return taints.every(({ key }) => key.startsWith("node.kubernetes.io/")) && selects(pod, node);
}

/** Each lvmd.yaml in the manifests, with the DaemonSet that mounts it. One without a DaemonSet is for all nodes. */
export function localSets(
  configMaps: (ConfigMap & Named)[],
  daemonSets: DaemonSet[],
  findings: CheckResult[],
): NonNullable<NodeRequirements["local"]>[] {
  return configMaps.flatMap(({ metadata: { name }, data }) => {
    const text = data?.["lvmd.yaml"];
    if (typeof text !== "string") return [];
    const pod = daemonSets
      .map(({ spec }) => spec?.template?.spec)
      .find((spec) => spec?.volumes?.some(({ configMap }) => configMap?.name === name));
    const refuse = (why: string): CheckResult =>
      about("ConfigMap", name)("manifests", "error", diagnosis("Invalid.lvmd", { detail: why }));
    try {
      const { classes, commandPrefix } = parseConfig(text, "lvmd.yaml");
      findings.push(...classes.flatMap((one) => (one.type === "unusable" ? refuse(one.problem) : [])));
      const ownLvm = pod?.containers?.some(({ args }) => args?.includes("--lvm-mode=image"));
      return [{ pod, classes, hostLvm: !ownLvm && !commandPrefix }];
    } catch (error) {
      findings.push(refuse(messageOf(error)));
      return [];
    }
  });
}
