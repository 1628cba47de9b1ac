{{- $env := print
  (include "lakemill.secretVariable" (list "LAKEMILL_ADMIN_TOKEN" .Values.auth.secret "admin-token" true))
  (include "lakemill.secretVariable" (list "LAKEMILL_DATABASE_URL" .Values.postgres.secret "catalog-url"))
  (include "lakemill.variables" (dict
    "LAKEMILL_KNOWN_PROFILES" (keys .Values.pools | sortAlpha | join ",")
    "LAKEMILL_PLANNER" (printf "%s-planner-pods:7400" (include "lakemill.prefix" .))
    "LAKEMILL_PLANNER_TLS_NAME" (printf "%s-planner" (include "lakemill.prefix" .))
    "LAKEMILL_WEBHOOK_HOSTS" (join "," .Values.catalog.webhookHosts))) }}
{{- $unit := dict "root" . "name" "catalog" "component" "catalog" "values" .Values.catalog "env" $env }}
{{ include "lakemill.workload" $unit }}
---
{{ include "lakemill.service" $unit }}
