# All of Zea. For one kind of storage, list only its folder, `namespace`, `protect` and `teams` in an overlay of your own.
# `cluster` is applied afterwards, because kubectl must know a CRD before it reads an object of that kind.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace
  - replicated
  - local
  - protect
  - teams
