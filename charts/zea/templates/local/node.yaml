{{- if .Values.local.enabled }}
{{- $local := .Values.local }}
{{- $node := $local.node }}
{{- $kubelet := clean $node.kubeletWorkDirectory }}
{{- $driver := include "zea.local.driver" . }}
{{- $usesSocket := include "zea.local.usesSocket" . }}
{{- $sets := include "zea.local.nodeSets" . | fromYamlArray }}
{{- range $index, $set := $sets }}
{{- $name := eq $index 0 | ternary "zea-local-node" (printf "zea-local-node-%d" $index) }}
{{- /* As in TopoLVM, what is not about placement or classes comes from local.lvmd for every set. */}}
{{- $lvmd := empty $usesSocket | ternary $local.lvmd dict }}

{{- $config := merge (dict "device-classes" $set.deviceClasses) ($set.additionalLVMDYamlContent | default dict) }}
{{- with $set.lvcreateOptionClasses }}{{ $_ := set $config "lvcreate-option-classes" . }}{{ end }}
{{- $usesLVM := false }}
{{- $directories := list }}
{{- range $set.deviceClasses }}
{{- if eq (.type | default "") "file" }}{{ $directories = append $directories (clean .file.directory) }}{{ else }}{{ $usesLVM = true }}{{ end }}
{{- end }}
{{- $hostLVM := and $usesLVM (eq $node.lvmMode "host") }}

{{- /* Each is mounted at its own path. The first four names are TopoLVM's, for containers that users add. */}}
{{- $paths := list
  (dict "name" "devices-dir" "path" "/dev" "type" "Directory")
  (dict "name" "registration-dir" "path" (print $kubelet "/plugins_registry") "type" "Directory")
  (dict "name" "csi-plugin-dir" "path" (print $kubelet "/plugins/kubernetes.io/csi") "propagation" "Bidirectional")
  (dict "name" "pod-volumes-dir" "path" (print $kubelet "/pods") "propagation" "Bidirectional")
  (dict "name" "node-plugin-dir" "path" (printf "%s/plugins/%s/node" $kubelet $driver)) }}
{{- /* A directory made in place of a disk that is not mounted would look like a class without volumes. */}}
{{- $type := $node.createDirectories | ternary "DirectoryOrCreate" "Directory" }}
{{- range $number, $directory := uniq $directories }}
{{- $paths = append $paths (dict "name" (printf "files-%d" $number) "path" $directory "type" $type "propagation" "HostToContainer") }}
{{- end }}
{{- /* Only udev knows the whole model and the serial number of most disks. */}}
{{- if toJson $set.deviceClasses | contains "\"disk-selector\":{" }}
{{- $paths = append $paths (dict "name" "udev" "path" "/run/udev") }}
{{- end }}
{{- if $usesSocket }}
{{- $paths = append $paths (dict "name" "lvmd-socket-dir" "path" (dir $node.lvmdSocket)) }}
{{- else if and $usesLVM (not $hostLVM) }}
{{- /* Both LVMs must share their locks, and agree on which devices to look at. */}}
{{- range $volume, $path := dict "lvm-locks" "/run/lock/lvm" "lvm-run" "/run/lvm" "lvm-config" "/etc/lvm" }}
{{- $paths = append $paths (dict "name" $volume "path" $path) }}
{{- end }}
{{- end }}

{{- $pod := dict "priorityClassName" ($node.priorityClassName | default "system-node-critical") }}
{{- $_ := set $pod "nodeSelector" (merge dict ($set.nodeSelector | default dict) ($node.nodeSelector | default dict)) }}
{{- $_ := set $pod "tolerations" (concat ($node.tolerations | default list) ($set.tolerations | default list) | uniq | include "zea.tolerations" | fromYamlArray) }}
{{- $_ := set $pod "initContainers" (concat ($lvmd.initContainers | default list) ($node.initContainers | default list)) }}
{{- $affinity := deepCopy ($set.affinity | default $node.affinity | default dict) }}
{{- if gt (len $sets) 1 }}
{{- /* Should a node be in two sets, one pod stays Pending. Two drivers must never serve one node. */}}
{{- $term := dict "topologyKey" "kubernetes.io/hostname" "labelSelector" (dict "matchLabels" (include "zea.labels" "zea-local-node" | fromYaml)) }}
{{- $apart := $affinity.podAntiAffinity | default dict }}
{{- $_ := set $apart "requiredDuringSchedulingIgnoredDuringExecution" (append ($apart.requiredDuringSchedulingIgnoredDuringExecution | default list) $term) }}
{{- $_ := set $affinity "podAntiAffinity" $apart }}
{{- end }}
{{- $_ := set $pod "affinity" $affinity }}
{{- $selector := include "zea.labelsWith" (list "zea-local-node" (dict "zea.piraeus.io/node-set" (toString $index))) | fromYaml }}
{{- $annotations := merge dict ($node.podAnnotations | default dict) ($node.metrics.enabled | ternary ($node.metrics.annotations | default dict) dict) }}

{{- if $directories }}{{ $annotations = merge $annotations (dict "kubectl.kubernetes.io/default-container" "node") }}{{ end }}

