import type { KubeObject, Named } from "./model/object.ts";
import type * as k8s from "./model/types.generated.ts";

/** An object as the API server returns it. */
export type Stored<T> = T & Named & { metadata: { uid: string; resourceVersion: string } };

/** Where objects of one kind are served. `T` is their type. */
export type Resource<T = KubeObject> = {
  apiVersion: string;
  kind: string;
  plural: string;
  namespaced: boolean;
  readonly type?: T;
};

function define<T>(apiVersion: string, kind: string, namespaced: boolean): Resource<T> {
  const name = kind.toLowerCase();
  const plural = name.endsWith("s") ? `${name}es` : name.endsWith("y") ? `${name.slice(0, -1)}ies` : `${name}s`;
  return { apiVersion, kind, plural, namespaced };
}

export const namespaced = <T = KubeObject>(apiVersion: string, kind: string): Resource<T> =>
  define(apiVersion, kind, true);
export const clusterScoped = <T = KubeObject>(apiVersion: string, kind: string): Resource<T> =>
  define(apiVersion, kind, false);

const RBAC = "rbac.authorization.k8s.io/v1";
const STORAGE = "storage.k8s.io/v1";

export const kinds = {
  Certificate: namespaced("cert-manager.io/v1", "Certificate"),
  ClusterRole: clusterScoped<k8s.ClusterRole>(RBAC, "ClusterRole"),
  ClusterRoleBinding: clusterScoped<k8s.ClusterRoleBinding>(RBAC, "ClusterRoleBinding"),
  ConfigMap: namespaced<k8s.ConfigMap>("v1", "ConfigMap"),
  CSIDriver: clusterScoped<k8s.CSIDriver>(STORAGE, "CSIDriver"),
  CSINode: clusterScoped<k8s.CSINode>(STORAGE, "CSINode"),
  CustomResourceDefinition: clusterScoped("apiextensions.k8s.io/v1", "CustomResourceDefinition"),
  DaemonSet: namespaced<k8s.DaemonSet>("apps/v1", "DaemonSet"),
  Deployment: namespaced<k8s.Deployment>("apps/v1", "Deployment"),
  EndpointSlice: namespaced("discovery.k8s.io/v1", "EndpointSlice"),
  Event: namespaced("events.k8s.io/v1", "Event"),
  Lease: namespaced<k8s.Lease>("coordination.k8s.io/v1", "Lease"),
  // As far as Zea goes, the two kinds of webhook configuration have one shape.
  MutatingWebhookConfiguration: clusterScoped<k8s.ValidatingWebhookConfiguration>(
    "admissionregistration.k8s.io/v1",
    "MutatingWebhookConfiguration",
  ),
  Namespace: clusterScoped<k8s.Namespace>("v1", "Namespace"),
  Node: clusterScoped<k8s.Node>("v1", "Node"),
  PersistentVolume: clusterScoped<k8s.PersistentVolume>("v1", "PersistentVolume"),
  PersistentVolumeClaim: namespaced<k8s.PersistentVolumeClaim>("v1", "PersistentVolumeClaim"),
  Pod: namespaced<k8s.Pod>("v1", "Pod"),
  Role: namespaced<k8s.Role>(RBAC, "Role"),
  RoleBinding: namespaced<k8s.RoleBinding>(RBAC, "RoleBinding"),
  Secret: namespaced<k8s.Secret>("v1", "Secret"),
  Service: namespaced<k8s.Service>("v1", "Service"),
  ServiceAccount: namespaced<k8s.ServiceAccount>("v1", "ServiceAccount"),
  StatefulSet: namespaced<k8s.StatefulSet>("apps/v1", "StatefulSet"),
  StorageClass: clusterScoped<k8s.StorageClass>(STORAGE, "StorageClass"),
  ValidatingWebhookConfiguration: clusterScoped<k8s.ValidatingWebhookConfiguration>(
    "admissionregistration.k8s.io/v1",
    "ValidatingWebhookConfiguration",
  ),
  VolumeAttachment: clusterScoped<k8s.VolumeAttachment>(STORAGE, "VolumeAttachment"),
};

/** The resource of an object. Kinds that are not listed above count as namespaced if the object has a namespace. */
export function resourceOf({ apiVersion, kind, metadata }: Named): Resource {
  const known = Object.values(kinds).find((resource) => resource.kind === kind && resource.apiVersion === apiVersion);
  return define(apiVersion, kind, known?.namespaced ?? metadata.namespace !== undefined);
}

export type Address = { name?: string | undefined; namespace?: string | undefined; subresource?: string | undefined };

export function pathOf(resource: Resource<unknown>, { name, namespace, subresource }: Address): string {
  const root = resource.apiVersion.includes("/") ? "apis" : "api";
  const scope = resource.namespaced && namespace ? ["namespaces", namespace] : [];
  const steps = [...scope, resource.plural, name, subresource].filter((step) => step !== undefined);
  // An empty name would address the whole collection, and a DELETE there removes every object.
  if (steps.some((step) => /^\.{0,2}$/.test(step))) throw new Error(`"${name}" cannot name a ${resource.kind}`);
  return `/${root}/${resource.apiVersion}/${steps.map(encodeURIComponent).join("/")}`;
}
