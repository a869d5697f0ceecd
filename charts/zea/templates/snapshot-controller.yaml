{{- if .Values.snapshotController.enabled }}
{{- $controller := .Values.snapshotController }}
{{- $stock := .Files.Get "generated/snapshotter-image.yaml" | fromYaml }}
{{- /* It is released together with the sidecar. */}}
{{- $image := printf "%s/%s" (.Values.image.mirror | default $stock.base) (replace "csi-snapshotter" "snapshot-controller" $stock.image) }}
{{- if $controller.crds }}
{{ include "zea.generated" (list . "snapshot-crds") }}
---
{{- end }}
{{ include "zea.generated" (list . "snapshot-controller-account") }}
---
{{- include "zea.deployment" (list . "zea-snapshot-controller" $controller) }}
      containers:
        - name: snapshot-controller
          {{- include "zea.pulled" (list . ($controller.image | default $image)) | nindent 10 }}
          args:
            - --leader-election
            - --leader-election-namespace={{ .Release.Namespace }}
            - --feature-gates=CSIVolumeGroupSnapshot=false
            {{- with $controller.args }}{{ toYaml . | nindent 12 }}{{ end }}
          resources: {{- toYaml $controller.resources | nindent 12 }}
          {{- include "zea.locked" . | nindent 10 }}
{{- end }}
