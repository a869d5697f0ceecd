import type { LinstorCluster } from "../../api/cluster.ts";
import type { LinstorSatelliteConfiguration } from "../../api/configuration.ts";
import type { LinstorNodeConnection } from "../../api/connection.ts";
import { apiVersion } from "../../api/fields.ts";
import type { LinstorSatellite } from "../../api/satellite.ts";
import { activeCluster } from "../../cluster/active-cluster.ts";
import { CLUSTERS, CONFIGURATIONS, CONNECTIONS } from "../../cluster/kinds.ts";
import { isNodeReady } from "../../decide/nodes/availability.ts";
import { controllerUid, keepOwnFields } from "../../kube/applier.ts";
import type { KubeClient } from "../../kube/client.ts";
import { Informer, type InformerOptions } from "../../kube/informer.ts";
import type { KubeObject } from "../../kube/model/object.ts";
import type {
  ConfigMap,
  Container,
  CSINode,
  DaemonSet,
  Deployment,
  Node,
  Pod,
  PodStatus,
  Service,
} from "../../kube/model/types.generated.ts";
import { kinds, type Resource, type Stored } from "../../kube/resources.ts";
import { isSatelliteCertificate, issuedVariable } from "../../render/auto-tls.ts";
import { APP_NAME, COMPONENT, FIELD_MANAGER, LABEL, MANAGED_BY, RENDERED_KINDS } from "../../render/names.ts";
import type { Logger } from "../../runtime/log.ts";
import { type CertificateSource, keepCertificates } from "./certificate-sources.ts";
import type { OperatorOptions } from "./options.ts";

type Place = Pick<OperatorOptions, "namespace" | "imageConfigMap">;

/** Everything that the operator reads from Kubernetes, and the look-ups into it. */
export class Caches {
  readonly all: Informer<unknown>[] = [];
  /** The kinds that the operator writes. */
  readonly owned: Informer<KubeObject>[];
  readonly clusters: Informer<LinstorCluster>;
  readonly configurations: Informer<LinstorSatelliteConfiguration>;
  readonly connections: Informer<LinstorNodeConnection>;
  readonly satellites: Informer<LinstorSatellite>;
  readonly daemonSets: Informer<DaemonSet>;
  readonly deployments: Informer<Deployment>;
  readonly services: Informer<Service>;
  readonly ownConfigMaps: Informer<ConfigMap>;
  readonly imageConfig: Informer<ConfigMap>;
  readonly secrets: Informer<CertificateSource>;
  /** Those that others write, since one may hold a CA. */
  readonly foreignConfigMaps: Informer<CertificateSource>;
  readonly nodes: Informer<Node>;
  readonly csiNodes: Informer<CSINode>;
  readonly pods: Informer<Pod>;

  constructor(client: KubeClient, { namespace, imageConfigMap }: Place, log: Logger) {
    const follow = <T>(resource: Resource<T>, options: Partial<InformerOptions<T>> = {}): Informer<T> => {
      const informer = new Informer(client, resource, { log, namespace, ...options });
      this.all.push(informer as Informer<unknown>);
      return informer;
    };
    this.owned = RENDERED_KINDS.map((resource) =>
      follow<KubeObject>(resource, {
        // Satellites are followed whoever wrote them.
        labelSelector: resource.apiVersion === apiVersion ? undefined : `${LABEL.managedBy}=${MANAGED_BY}`,
        optional: resource.kind === kinds.Certificate.kind,
        trim: keepOwnFields(FIELD_MANAGER),
        index: controllerUid,
      }),
    );
    const owned = <T>(kind: string): Informer<T> =>
      this.owned.find(({ resource }) => resource.kind === kind) as unknown as Informer<T>;
    this.satellites = owned("LinstorSatellite");
    this.daemonSets = owned("DaemonSet");
    this.deployments = owned("Deployment");
    this.services = owned("Service");
    this.ownConfigMaps = owned("ConfigMap");

    this.clusters = follow(CLUSTERS);
    this.configurations = follow(CONFIGURATIONS);
    this.connections = follow(CONNECTIONS);
    this.imageConfig = follow(kinds.ConfigMap, { fieldSelector: `metadata.name=${imageConfigMap}` });
    // Helm's releases and LINSTOR's backups are large, and hold no certificate.
    const bulky = ["helm.sh/release.v1", "piraeus.io/linstor-backup", "piraeus.io/linstor-backup-part"];
    this.secrets = follow<CertificateSource>(kinds.Secret, {
      fieldSelector: bulky.map((type) => `type!=${type}`).join(),
      trim: keepCertificates,
    });
    this.foreignConfigMaps = follow<CertificateSource>(kinds.ConfigMap, {
      labelSelector: `${LABEL.managedBy}!=${MANAGED_BY}`,
      trim: keepCertificates,
    });
    this.nodes = follow(kinds.Node, { trim: trimNode });
    this.csiNodes = follow(kinds.CSINode);
    this.pods = follow(kinds.Pod, { labelSelector: `${LABEL.name}=${APP_NAME}`, trim: trimPod, index: podGroup });
  }

