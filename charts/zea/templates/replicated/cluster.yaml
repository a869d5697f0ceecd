{{- if .Values.replicated.enabled }}
{{- $values := .Values.replicated }}
{{- with $values.passphrase }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "zea.kept" (dict "root" $ "name" "linstor-passphrase") | nindent 2 }}
  namespace: {{ $.Release.Namespace | quote }}
immutable: true
data:
  MASTER_PASSPHRASE: {{ b64enc . | quote }}
{{- end }}

{{- if $values.cluster.enabled }}
{{- $spec := deepCopy ($values.cluster.spec | default dict) }}
{{- $source := dict }}
{{- with .Values.image.pullPolicy }}{{ $_ := set $source "pullPolicy" . }}{{ end }}
{{- with include "zea.pullSecretNames" . | fromYamlArray }}{{ $_ := set $source "pullSecrets" . }}{{ end }}
{{- if and .Values.image.mirror (not $spec.repository) }}{{ $_ := set $source "repository" .Values.image.mirror }}{{ end }}
{{- if $source }}{{ $_ := set $spec "imageSource" (merge ($spec.imageSource | default dict) $source) }}{{ end }}
{{- if $values.passphrase }}{{ $_ := set $spec "linstorPassphraseSecret" "linstor-passphrase" }}{{ end }}
---
apiVersion: piraeus.io/v1
kind: LinstorCluster
metadata: {{- include "zea.kept" (dict "root" . "name" $values.cluster.name "labels" $values.cluster.labels "annotations" $values.cluster.annotations) | nindent 2 }}
spec: {{- toYaml $spec | nindent 2 }}
{{- end }}

{{- range $kind, $objects := dict "LinstorSatelliteConfiguration" $values.satelliteConfigurations "LinstorNodeConnection" $values.nodeConnections }}
{{- range $objects }}
---
apiVersion: piraeus.io/v1
kind: {{ $kind }}
metadata: {{- include "zea.kept" (dict "root" $ "name" .name "labels" .labels "annotations" .annotations) | nindent 2 }}
spec: {{- toYaml .spec | nindent 2 }}
{{- end }}
{{- end }}

{{- range $values.storageClasses }}
{{- $class := mergeOverwrite (dict "volumeBindingMode" "WaitForFirstConsumer" "allowVolumeExpansion" true) . }}
{{- include "zea.storageClass" (dict "root" $ "name" .name "provisioner" "linstor.csi.linbit.com" "parameters" .parameters "class" $class) }}
{{- end }}
{{- end }}
