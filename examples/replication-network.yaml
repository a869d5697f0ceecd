# DRBD replicates over a network of its own. Give each node that interface in LINSTOR, with its address there:
#   linstor node interface create NODE replication ADDRESS
# To have Zea do that from a label of the Node, see docs/install/storage-networks.md.
apiVersion: piraeus.io/v1
kind: LinstorCluster
metadata:
  name: linstorcluster
spec: {}
---
apiVersion: piraeus.io/v1
kind: LinstorSatelliteConfiguration
metadata:
  name: host-network
spec:
  hostNetwork: true
  storagePools:
    - name: data
      lvmPool: { volumeGroup: vg-data }
---
apiVersion: piraeus.io/v1
kind: LinstorNodeConnection
metadata:
  name: replication
spec:
  paths:
    - name: replication
      interface: replication
