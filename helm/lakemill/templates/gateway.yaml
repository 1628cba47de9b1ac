{{- if .Values.gateway.enabled }}
{{- $own := printf "%s-gateway" (include "lakemill.prefix" .) }}
{{- $hosts := list "localhost" $own (printf "%s.%s" $own .Release.Namespace) (printf "%s.%s.svc" $own .Release.Namespace) }}
{{- $env := include "lakemill.variables" (dict
  "LAKEMILL_ALLOWED_HOSTS" (concat .Values.gateway.allowedHosts $hosts | join ",")
  "LAKEMILL_CATALOG" (printf "%s-catalog:7400" (include "lakemill.prefix" .))) }}
{{- $unit := dict "root" . "name" "gateway" "component" "gateway" "values" .Values.gateway "env" $env }}
{{ include "lakemill.workload" $unit }}
---
{{ include "lakemill.service" $unit }}
{{- end }}
