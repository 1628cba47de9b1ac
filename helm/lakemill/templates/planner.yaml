{{- $unit := dict "root" . "name" "planner" "component" "planner" "values" .Values.planner "env" (include "lakemill.lakeEnv" .) }}
{{ include "lakemill.workload" $unit }}
---
{{- /* A cluster IP balances connections, and a catalog has only one. This name has the address of each pod. */}}
{{ include "lakemill.service" (merge (dict "name" "planner-pods" "headless" true) $unit) }}
