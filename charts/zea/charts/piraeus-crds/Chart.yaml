apiVersion: v2
name: piraeus-crds
description: The piraeus.io CRDs, which Helm must know before it reads Zea's LinstorCluster
version: 1.0.0
