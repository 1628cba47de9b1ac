{{- $unit := dict "root" . "name" "planner" "component" "planner" "values" .Values.planner "env" (include "lakemill.lakeEnv" .) }}
{{ include "lakemill.workload" $unit }}
---
{{ include "lakemill.service" $unit }}
