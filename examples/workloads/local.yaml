# A pod on a local volume. `npm start` applies this, with the machine that it runs on as the storage node.
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: local
provisioner: topolvm.io
volumeBindingMode: WaitForFirstConsumer
allowVolumeExpansion: true
parameters:
  csi.storage.k8s.io/fstype: ext4
---
apiVersion: v1
kind: Namespace
metadata:
  name: local-example
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: notes
  namespace: local-example
spec:
  storageClassName: local
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 256Mi
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: notes
  namespace: local-example
spec:
  selector:
    matchLabels:
      app: notes
  template:
    metadata:
      labels:
        app: notes
    spec:
      containers:
        - name: writer
          image: busybox:1.37
          command: [sh, -c, "while sleep 1; do date >> /data/log; done"]
          volumeMounts:
            - name: data
              mountPath: /data
      volumes:
        - name: data
          persistentVolumeClaim:
            claimName: notes
