# Snapshots of this class are copied to S3 by LINSTOR. See docs/maintain/ship-snapshots.md for what that needs.
apiVersion: snapshot.storage.k8s.io/v1
kind: VolumeSnapshotClass
metadata:
  name: s3
driver: linstor.csi.linbit.com
# With Delete, deleting a VolumeSnapshot, or its namespace, deletes the copy in S3 too.
deletionPolicy: Retain
parameters:
  snap.linstor.csi.linbit.com/type: S3
  # LINSTOR remembers the bucket and the keys under this name. Later changes here do not reach it.
  snap.linstor.csi.linbit.com/remote-name: volume-backups
  snap.linstor.csi.linbit.com/s3-bucket: volume-backups
  snap.linstor.csi.linbit.com/s3-endpoint: https://s3.example.com
  snap.linstor.csi.linbit.com/s3-signing-region: us-east-1
  snap.linstor.csi.linbit.com/s3-use-path-style: "true"
  snap.linstor.csi.linbit.com/allow-incremental: "false"
  csi.storage.k8s.io/snapshotter-secret-name: volume-backups
  csi.storage.k8s.io/snapshotter-secret-namespace: piraeus-datastore
---
apiVersion: v1
kind: Secret
metadata:
  name: volume-backups
  namespace: piraeus-datastore
stringData:
  access-key: replace-me
  secret-key: replace-me
---
# The CSI controller may read no Secret until it is given one by name.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: volume-backups
  namespace: piraeus-datastore
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [volume-backups]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: volume-backups
  namespace: piraeus-datastore
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: volume-backups
subjects:
  - kind: ServiceAccount
    name: linstor-csi-controller
    namespace: piraeus-datastore
