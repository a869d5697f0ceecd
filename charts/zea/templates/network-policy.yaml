{{- /* Kubelets can always reach their own pods, so probes need no rule. LINSTOR's pods are not selected. */}}
{{- if .Values.networkPolicy.enabled }}
{{- $policy := .Values.networkPolicy }}
{{- $components := list }}
{{- if .Values.replicated.enabled }}{{ $components = append $components "zea-operator" }}{{ end }}
{{- if .Values.local.enabled }}{{ $components = concat $components (list "zea-local-controller" "zea-local-node") }}{{ end }}
{{- if .Values.protect.enabled }}{{ $components = append $components "zea-protect-controller" }}{{ end }}
{{- range $components }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "zea.metadata" (list $ .) | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "zea.labels" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{ port: metrics }]
      {{- with $policy.metricsFrom }}
      from: {{- toYaml . | nindent 8 }}
      {{- end }}
    {{- if eq . "zea-local-node" }}
    - ports: [{ port: move }]
      from:
        - podSelector:
            matchLabels: {{- include "zea.labels" . | nindent 14 }}
    {{- end }}
    {{- if eq . "zea-operator" }}
    - ports: [{ port: webhook }]
      {{- with $policy.webhookFrom }}
      from: {{- toYaml . | nindent 8 }}
      {{- end }}
    {{- end }}
{{- end }}
{{- end }}
