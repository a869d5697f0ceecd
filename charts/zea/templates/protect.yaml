{{- if and .Values.protect.enabled (or .Values.replicated.enabled .Values.local.enabled) }}
{{- $controller := .Values.protect.controller }}
{{ include "zea.generated" (list . "protect-crds") }}
---
{{ include "zea.generated" (list . "protect-account") }}
---
{{- include "zea.deployment" (list . "zea-protect-controller" $controller) }}
      containers:
        - name: controller
          {{- include "zea.image" . | nindent 10 }}
          command: [zea, protect-controller]
          {{- with $controller.args }}
          args: {{- toYaml . | nindent 12 }}
          {{- end }}
          env:
            - name: ZEA_IMAGE
              value: {{ include "zea.imageName" . | quote }}
            {{- with include "zea.pullSecretNames" . | fromYamlArray }}
            - name: PULL_SECRETS
              value: {{ join "," . | quote }}
            {{- end }}
          ports:
            - { name: metrics, containerPort: 8081 }
          resources: {{- toYaml $controller.resources | nindent 12 }}
          {{- include "zea.probes" (list "metrics" dict) | nindent 10 }}
          {{- include "zea.locked" . | nindent 10 }}
{{- end }}
