# Alerts for local volumes. docs/runbook.md has an entry for each.
groups:
  - name: zea-local
    rules:
      - alert: ZeaLocalVolumeUnhealthy
        expr: max by (node, device_class) (zea_local_unhealthy_volumes) > 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: Volumes of class {{ $labels.device_class }} on {{ $labels.node }} have a lost disk, a degraded RAID or a full pool.
      - alert: ZeaLocalClassFilling
        # A thin pool usually takes its whole volume group.
        expr: |
          max by (node, device_class) (
            1 - topolvm_volumegroup_available_bytes / (topolvm_volumegroup_size_bytes > 0) unless topolvm_thinpool_size_bytes
          ) > 0.9
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Class {{ $labels.device_class }} on {{ $labels.node }} is {{ $value | humanizePercentage }} full.
      - alert: ZeaLocalThinPoolFilling
        expr: max by (node, device_class) (topolvm_thinpool_data_percent > 80 or topolvm_thinpool_metadata_percent > 80)
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: The data or metadata of thin class {{ $labels.device_class }} on {{ $labels.node }} is over 80% full.
      - alert: ZeaLocalThinPoolAlmostFull
        expr: max by (node, device_class) (topolvm_thinpool_data_percent > 90 or topolvm_thinpool_metadata_percent > 90)
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: The data or metadata of thin class {{ $labels.device_class }} on {{ $labels.node }} is over 90% full. At 100% writes fail.
      - alert: ZeaLocalClassFillsSoon
        expr: min by (node, pool) (zea_pool_full_in_seconds{kind="local"} > 0) < 14 * 86400
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: At its recent rate, class {{ $labels.pool }} on {{ $labels.node }} is full in {{ $value | humanizeDuration }}.
      - alert: ZeaLocalClassLost
        # A node may lack a class on purpose, so only one that it has had counts.
        expr: |
          max by (node, device_class) (zea_local_device_class_ready) == 0
          and max by (node, device_class) (max_over_time(zea_local_device_class_ready[1d])) == 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Class {{ $labels.device_class }} on {{ $labels.node }} no longer takes volumes.
      - alert: ZeaLocalNodeDown
        expr: count by (node) (up{job="zea-local-node"} == 0 or zea_local_node_ready == 0)
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Local volumes on {{ $labels.node }} cannot be made or mounted.
      - alert: ZeaLocalControllerDown
        expr: absent(zea_local_controller_leader == 1)
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: No replica of the local controller is working, so local claims stay Pending.
      - alert: ZeaLocalOrphanedVolumes
        expr: sum by (node) (zea_local_orphaned_volumes) > 0
        for: 1h
        labels: { severity: info }
        annotations:
          summary: "Volumes on {{ $labels.node }} without a LogicalVolume: {{ $value }}."
