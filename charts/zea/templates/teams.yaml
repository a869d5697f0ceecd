{{- if .Values.teams.aggregateRoles }}
---
{{ include "zea.generated" (list . "aggregated-roles") }}
{{- end }}
{{- if .Values.teams.readLeases }}
---
{{ include "zea.generated" (list . "lease-readers") }}
{{- end }}
