# Alerts for replicated volumes. docs/runbook.md has an entry for each.
groups:
  - name: zea-replicated
    rules:
      - alert: ZeaVolumeQuorumLost
        expr: max by (name) (drbd_device_quorum) == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: Volume {{ $labels.name }} has quorum on no node, and cannot be written.
      - alert: ZeaVolumeSuspended
        expr: |
          max by (name, node) (drbd_resource_suspended) == 1
          and on (name, node) drbd_resource_role{drbd_resource_role="Primary"} == 1
          unless on (name) max by (name) (drbd_device_quorum) == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: I/O to volume {{ $labels.name }} hangs on {{ $labels.node }}, where it is in use.
      - alert: ZeaVolumeDegraded
        expr: |
          max by (name) (
            drbd_connection_state{drbd_connection_state!="Connected"} == 1
            or drbd_device_state{drbd_device_state!~"UpToDate|Diskless"} == 1
            or drbd_device_unintentionaldiskless == 1
          )
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Volume {{ $labels.name }} has a replica that is away, behind or without its disk.
      - alert: ZeaVolumeNotRedundant
        expr: max by (reason) (zea_volumes_lacking_redundancy{reason!~"Copying|WaitingForTurn|RepairPending"}) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Volumes that lack a replica or a tie-breaker, and are not being repaired ({{ $labels.reason }}): {{ $value }}."
      - alert: ZeaVolumeStandAlone
        expr: max by (name, node) (drbd_connection_state{drbd_connection_state="StandAlone"}) == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Volume {{ $labels.name }} on {{ $labels.node }} has stopped trying to reach a peer.
      - alert: ZeaVolumeSplitBrain
        expr: max by (name, claim) (zea_volume_inconsistent{reason="SplitBrain"}) == 1
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: Volume {{ $labels.name }} of claim {{ $labels.claim }} has a split brain.
      - alert: ZeaVolumeReplicasDiffer
        expr: max by (name, claim) (zea_volume_inconsistent{reason="ReplicasDiffer"}) == 1
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: The replicas of volume {{ $labels.name }} of claim {{ $labels.claim }} hold different data.
      - alert: ZeaPoolFilling
        expr: |
          max by (node, storage_pool) (
            1 - linstor_storage_pool_capacity_free_bytes / (linstor_storage_pool_capacity_total_bytes > 0)
          ) > 0.8
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Pool {{ $labels.storage_pool }} on {{ $labels.node }} is {{ $value | humanizePercentage }} full.
      - alert: ZeaThinPoolAlmostFull
        expr: |
          max by (node, storage_pool) (
            1 - linstor_storage_pool_capacity_free_bytes{driver=~".*_THIN"} / (linstor_storage_pool_capacity_total_bytes > 0)
          ) > 0.9
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: Thin pool {{ $labels.storage_pool }} on {{ $labels.node }} is {{ $value | humanizePercentage }} full. At 100% its replicas fail.
      - alert: ZeaPoolFillsSoon
        expr: min by (node, pool) (zea_pool_full_in_seconds{kind="replicated"} > 0) < 14 * 86400
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: At its recent rate, pool {{ $labels.pool }} on {{ $labels.node }} is full in {{ $value | humanizeDuration }}.
      - alert: ZeaNoRoomForNodeLoss
        expr: max(zea_node_loss_unplaced_replicas{reason="NoRoom"}) > 0
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "Replicas that the other pools could not take if the largest node were lost: {{ $value }}."
      - alert: ZeaPoolFailing
        # A failed pool has size 0, and an offline one NaN. LINSTOR's error count stays 0 for both.
        expr: count by (node, storage_pool) (linstor_storage_pool_capacity_total_bytes{driver!="DISKLESS"} == 0)
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: LINSTOR cannot use pool {{ $labels.storage_pool }} on {{ $labels.node }}.
      - alert: ZeaSatelliteOffline
        # 2 is ONLINE.
        expr: count by (node) (linstor_node_state{nodetype!="CONTROLLER"} != 2)
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: The LINSTOR satellite on {{ $labels.node }} is not online.
      - alert: ZeaLinstorDown
        expr: max(zea_linstor_up and zea_operator_leader == 1) == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: The LINSTOR controller does not answer, so no volume can be made or attached.
      - alert: ZeaOperatorDown
        expr: absent(zea_operator_leader == 1)
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: No replica of the operator is working.
      - alert: ZeaClusterNotReady
        expr: max(zea_cluster_ready and zea_linstor_up == 1) == 0
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: The LinstorCluster has not been Ready for an hour.
      - alert: ZeaFailoverAgentDown
        expr: |
          count by (node) (
            up{job="ha-controller"} == 0 or zea_failover_drbd_trusted == 0 or zea_failover_api_reachable == 0
          )
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: The fail-over agent on {{ $labels.node }} cannot act.
      - alert: ZeaRolloutStuck
        expr: |
          max(zea_rollout_phase{phase="Failed"}) == 1
          or avg_over_time(max(zea_rollout_phase{phase="Waiting"})[2h:1m]) == 1 and max(zea_rollout_phase{phase="Waiting"} offset 2h) == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: A rollout has failed, or has waited for two hours.
      - alert: ZeaCertificateExpiring
        expr: min by (secret) (zea_certificate_expiry_timestamp_seconds) - time() < 7 * 86400
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: The certificate in Secret {{ $labels.secret }} has expired, or will within a week.
      - alert: ZeaOrphanedVolumes
        # Silent without kube-state-metrics, when every volume would look like an orphan.
        expr: |
          count(
            count by (resource) (linstor_volume_state{resource=~"pvc-.*"})
            unless on (resource) label_replace(kube_persistentvolume_info, "resource", "$1", "csi_volume_handle", "([^/]+).*")
          ) and on () count(kube_persistentvolume_info)
        for: 1h
        labels: { severity: info }
        annotations:
          summary: "Replicated volumes without a PersistentVolume: {{ $value }}."
      - alert: ZeaMetricsMissing
        expr: count by (job, node) (up{job=~"linstor-controller|linstor-satellite"} == 0)
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: Prometheus cannot scrape {{ $labels.job }}, so the alerts that depend on it are blind.