  cluster(): Stored<LinstorCluster> | undefined {
    return activeCluster(this.clusters.list(), () => [...this.deployments.list(), ...this.services.list()]);
  }

  isNodeUp(name: string): boolean {
    return isNodeReady(this.nodes.get(name));
  }

  satellitePods({ metadata }: Stored<LinstorSatellite>): Stored<Pod>[] {
    return this.pods.indexed(metadata.uid);
  }

  /** The first pod of a node's satellite. */
  satellitePodOn(node: string): Stored<Pod> | undefined {
    return this.pods.indexed(this.satellites.get(node)?.metadata.uid ?? "")[0];
  }

  /** The nodes that have a satellite's pod which passes `test`. */
  satelliteNodesWhere(test: (pod: Stored<Pod>) => unknown): string[] {
    const pods = this.pods.list().filter((pod) => pod.metadata.labels?.[LABEL.satellite] && test(pod));
    return pods.flatMap(({ spec }) => spec?.nodeName ?? []);
  }

  csiNodePods(node: string): Stored<Pod>[] {
    return this.pods.indexed(`${COMPONENT.csiNode} ${node}`);
  }

  componentPods(component: string): Stored<Pod>[] {
    if (component !== COMPONENT.csiNode) return this.pods.indexed(component);
    return this.pods.list().filter(({ metadata }) => metadata.labels?.[LABEL.component] === component);
  }
}

function podGroup({ metadata: { labels = {} }, spec }: Stored<Pod>): string | undefined {
  const component = labels[LABEL.component];
  return labels[LABEL.satellite] ?? (component === COMPONENT.csiNode ? `${component} ${spec?.nodeName}` : component);
}

function trimNode({ apiVersion, kind, metadata, spec, status }: Stored<Node>): Stored<Node> {
  const { name, uid, resourceVersion, labels, annotations } = metadata;
  const conditions = status?.conditions
    ?.filter(({ type }) => type === "Ready")
    .map(({ type, status }) => ({ type, status }));
  return {
    apiVersion,
    kind,
    metadata: { name, uid, resourceVersion, labels, annotations },
    spec: { taints: spec?.taints, unschedulable: spec?.unschedulable },
    status: { nodeInfo: status?.nodeInfo, conditions },
  };
}

function trimPod({ apiVersion, kind, metadata, spec, status }: Stored<Pod>): Stored<Pod> {
  const { name, namespace, uid, resourceVersion, labels, annotations, deletionTimestamp, ownerReferences } = metadata;
  const containers = (spec?.containers ?? [])
    .filter(
      ({ name }) => name === COMPONENT.satellite || name === COMPONENT.haController || name === COMPONENT.controller,
    )
    .map(({ name, image, ports, volumeMounts }): Container => ({ name, image, ports, volumeMounts }));
  for (const container of labels?.[LABEL.component] === COMPONENT.csiNode ? (spec?.containers ?? []) : []) {
    const variable = issuedVariable(container);
    if (variable) containers.push({ name: container.name, env: [variable] });
  }
  const brief = (statuses: PodStatus["containerStatuses"]): PodStatus["containerStatuses"] =>
    statuses?.map(({ name, ready, restartCount, state, lastState }) => ({
      name,
      ready,
      restartCount,
      state,
      lastState,
      image: "",
      imageID: "",
    }));
  return {
    apiVersion,
    kind,
    metadata: { name, namespace, uid, resourceVersion, labels, annotations, deletionTimestamp, ownerReferences },
    spec: {
      nodeName: spec?.nodeName,
      hostNetwork: spec?.hostNetwork,
      containers,
      volumes: spec?.volumes?.filter(isSatelliteCertificate),
    },
    status: {
      phase: status?.phase,
      podIP: status?.podIP,
      podIPs: status?.podIPs,
      conditions: status?.conditions?.filter(({ type }) => type === "Ready" || type === "PodScheduled"),
      initContainerStatuses: brief(status?.initContainerStatuses),
      containerStatuses: brief(status?.containerStatuses),
    },
  };
}
