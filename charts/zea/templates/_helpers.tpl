{{/* Names are fixed, because a cluster has one Zea and the programs' RBAC names them. Takes the component. */}}
{{- define "zea.labels" -}}
app.kubernetes.io/name: zea
app.kubernetes.io/component: {{ . }}
{{- end }}

{{/* Takes (list component extraLabels). Ours win, since selectors depend on them. */}}
{{- define "zea.labelsWith" -}}
{{ merge (include "zea.labels" (first .) | fromYaml) (last . | default dict) | toYaml }}
{{- end }}

{{/* Takes (list root name). */}}
{{- define "zea.metadata" -}}
name: {{ last . }}
namespace: {{ (first .).Release.Namespace | quote }}
labels: {{- include "zea.labels" (last .) | nindent 2 }}
{{- end }}

{{/* Metadata of an object that volumes depend on, and that no installer may delete. Takes name, labels, annotations. */}}
{{- define "zea.kept" -}}
{{- $keep := .root.Files.Get "generated/keep.yaml" | fromYaml -}}
name: {{ .name | quote }}
labels: {{- merge $keep.labels (.labels | default dict) | toYaml | nindent 2 }}
annotations: {{- merge $keep.annotations (.annotations | default dict) | toYaml | nindent 2 }}
{{- end }}

{{/* Objects that the code defines. Takes (list root file). */}}
{{- define "zea.generated" -}}
{{- $root := first . -}}
{{ $root.Files.Get (printf "generated/%s.yaml" (last .)) | replace ":RELEASE_NAMESPACE:" (printf ":%s:" $root.Release.Namespace) | replace "RELEASE_NAMESPACE" (quote $root.Release.Namespace) }}
{{- end }}

{{- define "zea.imageName" -}}
{{- with .Values.image -}}
{{ list .registry .repository | compact | join "/" }}:{{ .tag | default $.Chart.AppVersion }}{{ with .digest }}@{{ . }}{{ end }}
{{- end }}
{{- end }}

{{/* What every unprivileged container has besides its image. */}}
{{- define "zea.locked" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
{{- end }}

{{/* Takes (list root image). */}}
{{- define "zea.pulled" -}}
image: {{ last . | quote }}
{{- with (first .).Values.image.pullPolicy }}
imagePullPolicy: {{ . }}
{{- end }}
terminationMessagePolicy: FallbackToLogsOnError
{{- end }}

{{- define "zea.image" -}}
{{ include "zea.pulled" (list . (include "zea.imageName" .)) }}
{{- end }}

{{/* A YAML list of names. Pull secrets may be written as `regcred` or as `name: regcred`. */}}
{{- define "zea.pullSecretNames" -}}
{{- $names := list }}
{{- range .Values.image.pullSecrets }}
{{- if kindIs "string" . }}{{ $names = append $names . }}{{ else }}{{ $names = append $names .name }}{{ end }}
{{- end }}
{{- toYaml $names }}
{{- end }}

{{/* The fields that all pods share. Takes (list root account values). */}}
{{- define "zea.pod" -}}
{{- $values := last . -}}
serviceAccountName: {{ index . 1 }}
nodeSelector: {{- merge (dict "kubernetes.io/os" "linux") ($values.nodeSelector | default dict) | toYaml | nindent 2 }}
{{- with include "zea.pullSecretNames" (first .) | fromYamlArray }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- range $key := list "priorityClassName" "tolerations" "affinity" "initContainers" "terminationGracePeriodSeconds" }}
{{- with get $values $key }}
{{ dict $key . | toYaml }}
{{- end }}
{{- end }}
{{- end }}

{{/* A YAML list of tolerations: the user's, and those that let storage run on a node that the fail-over agent tainted. */}}
{{- define "zea.tolerations" -}}
{{- $all := . | default list }}
{{- range list "force-io-error" "lost-quorum" }}
{{- $all = append $all (dict "key" (print "drbd.linbit.com/" .) "operator" "Exists" "effect" "NoSchedule") }}
{{- end }}
{{- toYaml $all }}
{{- end }}

{{/*
A Deployment up to its containers. Takes (list root name values).
The spread puts replicas on different nodes whenever there are several, and unlike an anti-affinity it allows one node.
*/}}
{{- define "zea.deployment" -}}
{{- $root := first . }}{{ $name := index . 1 }}{{ $values := deepCopy (last .) }}
{{- $_ := set $values "tolerations" (include "zea.tolerations" $values.tolerations | fromYamlArray) }}
{{- if and $values.podDisruptionBudget.enabled (gt (int $values.replicaCount) 1) }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "zea.metadata" (list $root $name) | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "zea.labels" $name | nindent 6 }}
---
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  namespace: {{ $root.Release.Namespace | quote }}
  labels: {{- include "zea.labelsWith" (list $name $values.labels) | nindent 4 }}
