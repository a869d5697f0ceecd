apiVersion: v1
kind: Namespace
metadata:
  name: piraeus-datastore
  labels:
    pod-security.kubernetes.io/enforce: privileged
    zea.piraeus.io/keep: "true"
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
