{{/* Takes a dict of names and values, and leaves out the empty ones. */}}
{{- define "lakemill.variables" -}}
{{- range $name, $value := . }}
{{- if $value }}
- name: {{ $name }}
  value: {{ $value | toString | quote }}
{{- end }}
{{- end }}
{{- end -}}

{{/* Takes a list: the variable, the Secret, its key and, if the key may be missing, true. */}}
{{- define "lakemill.secretVariable" }}
- name: {{ index . 0 }}
  valueFrom:
    secretKeyRef: {name: {{ index . 1 | quote }}, key: {{ index . 2 }}{{ if gt (len .) 3 }}, optional: true{{ end }}}
{{- end -}}

{{- define "lakemill.commonEnv" -}}
{{- $values := .root.Values }}
{{- $any := $values.ipv6 | ternary "[::]" "0.0.0.0" }}
- name: POD_NAME
  valueFrom:
    fieldRef: {fieldPath: metadata.name}
- name: POD_IP
  valueFrom:
    fieldRef: {fieldPath: status.podIP}
{{- include "lakemill.variables" (dict
  "HOME" "/tmp"
  "LAKEMILL_LISTEN" (printf "%s:%d" $any (eq .component "gateway" | ternary 8443 7400))
  "LAKEMILL_LOG_LEVEL" $values.logLevel
  "LAKEMILL_TLS_CA" "/etc/lakemill/tls/ca.crt"
  "LAKEMILL_TLS_CERT" "/etc/lakemill/tls/tls.crt"
  "LAKEMILL_TLS_KEY" "/etc/lakemill/tls/tls.key") }}
{{- if $values.telemetry.endpoint }}
{{- include "lakemill.variables" (dict
  "OTEL_EXPORTER_OTLP_ENDPOINT" $values.telemetry.endpoint
  "OTEL_EXPORTER_OTLP_PROTOCOL" $values.telemetry.protocol
  "OTEL_METRIC_EXPORT_INTERVAL" (mul $values.telemetry.metricIntervalSeconds 1000)
  "OTEL_RESOURCE_ATTRIBUTES" (printf "service.namespace=%s,service.instance.id=$(POD_NAME)" (include "lakemill.serviceNamespace" .root))) }}
{{- end }}
{{- /* The gateway acts with its callers' tokens, and holds no credentials of its own. */}}
{{- if ne .component "gateway" }}
{{- include "lakemill.secretVariable" (list "LAKEMILL_SERVICE_TOKEN" $values.auth.secret "service-token") }}
{{- include "lakemill.variables" (dict
  "LAKEMILL_HEALTH_LISTEN" (printf "%s:7401" $any)
  "LAKEMILL_TLS_PEER_NAME" (printf "%s-runner" (include "lakemill.prefix" .root))
  "PGSSLMODE" $values.postgres.sslMode
  "PGSSLROOTCERT" (empty $values.postgres.caSecret | ternary "" "/etc/lakemill/postgres/ca.crt" | default
    (hasPrefix "verify" $values.postgres.sslMode | ternary "/etc/ssl/certs/ca-certificates.crt" ""))) }}
{{- end }}
{{- end -}}

{{/* Takes a list: the root, and the profiles whose Spark models the pod may plan or run. With none it gets no token. */}}
{{- define "lakemill.sparkEnv" -}}
{{- $spark := (first .).Values.spark }}
{{- $profiles := last . }}
{{- if and $profiles (not $spark.url) }}
{{- fail "allowSpark needs spark.url" }}
{{- end }}
{{- include "lakemill.variables" (dict "LAKEMILL_SPARK_PROFILES" (join "," $profiles) "LAKEMILL_SPARK_URL" $spark.url) }}
{{- if and $profiles $spark.secret }}
{{- include "lakemill.secretVariable" (list "LAKEMILL_SPARK_TOKEN" $spark.secret "token") }}
{{- end }}
{{- end -}}

{{- define "lakemill.lakeEnv" -}}
{{- $s3 := .Values.lake.s3 }}
{{- include "lakemill.secretVariable" (list "LAKEMILL_LAKE_URL" .Values.postgres.secret "lake-url") }}
{{- if not $s3.serviceAccount }}
{{- include "lakemill.secretVariable" (list "LAKEMILL_S3_KEY_ID" $s3.secret "key-id") }}
{{- include "lakemill.secretVariable" (list "LAKEMILL_S3_SECRET" $s3.secret "secret") }}
{{- include "lakemill.secretVariable" (list "LAKEMILL_S3_SESSION_TOKEN" $s3.secret "session-token" true) }}
{{- end }}
{{- include "lakemill.variables" (dict
  "LAKEMILL_ALLOWED_EXTENSIONS" (join "," .Values.duckdb.allowedExtensions)
  "LAKEMILL_ALLOWED_LOCATIONS" (join "," .Values.lake.allowedLocations)
  "LAKEMILL_ALLOWED_SETTINGS" (join "," .Values.duckdb.allowedSettings)
  "LAKEMILL_EXPORT_LOCATIONS" (join "," .Values.lake.exportLocations)
  "LAKEMILL_EXTENSION_REPOSITORY" .Values.duckdb.extensionRepository
  "LAKEMILL_LAKE_DATA" (required "set lake.data to s3://BUCKET/PREFIX" .Values.lake.data)
  "LAKEMILL_S3_CA" (empty $s3.caSecret | ternary "" "/etc/lakemill/s3/ca.crt")
  "LAKEMILL_S3_ENDPOINT" $s3.endpoint
  "LAKEMILL_S3_REGION" $s3.region
  "LAKEMILL_S3_URL_STYLE" $s3.urlStyle
  "LAKEMILL_S3_USE_ROLE" (not (empty $s3.serviceAccount))) }}
{{- end -}}
