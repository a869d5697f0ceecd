apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - crds.yaml
  - driver.yaml
configMapGenerator:
  - name: zea-local-node
    namespace: piraeus-datastore
    files:
      - lvmd.yaml
    options:
      labels:
        app.kubernetes.io/name: zea
        app.kubernetes.io/component: zea-local-node