{{- if not $usesSocket }}
{{- $_ := set $annotations "checksum/config" (toYaml $config | sha256sum) }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "zea.labels" "zea-local-node" | nindent 4 }}
data:
  lvmd.yaml: | {{- toYaml $config | nindent 4 }}
{{- end }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ $name }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "zea.labelsWith" (list "zea-local-node" $node.labels) | nindent 4 }}
spec:
  {{- with $node.updateStrategy }}
  updateStrategy: {{- toYaml . | nindent 4 }}
  {{- end }}
  selector:
    matchLabels: {{- toYaml $selector | nindent 6 }}
  template:
    metadata:
      labels: {{- merge dict $selector ($node.podLabels | default dict) | toYaml | nindent 8 }}
      annotations: {{- toYaml $annotations | nindent 8 }}
    spec:
      {{- include "zea.pod" (list $ "zea-local-node" $pod) | nindent 6 }}
      {{- if or $hostLVM $directories }}
      hostPID: true
      {{- end }}
      {{- with $node.podSecurityContext }}
      securityContext: {{- toYaml . | nindent 8 }}
      {{- end }}
      containers:
        - name: node
          {{- include "zea.image" $ | nindent 10 }}
          command: [zea, local-node]
          args:
            - {{ include "zea.flag" (list "kubelet-dir" $kubelet) }}
            - {{ include "zea.flag" (list "csi-socket" (printf "%s/plugins/%s/node/csi-topolvm.sock" $kubelet $driver)) }}
            {{- if $usesSocket }}
            - {{ include "zea.flag" (list "lvmd-socket" $node.lvmdSocket) }}
            {{- else }}
            - --embed-lvmd
            - --lvm-mode={{ $hostLVM | ternary "host" "image" }}
            {{- end }}
            {{- with $node.args }}{{ toYaml . | nindent 12 }}{{ end }}
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef: { fieldPath: spec.nodeName }
            - name: ZEA_POD_UID
              valueFrom:
                fieldRef: { fieldPath: metadata.uid }
            - name: POD_IP
              valueFrom:
                fieldRef: { fieldPath: status.podIP }
            {{- if $directories }}
            {{- /* A copy freezes its source from this process's cgroup, so the thaw outlives the pod. */}}
            - { name: ZEA_HOST_INIT_PID, value: "1" }
            {{- end }}
            {{- with include "zea.local.env" (list $ (concat ($lvmd.env | default list) (($local.env).topolvm_node | default list) | uniq)) }}{{ trim . | nindent 12 }}{{ end }}
          ports:
            - { name: metrics, containerPort: 8080 }
            - { name: health, containerPort: 9808 }
            - { name: move, containerPort: 9820 }
          resources: {{- toYaml $local.resources.topolvm_node | nindent 12 }}
          {{- include "zea.probes" (list "health" ($local.livenessProbe).topolvm_node) | nindent 10 }}
          securityContext: {{- merge (dict "privileged" true "runAsUser" 0 "runAsGroup" 0) ($node.securityContext | default dict) | toYaml | nindent 12 }}
          volumeMounts:
            {{- range $paths }}
            - name: {{ .name }}
              mountPath: {{ quote .path }}
              {{- with .propagation }}
              mountPropagation: {{ . }}
              {{- end }}
            {{- end }}
            {{- if not $usesSocket }}
            - { name: config, mountPath: /etc/topolvm, readOnly: true }
            {{- end }}
            {{- with $node.additionalVolumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
        {{- if $directories }}
        {{- /* For a host that refuses that: it thaws the source if the node container is killed and does not come back. */}}
        - name: thaw
          {{- include "zea.image" $ | nindent 10 }}
          command: [zea, lvmd, thaw]
          resources:
            requests: { cpu: 1m, memory: 32Mi }
          securityContext: {{- merge (dict "privileged" true "runAsUser" 0 "runAsGroup" 0) ($node.securityContext | default dict) | toYaml | nindent 12 }}
          volumeMounts:
            {{- range $paths }}
            {{- if or (has .name (list "devices-dir" "pod-volumes-dir")) (hasPrefix "files-" .name) }}
            - name: {{ .name }}
              mountPath: {{ quote .path }}
              {{- if .propagation }}
              mountPropagation: HostToContainer
              {{- end }}
            {{- end }}
            {{- end }}
            - { name: config, mountPath: /etc/topolvm, readOnly: true }
        {{- end }}
        {{- with concat ($lvmd.additionalContainers | default list) ($node.additionalContainers | default list) }}{{ toYaml . | nindent 8 }}{{ end }}
      volumes:
        {{- range $paths }}
        - name: {{ .name }}
          hostPath: { path: {{ quote .path }}, type: {{ .type | default "DirectoryOrCreate" }} }
        {{- end }}
        {{- if not $usesSocket }}
        - { name: config, configMap: { name: {{ $name }} } }
        {{- end }}
        {{- with concat ($lvmd.additionalVolumes | default list) ($node.additionalVolumes | default list) | uniq }}{{ toYaml . | nindent 8 }}{{ end }}
{{- end }}
{{- end }}
