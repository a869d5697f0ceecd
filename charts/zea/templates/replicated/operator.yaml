{{- if .Values.replicated.enabled }}
{{- $operator := .Values.replicated.operator }}
{{ include "zea.generated" (list . "operator-account") }}
{{- if .Values.admissionPolicies.restoredVolumes }}
---
{{ include "zea.generated" (list . "restore-policy") }}
{{- end }}
{{- $args := list "--leader-elect" }}
{{- if not .Values.admissionPolicies.failover }}{{ $args = append $args "--no-failover-policy" }}{{ end }}
---
apiVersion: v1
kind: Service
metadata: {{- include "zea.metadata" (list . "zea-operator") | nindent 2 }}
spec:
  type: ClusterIP
  selector: {{- include "zea.labels" "zea-operator" | nindent 4 }}
  ports:
    - { name: webhook, port: 443, targetPort: webhook }
---
{{- include "zea.deployment" (list . "zea-operator" $operator) }}
      containers:
        - name: operator
          {{- include "zea.image" . | nindent 10 }}
          command: [zea, operator]
          args: {{- concat $args (ne (toString .Values.admissionPolicies.deletionProtection) "false" | ternary (list "--deletion-protection") list) ($operator.args | default list) | toYaml | nindent 12 }}
          env:
            - name: ZEA_IMAGE
              value: {{ include "zea.imageName" . | quote }}
            {{- with include "zea.pullSecretNames" . | fromYamlArray }}
            - name: PULL_SECRET
              value: {{ first . | quote }}
            {{- end }}
            {{- with $operator.env }}{{ toYaml . | nindent 12 }}{{ end }}
          ports:
            - { name: webhook, containerPort: 9443 }
            - { name: metrics, containerPort: 8081 }
          resources: {{- toYaml $operator.resources | nindent 12 }}
          {{- include "zea.probes" (list "metrics" dict) | nindent 10 }}
          {{- include "zea.locked" . | nindent 10 }}
{{- end }}
