/** The runbook's entry for each alert. The rules themselves are in charts/zea/monitoring. */
import type { ReasonCode } from "./catalogue.ts";

/** Markdown. `causes` are the reasons that the commands usually give while the alert fires. */
type Alert = { meaning: string; steps: string[]; causes: ReasonCode[] };

export const ALERTS: Record<string, Alert> = {
  ZeaVolumeQuorumLost: {
    meaning:
      "No node that Prometheus reaches has a majority of the volume's replicas. Writes hang or fail, and the pod cannot move. The data is intact.",
    steps: [
      "Run `zea why pvc NAME -n NAMESPACE`. It names the nodes that are away.",
      "Bring back a node that has a disk. A tie-breaker keeps quorum, but cannot restore it.",
      "If the nodes are up, repair the network between them (TCP 7000 and up).",
      "Only if the nodes are gone for good, [remove them](maintain/remove-a-node.md).",
    ],
    causes: ["NodeNotReady", "ReplicasDisconnected", "TooFewVoters", "LostVoter"],
  },
  ZeaVolumeSuspended: {
    meaning:
      "Reads and writes hang on the node that uses the volume. That node has lost quorum, or reaches no up-to-date replica. The pod has not moved.",
    steps: [
      "Run `zea why pvc NAME -n NAMESPACE`. It names the node or link to repair.",
      "If the other replicas are healthy, read the pod's events. They say why it does not [fail over](use/failover.md).",
    ],
    causes: ["NodeNotReady", "ReplicasDisconnected", "DiskFailed"],
  },
  ZeaVolumeDegraded: {
    meaning: "A replica is disconnected, out of date or without its disk. One more failure may stop the volume.",
    steps: [
      "Run `zea status`. If it shows a resync, wait for it.",
      "Otherwise run `zea why node NAME`.",
      "Until it is over, drain no other node that holds the volume.",
    ],
    causes: ["Syncing", "ReplicaNotUpToDate", "ReplicasDisconnected", "DiskFailed"],
  },
  ZeaVolumeNotRedundant: {
    meaning:
      "A volume lacks a replica or a tie-breaker, and the operator cannot replace it. One more failure may stop the volume or lose its data.",
    steps: [
      "Run `zea status`. It names each volume, and what its [repair](repair/replicas.md) waits for.",
      "Until it is over, drain no other node that holds the volume.",
    ],
    causes: ["NoPlaceForReplica", "NoPlaceForTieBreaker", "NoCurrentReplica", "TooManyNodesDown", "RepairDisabled"],
  },
  ZeaVolumeStandAlone: {
    meaning: "DRBD has given up a connection, and Zea's try to bring it back has failed.",
    steps: [
      "Run `zea volumes resolve VOLUME --dry-run`. If it finds a split brain, [resolve that](repair/split-brain.md).",
      "Otherwise read the node's `dmesg`, and run `drbdadm adjust VOLUME` in its satellite pod.",
    ],
    causes: ["SplitBrain", "ReplicasDisconnected"],
  },
  ZeaVolumeSplitBrain: {
    meaning: "A volume's replicas hold different data, and stay apart until you choose one side.",
    steps: ["Run `zea volumes resolve VOLUME`. It [shows both sides, and asks](repair/split-brain.md)."],
    causes: ["SplitBrain"],
  },
  ZeaVolumeReplicasDiffer: {
    meaning: "A verification has found blocks that differ between a volume's replicas.",
    steps: [
      "Run `zea volumes verify VOLUME --dry-run`. It shows which replicas differ.",
      "[Repair them](maintain/verify-volumes.md#repair-differences) from the one that is right.",
    ],
    causes: ["ReplicasDiffer"],
  },
  ZeaPoolFilling: {
    meaning: "A pool is over 80% full. New volumes may soon not fit.",
    steps: [
      "[Add a disk](maintain/add-a-disk.md).",
      "Or delete the snapshots and orphans that `linstor snapshot list` and `zea volumes` show.",
    ],
    causes: ["PoolFull"],
  },
  ZeaThinPoolAlmostFull: {
    meaning:
      "A thin pool is over 90% full. When it is full, its replicas fail. Their peers hold the same data, so they often fill at the same time.",
    steps: [
      "[Add a disk](maintain/add-a-disk.md) now.",
      "To gain time, delete snapshots, or run `fstrim` on the volumes' mounts.",
    ],
    causes: ["PoolFull"],
  },
  ZeaPoolFillsSoon: {
    meaning: "By its [forecast](maintain/capacity.md#the-forecast), a pool is full within two weeks.",
    steps: [
      "Run `zea capacity`. It shows the largest namespaces and volumes, and what their snapshots hold.",
      "[Add a disk](maintain/add-a-disk.md), or delete what nobody needs.",
    ],
    causes: ["PoolFillsSoon"],
  },
  ZeaNoRoomForNodeLoss: {
    meaning:
      "Nothing has failed yet. If the largest node does, some volumes will stay a replica short, because the other pools are too full.",
    steps: [
      "Run `zea capacity`. It names the node, and how much data would find no place.",
      "[Add a disk](maintain/add-a-disk.md) to other nodes, or add a node.",
    ],
    causes: ["NoRoomForNodeLoss"],
  },
  ZeaPoolFailing: {
    meaning:
      "LINSTOR finds no capacity in the pool, and places nothing on it. Usually a disk is missing. Zea does not make an empty pool in its place.",
    steps: [
      "Run `linstor storage-pool list --nodes NODE`. It prints the error.",
      "Bring the disk back. If it is gone, read the satellite's condition `Configured`.",
    ],
    causes: ["PoolFailed", "BackendMissing"],
  },
  ZeaSatelliteOffline: {
    meaning:
      "LINSTOR cannot manage the node. Its volumes may still replicate. None can be made, grown or attached there.",
    steps: [
      "Run `zea why node NAME`.",
      "After a kernel update, run `zea doctor --node NAME` to check the DRBD module.",
    ],
    causes: ["SatelliteOffline", "NodeNotReady", "ModuleLoaderFailed", "NodeEvicted"],
  },
  ZeaLinstorDown: {
    meaning:
      "The operator gets no answer from LINSTOR, or there is no LinstorCluster. Running pods keep their volumes. A pod that moves cannot attach.",
    steps: [
      "Run `kubectl describe linstorcluster`, and read the condition `Available`.",
      "If the pod keeps restarting, read the logs of its containers `run-migration` and `linstor-controller`.",
    ],
    causes: ["ControllerDown", "ControllerUnreachable", "NoLinstorCluster"],
  },
  ZeaOperatorDown: {
    meaning:
      "No replica leads, or Prometheus scrapes none. Volumes keep working. A restarted satellite is not registered at its new address. The alerts on LINSTOR's health, rollouts and certificates cannot fire.",
    steps: [
      "Run `kubectl logs -n piraeus-datastore deploy/zea-operator`.",
      "During a take-over, stop Piraeus Operator. Zea waits for that.",
    ],
    causes: ["OperatorDown"],
  },
  ZeaClusterNotReady: {
    meaning:
      "A satellite, pool, property or CSI pod is not as the manifests say. A long rollout causes this too, and needs nothing.",
    steps: ["Run `kubectl describe linstorcluster`. The condition `Ready` names each part."],
    causes: ["SatelliteNotReady", "WorkloadNotReady", "Invalid"],
  },
  ZeaFailoverAgentDown: {
    meaning:
      "The agent cannot be scraped, cannot read DRBD's state, or cannot reach the API server. That node takes no part in [fail-over](use/failover.md).",
    steps: ["Read the log of the node's `ha-controller` pod.", "If DRBD is not loaded, run `zea doctor --node NAME`."],
    causes: ["FailOverAgentDown", "ModuleNotLoaded"],
  },
  ZeaRolloutStuck: {
    meaning: "A restarted satellite did not come back, or the next wave has been unsafe for two hours.",
    steps: [
      "Run `zea status`. It says what the [rollout](maintain/roll-out-a-change.md) waits for.",
      "Repair that node or volume, or take the change back.",
    ],
    causes: ["RolloutFailed", "RolloutWaiting"],
  },
  ZeaCertificateExpiring: {
    meaning:
      "A TLS Secret in Zea's namespace has less than a week left. Once it expires, LINSTOR's parts cannot connect.",
    steps: [
      "[Renew it](maintain/renew-certificates.md).",
      "If your certificates last under three weeks by design, disable this alert. `zea doctor` goes by each one's lifetime.",
    ],
    causes: ["CertificateExpiring", "CertificateExpired"],
  },
  ZeaOrphanedVolumes: {
    meaning:
      "LINSTOR holds volumes named `pvc-...` that have no PersistentVolume. They take space. Deleting a PersistentVolume of a `Retain` class leaves one.",
    steps: [
      "Run `zea volumes`. It lists them, and says how to reclaim them.",
      "If other clusters share this LINSTOR, disable the alert. Their volumes count too.",
    ],
    causes: [],
  },
  ZeaMetricsMissing: {
    meaning: "Prometheus cannot scrape LINSTOR or a node's DRBD Reactor. A fault there would raise no alert.",
    steps: [
      "Read the error on Prometheus's page of targets.",
      "Check that the pod runs.",
      "Check that no NetworkPolicy blocks port 9370 or 9942. Without the operator's [TLS](maintain/tls.md), LINSTOR's port is 3370.",
    ],
    causes: [],
  },
  ZeaLocalVolumeUnhealthy: {
    meaning: "A local volume's disk is missing, its RAID is degraded, or its thin pool is full. There is no replica.",
    steps: [
      "On the node, run `lvs -o +lv_health_status` and `pvs`. They say which it is.",
      "Bring the disk back, run `lvconvert --repair` on a RAID volume, or extend the pool.",
    ],
    causes: ["VolumeLost", "DeviceClassFailed", "ThinPoolFull"],
  },
  ZeaLocalClassFilling: {
    meaning: "Under a tenth of a thick or file class is free, not counting its spare. Volumes cannot grow beyond that.",
    steps: ["Add a disk with `vgextend`, or raise a file class's `size-gb`. The node notices by itself."],
    causes: ["NoCapacity"],
  },
  ZeaLocalThinPoolFilling: {
    meaning: "A thin pool's data or metadata is over 80% full. From 95% it takes no new volume.",
    steps: [
      "If the volume group is full, add a disk with `vgextend`.",
      "Run `lvextend --size +SIZE GROUP/POOL`, or `lvextend --poolmetadatasize +SIZE GROUP/POOL`.",
    ],
    causes: ["ThinPoolFull"],
  },
  ZeaLocalThinPoolAlmostFull: {
    meaning: "A thin pool is over 90% full. At 100%, writes to all its volumes hang and then fail.",
    steps: [
      "Extend it now, as for [ZeaLocalThinPoolFilling](#zealocalthinpoolfilling).",
      "To gain time, delete snapshots, or run `fstrim` on the volumes' mounts.",
    ],
    causes: ["ThinPoolFull"],
  },
  ZeaLocalClassFillsSoon: {
    meaning: "By its [forecast](maintain/capacity.md#the-forecast), a device class is full within two weeks.",
    steps: [
      "Run `zea capacity`. It shows the largest namespaces and volumes, and what their snapshots hold.",
      "Extend it, as for [ZeaLocalThinPoolFilling](#zealocalthinpoolfilling) or [ZeaLocalClassFilling](#zealocalclassfilling).",
    ],
    causes: ["PoolFillsSoon"],
  },
  ZeaLocalClassLost: {
    meaning:
      "A [device class](reference/device-classes.md) that worked within the last day takes no volumes. The alert ends after a day in any case, because a node may go without a class.",
    steps: [
      "Run `zea doctor --node NAME`. It gives the reason, such as a missing volume group or a disk that is not mounted.",
    ],
    causes: ["DeviceClassFailed"],
  },
  ZeaLocalNodeDown: {
    meaning:
      "The node's driver cannot be scraped, or is not ready. Mounted volumes keep working. Pods with local volumes cannot start there.",
    steps: ["Read the log of the node's `zea-local-node` pod. It gives the reason and the remedy."],
    causes: ["NodePluginDown", "NodeStorageFailed"],
  },
  ZeaLocalControllerDown: {
    meaning: "No replica leads, or Prometheus scrapes none. Local volumes are not made, grown or deleted.",
    steps: [
      "Run `kubectl logs -n piraeus-datastore deploy/zea-local-controller`.",
      "During a take-over, stop TopoLVM. Zea waits for that.",
    ],
    causes: ["ProvisionerDown"],
  },
  ZeaLocalOrphanedVolumes: {
    meaning: "The node holds volumes that have no LogicalVolume. Zea never removes them by itself.",
    steps: ["Run `zea volumes`. It lists them, and says how to reclaim them."],
    causes: [],
  },
  ZeaScheduleFailing: {
    meaning:
      "The last run of a [schedule](use/schedules.md) failed or is late, or the next one cannot succeed. Its good snapshots are kept.",
    steps: [
      "Run `kubectl describe volumeschedule NAME -n NAMESPACE`. It gives the cause for each claim.",
      "Fix it, and run `zea schedules run NAMESPACE/NAME`.",
    ],
    causes: [
      "PoolTooFullForSnapshot",
      "SnapshotFailed",
      "SnapshotUnfinished",
      "CannotSnapshot",
      "NoClaimSelected",
      "TargetNotReady",
    ],
  },
  ZeaProtectControllerDown: {
    meaning: "No replica leads, or Prometheus scrapes none. No schedule runs. Each makes up one run afterwards.",
    steps: ["Run `kubectl logs -n piraeus-datastore deploy/zea-protect-controller`."],
    causes: ["ScheduleOverdue"],
  },
  ZeaBackupOverdue: {
    meaning:
      "The last scheduled [backup](maintain/back-up-and-restore.md) has not succeeded, or the next has not started.",
    steps: [
      "Find the last run with `kubectl get jobs -n piraeus-datastore`.",
      "Read its log, and fix the cause. Exit code 4 means that the backup is incomplete.",
      "Run `kubectl create job -n piraeus-datastore --from=cronjob/zea-backup zea-backup-now`.",
    ],
    causes: ["BackupFailed", "BackupSuspended"],
  },
};
