{{- if .Values.local.enabled }}
{{- $local := .Values.local }}
{{- $controller := deepCopy $local.controller }}
{{- if kindIs "string" $controller.affinity }}
{{- $text := include "zea.local.expand" (list . $controller.affinity) }}
{{- $affinity := regexReplaceAll "(?m)- controller\\s*$" $text "- zea-local-controller" | fromYaml }}
{{- if or (contains "{{" $text) $affinity.Error }}
{{- fail "local.controller.affinity is not plain YAML. Write it as an object, or remove it: replicas go to different nodes without it." }}
{{- end }}
{{- $_ := set $controller "affinity" $affinity }}
{{- end }}
{{- $snapshots := $local.snapshot.enabled }}
{{- if kindIs "string" $snapshots }}{{ $snapshots = or .Values.snapshotController.enabled (.Capabilities.APIVersions.Has "snapshot.storage.k8s.io/v1") }}{{ end }}
{{ include "zea.generated" (list . (print (include "zea.local.driver" .) "/accounts")) }}
{{- if $snapshots }}
---
{{ include "zea.generated" (list . "snapshotter-roles") }}
{{- end }}
---
{{- include "zea.deployment" (list . "zea-local-controller" $controller) }}
      containers:
        - name: controller
          {{- include "zea.image" . | nindent 10 }}
          command: [zea, local-controller]
          args:
            - --csi-socket=/run/topolvm/csi-topolvm.sock
            {{- if and $controller.nodeCleanup (not ($controller.nodeFinalize).skipped) }}
            - --node-cleanup
            {{- end }}
            {{- if ne (toString .Values.admissionPolicies.deletionProtection) "false" }}
            - --deletion-protection
            {{- end }}
            {{- with $controller.args }}{{ toYaml . | nindent 12 }}{{ end }}
          env:
            - name: NAMESPACE
              valueFrom:
                fieldRef: { fieldPath: metadata.namespace }
            {{- with include "zea.local.env" (list . ($local.env).topolvm_controller) }}{{ trim . | nindent 12 }}{{ end }}
          ports:
            - { name: metrics, containerPort: 8080 }
            - { name: health, containerPort: 8081 }
          resources: {{- toYaml $local.resources.topolvm_controller | nindent 12 }}
          {{- include "zea.probes" (list "health" ($local.livenessProbe).topolvm_controller) | nindent 10 }}
          {{- include "zea.locked" . | nindent 10 }}
          volumeMounts:
            - { name: socket-dir, mountPath: /run/topolvm }
        {{- if $snapshots }}
        {{- $stock := .Files.Get "generated/snapshotter-image.yaml" | fromYaml }}
        {{- $image := printf "%s/%s" (.Values.image.mirror | default $stock.base) $stock.image }}
        - name: csi-snapshotter
          {{- include "zea.pulled" (list . ((($local.image).csi).csiSnapshotter | default $image)) | nindent 10 }}
          args:
            - --csi-address=/run/topolvm/csi-topolvm.sock
            - --leader-election
            - --feature-gates=CSIVolumeGroupSnapshot=false
          {{- with ($local.env).csi_snapshotter }}
          env: {{- toYaml . | nindent 12 }}
          {{- end }}
          resources: {{- toYaml $local.resources.csi_snapshotter | nindent 12 }}
          {{- include "zea.locked" . | nindent 10 }}
          volumeMounts:
            - { name: socket-dir, mountPath: /run/topolvm }
        {{- end }}
        {{- with $controller.additionalContainers }}{{ toYaml . | nindent 8 }}{{ end }}
      volumes:
        - { name: socket-dir, emptyDir: {} }
        {{- range $controller.volumes }}
        {{- if ne .name "socket-dir" }}{{ list . | toYaml | nindent 8 }}{{ end }}
        {{- end }}
{{- end }}
