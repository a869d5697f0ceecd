{{- if .Values.backup.enabled }}
{{- $backup := .Values.backup }}
{{- $s3 := $backup.s3 }}
{{ include "zea.generated" (list . (or $backup.recipients $backup.passphraseSecret | empty | ternary "backup-account-no-secrets" "backup-account")) }}
---
apiVersion: batch/v1
kind: CronJob
metadata: {{- include "zea.metadata" (list . "zea-backup") | nindent 2 }}
spec:
  schedule: {{ quote $backup.schedule }}
  {{- with $backup.timeZone }}
  timeZone: {{ quote . }}
  {{- end }}
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 3
      # Trying again would only write another incomplete backup.
      podFailurePolicy:
        rules:
          - action: FailJob
            onExitCodes: { containerName: backup, operator: In, values: [4] }
      # A run that hangs would otherwise forbid all later ones.
      activeDeadlineSeconds: 3600
      template:
        metadata:
          labels: {{- include "zea.labels" "zea-backup" | nindent 12 }}
        spec:
          {{- include "zea.pod" (list . "zea-backup" $backup) | nindent 10 }}
          securityContext: {{- toYaml .Values.podSecurityContext | nindent 12 }}
          restartPolicy: Never
          containers:
            - name: backup
              {{- include "zea.image" . | nindent 14 }}
              command: [zea, backup, create]
              args:
                - {{ include "zea.flag" (list "namespace" .Release.Namespace) }}
                - {{ include "zea.flag" (list "to" ($s3.url | default "/backups/")) }}
                - {{ include "zea.flag" (list "keep" (int $backup.keep)) }}
                {{- if $backup.skipDatabase }}
                - --skip-database
                {{- end }}
                {{- with $s3.endpoint }}
                - {{ include "zea.flag" (list "s3-endpoint" .) }}
                {{- end }}
                {{- with $s3.region }}
                - {{ include "zea.flag" (list "s3-region" .) }}
                {{- end }}
                {{- if $s3.caConfigMap }}
                - --s3-ca-file=/etc/zea/s3/ca.crt
                {{- end }}
                {{- range $backup.recipients }}
                - {{ include "zea.flag" (list "recipient" .) }}
                {{- end }}
                {{- if $backup.passphraseSecret }}
                - --passphrase-file=/etc/zea/backup/passphrase
                {{- end }}
              {{- with $s3.credentialsSecret }}
              envFrom:
                - secretRef: { name: {{ quote . }} }
              {{- end }}
              {{- $resources := deepCopy (default dict $backup.resources) }}
              {{- if not (or ($resources.requests).memory ($resources.limits).memory) }}
              {{- /* Deriving the key from a passphrase takes 256 MiB, by design. */}}
              {{- $memory := empty $backup.passphraseSecret | ternary "384Mi" "576Mi" }}
              {{- $_ := set $resources "requests" (set (default dict $resources.requests) "memory" $memory) }}
              {{- end }}
              resources: {{- toYaml $resources | nindent 16 }}
              {{- include "zea.locked" . | nindent 14 }}
              volumeMounts:
                {{- if $backup.existingClaim }}
                - { name: backups, mountPath: /backups }
                {{- end }}
                {{- if $s3.caConfigMap }}
                - { name: s3-ca, mountPath: /etc/zea/s3, readOnly: true }
                {{- end }}
                {{- if $backup.passphraseSecret }}
                - { name: passphrase, mountPath: /etc/zea/backup, readOnly: true }
                {{- end }}
          volumes:
            {{- with $backup.existingClaim }}
            - { name: backups, persistentVolumeClaim: { claimName: {{ quote . }} } }
            {{- end }}
            {{- with $s3.caConfigMap }}
            - { name: s3-ca, configMap: { name: {{ quote . }} } }
            {{- end }}
            {{- with $backup.passphraseSecret }}
            - { name: passphrase, secret: { secretName: {{ quote . }} } }
            {{- end }}
{{- end }}
