{{- define "zea.local.driver" -}}
{{ .Values.local.useLegacy | ternary "topolvm.cybozu.com" "topolvm.io" }}
{{- end }}

{{/* Not empty if nodes use an lvmd that runs on the host. */}}
{{- define "zea.local.usesSocket" -}}
{{ if not (or .Values.local.lvmd.managed .Values.local.node.lvmdEmbedded) }}true{{ end }}
{{- end }}

{{/* A YAML list with the settings of each set of nodes. Each set gets a DaemonSet. */}}
{{- define "zea.local.nodeSets" -}}
{{- $lvmd := .Values.local.lvmd }}
{{- if include "zea.local.usesSocket" . }}
{{- toYaml (list dict) }}
{{- else }}
{{- concat (list (omit $lvmd "additionalConfigs")) ($lvmd.additionalConfigs | default list) | toYaml }}
{{- end }}
{{- end }}

{{/* TopoLVM's chart runs some values as templates. Zea's does not, but knows the two phrases that occur in them. */}}
{{- define "zea.local.expand" -}}
{{- $text := regexReplaceAll "{{-? *include \"topolvm.pluginName\" [.$] *-?}}" (last .) (include "zea.local.driver" (first .)) }}
{{- regexReplaceAll "{{-? *include \"topolvm.name\" [.$] *-?}}" $text "zea" }}
{{- end }}

{{/* Takes (list root variables). */}}
{{- define "zea.local.env" -}}
{{- if (first .).Values.local.useLegacy }}
- { name: USE_LEGACY, value: "true" }
{{- end }}
{{- with last . }}
{{ toYaml . }}
{{- end }}
{{- end }}
