import type { KubeObject } from "../kube/model/object.ts";

/** Tells Helm, Argo CD and Flux never to delete an object. The label does the same for `kubectl delete --selector`. */
export const KEPT = {
  labels: { "zea.piraeus.io/keep": "true" },
  annotations: {
    "helm.sh/resource-policy": "keep",
    "argocd.argoproj.io/sync-options": "Prune=false,Delete=false",
    "kustomize.toolkit.fluxcd.io/prune": "disabled",
  },
};

export function keep(object: KubeObject): KubeObject {
  const { metadata } = object;
  const labels = { ...metadata.labels, ...KEPT.labels };
  const annotations = { ...metadata.annotations, ...KEPT.annotations };
  return { ...object, metadata: { ...metadata, labels, annotations } };
}
