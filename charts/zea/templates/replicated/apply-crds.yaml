{{- /*
Helm installs a crds folder once and never updates it, so a Job does. Its account exists only while it runs.
A rollback runs no Job: the newer schema accepts all that the older one did, and so drops no field.
*/}}
{{- if and .Values.replicated.enabled .Values.replicated.applyCRDs }}
{{- $hook := dict "helm.sh/hook" "pre-install,pre-upgrade" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
{{- range include "zea.generated" (list . "apply-crds-account") | splitList "\n---\n" }}
---
{{ merge (fromYaml .) (dict "metadata" (dict "annotations" (merge (dict "helm.sh/hook-weight" "-1") $hook))) | toYaml }}
{{- end }}
{{- $placement := pick .Values.replicated.operator "nodeSelector" "priorityClassName" "affinity" }}
{{- $_ := set $placement "tolerations" (include "zea.tolerations" .Values.replicated.operator.tolerations | fromYamlArray) }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "zea.metadata" (list . "zea-apply-crds") | nindent 2 }}
  annotations: {{- toYaml $hook | nindent 4 }}
spec:
  backoffLimit: 2
  activeDeadlineSeconds: 600
  template:
    metadata:
      labels: {{- include "zea.labelsWith" (list "zea-apply-crds" .Values.replicated.operator.podLabels) | nindent 8 }}
      {{- with .Values.replicated.operator.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      {{- include "zea.pod" (list . "zea-apply-crds" $placement) | nindent 6 }}
      securityContext: {{- toYaml .Values.podSecurityContext | nindent 8 }}
      restartPolicy: Never
      containers:
        - name: apply-crds
          {{- include "zea.image" . | nindent 10 }}
          # Under Helm's own name, or Helm 4 would find these fields in conflict when it installs the chart again.
          command: [zea, apply-crds, --field-manager=helm]
          resources: {{- toYaml .Values.replicated.operator.resources | nindent 12 }}
          {{- include "zea.locked" . | nindent 10 }}
{{- end }}
