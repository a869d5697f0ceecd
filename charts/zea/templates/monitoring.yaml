{{- $all := .Values.monitoring }}
{{- $replicated := .Values.replicated.enabled }}

{{- /* Takes (list root name settings...). Later settings win, and users' labels win over ours. */}}
{{- define "zea.monitoring.metadata" -}}
{{- $root := first . }}
{{- $namespace := $root.Release.Namespace }}
{{- $labels := include "zea.labels" "monitoring" | fromYaml }}
{{- range prepend (slice . 2) $root.Values.monitoring }}
{{- $namespace = .namespace | default $namespace }}
{{- $labels = mergeOverwrite $labels (.labels | default dict) (.additionalLabels | default dict) }}
{{- end -}}
name: {{ index . 1 }}
namespace: {{ quote $namespace }}
labels: {{- toYaml $labels | nindent 2 }}
{{- end }}

{{- $node := list (dict "action" "replace" "sourceLabels" (list "__meta_kubernetes_pod_node_name") "targetLabel" "node") }}
{{- $targets := list }}
{{- if $replicated }}
{{- /* The fail-over agent declares no port. */}}
{{- $agent := $node }}
{{- range $regex, $address := dict "([^:]+)" "$1:8000" "(.*:.*)" "[$1]:8000" }}
{{- $agent = append $agent (dict "action" "replace" "sourceLabels" (list "__meta_kubernetes_pod_ip") "regex" $regex "replacement" $address "targetLabel" "__address__") }}
{{- end }}
{{- /* LINSTOR would otherwise ask every satellite for its error reports at each scrape. */}}
{{- $targets = list
  (dict "job" "zea-operator" "app" "zea" "endpoint" (dict "port" "metrics"))
  (dict "job" "ha-controller" "app" "piraeus-datastore" "endpoint" (dict "relabelings" $agent))
  (dict "job" "linstor-controller" "app" "piraeus-datastore" "endpoint" (dict "port" "api" "params" (dict "error_reports" (list "false"))))
  (dict "job" "linstor-satellite" "app" "piraeus-datastore" "endpoint" (dict "port" "prometheus" "relabelings" $node)) }}
{{- end }}
{{- if .Values.local.enabled }}
{{- $targets = concat $targets (list
  (dict "job" "zea-local-controller" "app" "zea" "endpoint" (dict "port" "metrics") "args" .Values.local.controller.args "own" (.Values.local.controller.prometheus).podMonitor)
  (dict "job" "zea-local-node" "app" "zea" "endpoint" (dict "port" "metrics" "honorLabels" true "relabelings" $node) "args" .Values.local.node.args "own" (.Values.local.node.prometheus).podMonitor)) }}
{{- end }}
{{- if .Values.protect.enabled }}
{{- $targets = append $targets (dict "job" "zea-protect-controller" "app" "zea" "endpoint" (dict "port" "metrics")) }}
{{- end }}

{{- range $targets }}
{{- $own := .own | default dict }}
{{- if or (and $all.enabled $all.podMonitors.enabled) $own.enabled }}
{{- $endpoint := merge (dict "path" "/metrics") .endpoint }}
{{- range $settings := list $all.podMonitors $own }}
{{- range $key := list "interval" "scrapeTimeout" }}
{{- with get $settings $key }}{{ $_ := set $endpoint $key . }}{{ end }}
{{- end }}
{{- range $key := list "relabelings" "metricRelabelings" }}
{{- with get $settings $key }}{{ $_ := set $endpoint $key (concat (get $endpoint $key | default list) .) }}{{ end }}
{{- end }}
{{- end }}
{{- $secure := false }}
{{- range .args }}
{{- if regexMatch "^--?secure-metrics-server(=|$)" . }}{{ $secure = regexMatch "(?i)(server|=1|=t|=true)$" . }}{{ end }}
{{- end }}
{{- if $secure }}
{{- /* A PodMonitor can take a token only from a Secret beside it. This account may do nothing but read metrics. */}}
{{- $reader := print .job "-metrics-reader" }}
{{- $metadata := include "zea.monitoring.metadata" (list $ $reader $all.podMonitors $own) | fromYaml }}
{{- $_ := set $endpoint "scheme" "https" }}
{{- $_ := set $endpoint "tlsConfig" (dict "insecureSkipVerify" true) }}
{{- $_ := set $endpoint "authorization" (dict "credentials" (dict "name" $reader "key" "token")) }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {{- toYaml $metadata | nindent 2 }}
---
apiVersion: v1
kind: Secret
metadata: {{- toYaml $metadata | nindent 2 }}
  annotations:
    kubernetes.io/service-account.name: {{ $reader }}
type: kubernetes.io/service-account-token
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{- omit $metadata "namespace" | toYaml | nindent 2 }}
rules:
  - { nonResourceURLs: [/metrics], verbs: [get] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {{- omit $metadata "namespace" | toYaml | nindent 2 }}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $reader }} }
subjects:
  - { kind: ServiceAccount, name: {{ $reader }}, namespace: {{ quote $metadata.namespace }} }
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {{- include "zea.monitoring.metadata" (list $ (print "zea-" (trimPrefix "zea-" .job)) $all.podMonitors $own) | nindent 2 }}
spec:
  jobLabel: app.kubernetes.io/component
  namespaceSelector:
    matchNames: [{{ quote $.Release.Namespace }}]
  selector:
    matchLabels:
      app.kubernetes.io/name: {{ .app }}
      app.kubernetes.io/component: {{ .job }}
  podMetricsEndpoints: {{- list $endpoint | toYaml | nindent 4 }}
{{- end }}
{{- end }}

{{- if and $all.enabled $all.rules.enabled }}
{{- $groups := list }}
{{- $unknown := $all.rules.disabled | default list }}
{{- range $part := list "replicated" "local" "protect" "backup" }}
{{- range ($.Files.Get (printf "monitoring/%s.rules.yaml" $part) | fromYaml).groups }}
{{- $rules := list }}
{{- range $rule := .rules }}
{{- $unknown = without $unknown .alert }}
{{- $_ := set $rule "labels" (merge dict .labels ($all.rules.alertLabels | default dict)) }}
{{- with $all.rules.runbookUrl }}{{ $_ := set $rule.annotations "runbook_url" (print . "#" (lower $rule.alert)) }}{{ end }}
{{- if not (has .alert ($all.rules.disabled | default list)) }}{{ $rules = append $rules $rule }}{{ end }}
{{- end }}
{{- if and $rules (get $.Values $part).enabled }}{{ $groups = append $groups (dict "name" .name "rules" $rules) }}{{ end }}
{{- end }}
{{- end }}
{{- with $unknown }}
{{- fail (printf "monitoring.rules.disabled names no alert of Zea's: %s. docs/runbook.md lists them." (join ", " .)) }}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "zea.monitoring.metadata" (list . "zea" $all.rules) | nindent 2 }}
spec:
  groups: {{- toYaml $groups | nindent 4 }}
{{- end }}

{{- if and $all.enabled $all.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "zea.monitoring.metadata" (list . "zea-dashboard" $all.dashboard) | nindent 2 }}
  {{- with $all.dashboard.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
data:
  zea.json: {{ .Files.Get "monitoring/dashboard.json" | toJson }}
{{- end }}
