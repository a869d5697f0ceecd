# Alerts for VolumeSchedules. docs/runbook.md has an entry for each.
groups:
  - name: zea-protect
    rules:
      - alert: ZeaScheduleFailing
        expr: |
          count by (schedule) (
            zea_schedule_failing == 1 or zea_schedule_next_run_timestamp_seconds < time() - 600
          )
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: VolumeSchedule {{ $labels.schedule }} is not taking all its snapshots.
      - alert: ZeaProtectControllerDown
        expr: absent(zea_protect_controller_leader == 1)
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: No VolumeSchedule is being carried out.
