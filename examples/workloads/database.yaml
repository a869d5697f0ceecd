# A StatefulSet on a replicated volume, for watching a fail-over. Apply it with kubectl; docs/install/getting-started.md has the steps.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: database
spec:
  selector:
    matchLabels:
      app: database
  template:
    metadata:
      labels:
        app: database
    spec:
      containers:
        - name: writer
          image: busybox:1.37
          command: [sh, -c, "while sleep 1; do date >> /data/log; done"]
          volumeMounts:
            - name: data
              mountPath: /data
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        storageClassName: replicated
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: 1Gi
