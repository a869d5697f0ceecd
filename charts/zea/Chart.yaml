apiVersion: v2
name: zea
description: Storage for Kubernetes on the nodes' own disks, replicated or local
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
keywords: [storage, csi, linstor, drbd, lvm]
dependencies:
  # A chart of their own, because a crds folder cannot be switched off by a value.
  - name: piraeus-crds
    version: 1.0.0
    condition: replicated.enabled
