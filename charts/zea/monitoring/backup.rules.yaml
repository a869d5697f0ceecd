# The alert for scheduled backups, which needs kube-state-metrics. docs/runbook.md has its entry.
groups:
  - name: zea-backup
    rules:
      - alert: ZeaBackupOverdue
        # Holds for any schedule: the last run has not succeeded, or the next has not begun.
        expr: |
          count by (namespace) (
            kube_cronjob_status_last_schedule_time{cronjob="zea-backup"}
              unless kube_cronjob_status_last_successful_time >= kube_cronjob_status_last_schedule_time
            or kube_cronjob_next_schedule_time{cronjob="zea-backup"} < time()
          )
        for: 2h
        labels: { severity: warning }
        annotations:
          summary: A scheduled backup of the control state is two hours overdue.