spec:
  replicas: {{ int $values.replicaCount }}
  {{- with $values.updateStrategy }}
  strategy: {{- toYaml . | nindent 4 }}
  {{- end }}
  {{- with $values.minReadySeconds }}
  minReadySeconds: {{ int . }}
  {{- end }}
  selector:
    matchLabels: {{- include "zea.labels" $name | nindent 6 }}
  template:
    metadata:
      labels: {{- include "zea.labelsWith" (list $name $values.podLabels) | nindent 8 }}
      {{- with $values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      {{- include "zea.pod" (list $root $name $values) | nindent 6 }}
      securityContext: {{- toYaml $root.Values.podSecurityContext | nindent 8 }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: DoNotSchedule
          nodeTaintsPolicy: Honor
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels: {{- include "zea.labels" $name | nindent 14 }}
{{- end }}

{{/* Takes (list port livenessSettings). */}}
{{- define "zea.probes" -}}
{{- $port := first . }}
{{- $liveness := dict "httpGet" (dict "path" "/healthz" "port" $port) "periodSeconds" 20 "timeoutSeconds" 10 }}
{{- range $key, $value := last . }}{{ if $value }}{{ $_ := set $liveness $key $value }}{{ end }}{{ end -}}
startupProbe:
  httpGet: { path: /healthz, port: {{ $port }} }
  periodSeconds: 2
  timeoutSeconds: 5
  failureThreshold: 150
livenessProbe: {{- toYaml $liveness | nindent 2 }}
readinessProbe:
  httpGet: { path: /readyz, port: {{ $port }} }
  periodSeconds: 5
  timeoutSeconds: 5
{{- end }}

{{/* One argument, from (list flag value). The kubelet would expand $(NAME) in it. */}}
{{- define "zea.flag" -}}
{{ printf "--%s=%s" (first .) (last . | toString | replace "$" "$$") | quote }}
{{- end }}

{{/* Takes root, name, provisioner, parameters and class, which holds the other fields. */}}
{{- define "zea.storageClass" -}}
{{- $annotations := deepCopy (.class.annotations | default dict) }}
{{- if .class.isDefaultClass }}{{ $_ := set $annotations "storageclass.kubernetes.io/is-default-class" "true" }}{{ end }}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {{- include "zea.kept" (dict "root" .root "name" .name "labels" .class.labels "annotations" $annotations) | nindent 2 }}
provisioner: {{ .provisioner }}
{{- with .parameters }}
parameters:
  {{- range $key, $value := . }}
  {{ toJson $key }}: {{ kindIs "string" $value | ternary $value (toJson $value) | toJson }}
  {{- end }}
{{- end }}
{{- range $key := list "reclaimPolicy" "volumeBindingMode" "allowVolumeExpansion" "mountOptions" "allowedTopologies" }}
{{- with get $.class $key }}
{{ dict $key . | toYaml }}
{{- end }}
{{- end }}
{{- end }}

{{/* A YAML list of what the API server would refuse in a pod that has parts from the values. Takes (list section spec). */}}
{{- define "zea.podProblems" -}}
{{- $where := first . }}{{ $pod := last . }}
{{- $problems := list }}{{ $volumes := list }}{{ $containers := list }}
{{- range $pod.volumes }}
{{- if has .name $volumes }}{{ $problems = append $problems (printf "%s: the pod has two volumes called %v. Rename or remove yours." $where .name) }}{{ end }}
{{- $volumes = append $volumes .name }}
{{- end }}
{{- range $container := concat ($pod.initContainers | default list) $pod.containers }}
{{- if not (and .name .image) }}{{ $problems = append $problems (printf "%s: the container %s needs a name and an image." $where (.name | default .image | toJson)) }}{{ end }}
{{- if has .name $containers }}{{ $problems = append $problems (printf "%s: the pod has two containers called %v. Rename or remove yours." $where .name) }}{{ end }}
{{- $containers = append $containers .name }}
{{- $paths := list }}
{{- range .volumeMounts }}
{{- if has .mountPath $paths }}{{ $problems = append $problems (printf "%s: the container %v mounts %v twice. Remove your mount." $where $container.name .mountPath) }}{{ end }}
{{- $paths = append $paths .mountPath }}
{{- if not (has .name $volumes) }}
{{- $remedy := eq (toString .name) "lvmd-socket-dir" | ternary "lvmd runs inside the node's container and has no socket, so remove that container." (printf "Add that volume, or remove the mount. The pod has %s." (join ", " $volumes)) }}
{{- $problems = append $problems (printf "%s: the container %v mounts the volume %v, which the pod lacks. %s" $where $container.name .name $remedy) }}
{{- end }}
{{- end }}
{{- end }}
{{- toYaml $problems }}
{{- end }}
