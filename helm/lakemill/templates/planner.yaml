{{- $allowed := list }}
{{- range $profile, $overrides := .Values.pools }}
{{- if (mergeOverwrite (deepCopy $.Values.runner) (deepCopy $overrides)).allowSpark }}
{{- $allowed = append $allowed $profile }}
{{- end }}
{{- end }}
{{- $env := print (include "lakemill.lakeEnv" .) (include "lakemill.sparkEnv" (list . $allowed)) }}
{{- $unit := dict "root" . "name" "planner" "component" "planner" "values" .Values.planner "env" $env }}
{{ include "lakemill.workload" $unit }}
---
{{- /* A cluster IP balances connections, and a catalog has only one. This name has the address of each pod. */}}
{{ include "lakemill.service" (merge (dict "name" "planner-pods" "headless" true) $unit) }}
