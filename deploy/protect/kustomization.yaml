apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - crds.yaml
  - controller.yaml
configurations:
  - image-fields.yaml
