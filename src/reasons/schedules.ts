/** Why a VolumeSchedule has taken no snapshot. */

export const SCHEDULE_REASONS = {
  ScheduleInvalid: {
    meaning: "The schedule's cron line, time zone or selector is wrong. It takes and deletes no snapshots.",
    remedy: "Correct the field that the message names.",
  },
  ScheduleSuspended: {
    meaning: "The schedule has `spec.suspend` set.",
    message: "It is suspended.",
    remedy: "Set `spec.suspend` to false.",
  },
  ScheduleOverdue: {
    meaning: "A run is more than ten minutes late, so the controller is not working.",
    message: "No run has begun, though one was due at {time}.",
    remedy: "Read the log of the Deployment `zea-protect-controller`. The run is made up once it works.",
  },
  SnapshotsNotInstalled: {
    meaning: "The cluster lacks Kubernetes' snapshot CRDs.",
    message: "The cluster has no VolumeSnapshot CRDs.",
    remedy: "Have an administrator set the chart's `snapshotController.enabled`.",
  },
  NoClaimSelected: {
    meaning: "The schedule protects nothing.",
    message: "It selects no bound claim.",
    remedy: "Compare `spec.selector` with `kubectl get pvc --show-labels`.",
  },
  NoSnapshotClass: {
    meaning: "No VolumeSnapshotClass fits a claim's driver.",
    message: "There is no VolumeSnapshotClass for {driver} that keeps snapshots in the cluster.",
    remedy: "Have an administrator create one, or leave the claim out with `spec.selector`.",
  },
  "NoSnapshotClass.named": {
    meaning: "The class in `spec.volumeSnapshotClassName` does not exist, or is for another driver.",
    message: "There is no VolumeSnapshotClass {name} for {driver}.",
    remedy: "Correct the field, or remove it.",
  },
  CannotSnapshot: {
    meaning: "The claim's volume is on thick LVM, is not a CSI volume, or is lost.",
    message: "Its volume {detail}, and so has no snapshots.",
    remedy: "Put the data in a class that has snapshots, or leave the claim out with `spec.selector`.",
  },
  PoolTooFullForSnapshot: {
    meaning: "A snapshot makes a thin pool fill faster, and writes fail once it is full. So none was taken.",
    message: "Thin pool {pool} on {node} is {percent}% full or more.",
    remedy: "Add a disk, or lower `spec.keep`.",
  },
  PoolNotSeen: {
    meaning: "It is not known whether the volume's pool has room for a snapshot. The run waits for ten minutes.",
    message: "It is not known how full its pool is: {detail}.",
    remedy: "Run `zea status`, and bring back the node or LINSTOR.",
  },
  SnapshotFailed: {
    meaning: "Kubernetes refused the snapshot, or its driver has reported an error for five minutes.",
    remedy: "Fix what the message names. The next run tries again.",
  },
  SnapshotUnfinished: {
    meaning: "A snapshot was not ready after an hour, or after five minutes with the next run due.",
    message: "VolumeSnapshot {name} is not ready: {detail}.",
    remedy: "See that the snapshot controller runs, and the `csi-snapshotter` container of the volume's driver.",
  },
  "SnapshotUnfinished.many": {
    meaning: "Three snapshots of the claim are unfinished, so no more are taken.",
    message: "Earlier snapshots are still unfinished: {names}.",
    remedy: "Find out why with `kubectl describe volumesnapshot`, and delete those that cannot finish.",
  },
} as const;
