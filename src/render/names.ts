import { createHash } from "node:crypto";

export const DEFAULT_NAMESPACE = "piraeus-datastore";
export const FIELD_MANAGER = "piraeus.io/operator";
/** The ConfigMap in which `zea backup create` notes when it last saved the cluster. */
export const LAST_BACKUP = "zea-last-backup";
/** The ConfigMaps with the history of LINSTOR's pools, and that of the device classes. */
export const POOL_HISTORY = "zea-pool-history";
export const CLASS_HISTORY = "zea-local-pool-history";
/** Piraeus's. Zea takes the same one, so that the two operators never lead at once. */
export const OPERATOR_LEASE = "piraeus-operator";
export const SATELLITE_FINALIZER = "piraeus.io/satellite-protection";
export const CSI_DRIVER = "linstor.csi.linbit.com";
/** The API group in which LINSTOR keeps its `k8s` database. */
export const DATABASE_GROUP = "internal.linstor.linbit.com";
export const IMAGE_CONFIG_MAP = "piraeus-operator-image-config";
/** The ConfigMap that lists the images which are held after a take-over. */
export const TAKE_OVER_RECORD = "zea-take-over";
/** Values of `LABEL.name` and `LABEL.managedBy`. Selectors are immutable, so these stay Piraeus's. */
export const APP_NAME = "piraeus-datastore";
export const MANAGED_BY = "piraeus-operator";

export const OPERATOR_ACCOUNT = "zea-operator";
/** The one ValidatingWebhookConfiguration that the operator may write. */
export const WEBHOOK_CONFIGURATION = "zea-operator";
/** Likewise the mutating one. The API server goes through those by name, and this one has to come before any other. */
export const MUTATING_CONFIGURATION = `0--${WEBHOOK_CONFIGURATION}`;
export const WEBHOOK_SECRET = `${WEBHOOK_CONFIGURATION}-webhook-tls`;

/** Its Deployment, account and Lease. */
export const PROTECT_CONTROLLER = "zea-protect-controller";
/** The account and the component of the pods that copy volumes to and from backups. */
export const MOVER = "zea-mover";
export const LOCAL_CONTROLLER_ACCOUNT = "zea-local-controller";
export const LOCAL_NODE_ACCOUNT = "zea-local-node";

/** The Leases of TopoLVM's controller and of its provisioner, which names its own after the driver. */
export function topolvmLeases(driver: string): string[] {
  return ["topolvm", driver.replaceAll(".", "-")];
}

export const LABEL = {
  name: "app.kubernetes.io/name",
  instance: "app.kubernetes.io/instance",
  component: "app.kubernetes.io/component",
  managedBy: "app.kubernetes.io/managed-by",
  version: "app.kubernetes.io/version",
  /** Holds the UID of the LinstorSatellite, since a node's name can be too long for a label. */
  satellite: "piraeus.io/linstor-satellite",
} as const;

export const ANNOTATION = {
  appliedConfigurations: "piraeus.io/applied-configurations",
  configDigest: "piraeus.io/config-digest",
  defaultContainer: "kubectl.kubernetes.io/default-container",
} as const;

/** Each is both a workload's name and its `LABEL.component`. */
export const COMPONENT = {
  controller: "linstor-controller",
  csiController: "linstor-csi-controller",
  csiNode: "linstor-csi-node",
  haController: "ha-controller",
  affinityController: "linstor-affinity-controller",
  nfsServer: "linstor-csi-nfs-server",
  satellite: "linstor-satellite",
} as const;

export const SATELLITE_ACCOUNT = "satellite";
export const NFS_SERVICE = "linstor-csi-nfs";
export const NFS_REACTOR_CONFIG = "linstor-csi-nfs-server-reactor-config";
export const PORT = {
  api: 3370,
  secureApi: 3371,
  satellite: 3366,
  secureSatellite: 3367,
  controllerMetrics: 9370,
} as const;

/**
 * The Secrets that the operator issues, for each of its two CAs. LINSTOR tells no two clients or satellites apart, so
 * the controller's peers share one.
 */
export const AUTO_TLS = {
  api: { authority: "zea-linstor-api-ca", controller: "zea-linstor-api-tls", peers: "zea-linstor-client-tls" },
  internal: {
    authority: "zea-linstor-internal-ca",
    controller: "zea-linstor-controller-tls",
    peers: "zea-linstor-satellite-tls",
  },
} as const;
export const AUTO_TLS_SECRETS: string[] = Object.values(AUTO_TLS).flatMap((side) => Object.values(side));

export type RenderedKind = { apiVersion: string; kind: string; plural: string; namespaced: boolean };

const RBAC = "rbac.authorization.k8s.io/v1";

/** Every kind that can be rendered, in an order that is safe to apply: nothing comes before what it needs. */
export const RENDERED_KINDS: readonly RenderedKind[] = [
  { apiVersion: "v1", kind: "ServiceAccount", plural: "serviceaccounts", namespaced: true },
  { apiVersion: RBAC, kind: "Role", plural: "roles", namespaced: true },
  { apiVersion: RBAC, kind: "ClusterRole", plural: "clusterroles", namespaced: false },
  { apiVersion: RBAC, kind: "RoleBinding", plural: "rolebindings", namespaced: true },
  { apiVersion: RBAC, kind: "ClusterRoleBinding", plural: "clusterrolebindings", namespaced: false },
  { apiVersion: "v1", kind: "ConfigMap", plural: "configmaps", namespaced: true },
  { apiVersion: "v1", kind: "Service", plural: "services", namespaced: true },
  { apiVersion: "cert-manager.io/v1", kind: "Certificate", plural: "certificates", namespaced: true },
  { apiVersion: "storage.k8s.io/v1", kind: "CSIDriver", plural: "csidrivers", namespaced: false },
  { apiVersion: "apps/v1", kind: "Deployment", plural: "deployments", namespaced: true },
  { apiVersion: "apps/v1", kind: "DaemonSet", plural: "daemonsets", namespaced: true },
  { apiVersion: "piraeus.io/v1", kind: "LinstorSatellite", plural: "linstorsatellites", namespaced: false },
];

export function digestOf(text: string): string {
  return createHash("sha256").update(text).digest("hex").slice(0, 16);
}

/** `name` if it fits. Otherwise its beginning and a digest of the whole, so that similar names stay distinct. */
export function fitName(name: string, limit = 253): string {
  if (name.length <= limit) return name;
  const digest = digestOf(name);
  return `${name.slice(0, limit - digest.length - 1).replace(/[-.]+$/, "")}-${digest}`;
}

/** The name of one of a satellite's objects, such as `linstor-satellite.node-1`. */
export function perNodeName(base: string, nodeName: string, separator = "."): string {
  // Kubernetes appends up to 11 characters to a DaemonSet's name for its revisions, and runs no pod if that fails.
  return fitName(`${base}${separator}${nodeName}`, 253 - 11);
}

/** The labels that tell one cluster's objects and pods from another's. Part of every workload's selector. */
export function clusterLabels(clusterName: string): Record<string, string> {
  return { [LABEL.name]: APP_NAME, [LABEL.instance]: fitName(clusterName, 63) };
}
