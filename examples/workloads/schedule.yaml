# Snapshots of the claim in local.yaml. `npm start` applies this too.
apiVersion: zea.piraeus.io/v1
kind: VolumeSchedule
metadata:
  name: hourly
  namespace: local-example
spec:
  schedule: "0 * * * *"
  keep:
    last: 3
    daily: 2
