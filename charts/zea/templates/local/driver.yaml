{{- if .Values.local.enabled }}
{{- $local := .Values.local }}
{{- $driver := include "zea.local.driver" . }}
{{- /* A template, unlike the piraeus.io CRDs: the chart has no object of this kind, and a value chooses the group. */}}
{{- $crd := include "zea.generated" (list . (print $driver "/crd")) | fromYaml }}
{{ merge $crd (dict "metadata" (dict "annotations" (($local.crd).annotations | default dict))) | toYaml }}
---
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata: {{- include "zea.kept" (dict "root" . "name" $driver) | nindent 2 }}
spec:
  attachRequired: false
  podInfoOnMount: true
  storageCapacity: true
  volumeLifecycleModes: [Persistent]

{{- if .Values.admissionPolicies.restoredVolumes }}
---
{{ include "zea.generated" (list . (print $driver "/restore-policy")) }}
{{- end }}

{{- if .Values.admissionPolicies.localNode }}
---
{{ include "zea.generated" (list . (print $driver "/policy")) }}
{{- end }}

{{- if $local.priorityClass.enabled }}
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {{- include "zea.kept" (dict "root" . "name" $local.priorityClass.name) | nindent 2 }}
value: {{ int $local.priorityClass.value }}
description: For pods with local volumes, which can run on one node only.
{{- end }}

{{- range $local.storageClasses }}
{{- if .storageClass }}
{{- $parameters := dict }}
{{- with .storageClass.fsType }}{{ $_ := set $parameters "csi.storage.k8s.io/fstype" . }}{{ end }}
{{- range $key, $value := .storageClass.additionalParameters }}
{{- $_ := set $parameters (include "zea.local.expand" (list $ $key)) $value }}
{{- end }}
{{- include "zea.storageClass" (dict "root" $ "name" .name "provisioner" $driver "parameters" $parameters "class" .storageClass) }}
{{- end }}
{{- end }}
{{- end }}
