{{- range $profile, $overrides := .Values.pools }}
{{- $pool := mergeOverwrite (deepCopy $.Values.runner) (deepCopy $overrides) }}
{{- $unit := dict "root" $ "name" (printf "runner-%s" (replace "_" "-" $profile)) "component" "runner" "profile" $profile "values" $pool "scratch" $pool.scratch }}
{{- if and (eq $profile "default") (not ($pool.autoscaling.enabled | ternary $pool.autoscaling.minReplicas $pool.replicas)) }}
{{- fail "pools.default must keep a pod: it also serves queries, loads, prune, rollback and maintain" }}
{{- end }}
{{- /* The scheduler does not count an emptyDir's size by itself. */}}
{{- if not $pool.scratch.storageClass }}
{{- $_ := merge $pool.resources (dict "requests" (dict "ephemeral-storage" $pool.scratch.size)) }}
{{- end }}
{{- $spark := include "lakemill.sparkEnv" (list $ ($pool.allowSpark | ternary (list $profile) list)) }}
{{- $_ := set $unit "env" (print (include "lakemill.lakeEnv" $) $spark (include "lakemill.variables" (dict
  "LAKEMILL_ADVERTISE" ($.Values.ipv6 | ternary "[$(POD_IP)]:7400" "$(POD_IP):7400")
  "LAKEMILL_CATALOG" (printf "%s-catalog:7400" (include "lakemill.prefix" $))
  "LAKEMILL_DRAIN_TIME" (printf "%ds" (int $pool.drainSeconds))
  "LAKEMILL_MEMORY_FRACTION" $pool.duckdb.memoryFraction
  "LAKEMILL_PRESERVE_INSERTION_ORDER" $pool.duckdb.preserveInsertionOrder
  "LAKEMILL_PROFILES" $profile
  "LAKEMILL_PYTHON_PROFILES" ($pool.allowPython | ternary $profile "")
  "LAKEMILL_SCRATCH" "/scratch"
  "LAKEMILL_SCRATCH_SIZE" (include "lakemill.bytes" $pool.scratch.size)
  "LAKEMILL_SESSIONS" $pool.sessions
  "LAKEMILL_SPILL" (include "lakemill.spillCap" $unit)
  "LAKEMILL_THREADS" $pool.duckdb.threads))) }}
---
{{ include "lakemill.workload" $unit }}
{{- if $pool.autoscaling.enabled }}
{{- $_ := required "autoscaling needs telemetry.endpoint, to which the demand is reported" $.Values.telemetry.endpoint }}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  {{- include "lakemill.metadata" $unit | nindent 2 }}
spec:
  scaleTargetRef: {name: {{ include "lakemill.name" $unit }}}
  minReplicaCount: {{ $pool.autoscaling.minReplicas }}
  maxReplicaCount: {{ $pool.autoscaling.maxReplicas }}
  # While the demand cannot be read, runs go on, slowly. A pool at zero would otherwise never start.
  fallback: {failureThreshold: 3, replicas: {{ max 1 $pool.autoscaling.minReplicas }}}
  triggers:
    - type: prometheus
      metricType: AverageValue
      metadata:
        serverAddress: {{ required "autoscaling needs prometheus.address" $.Values.prometheus.address | quote }}
        query: {{ include "lakemill.demand" $unit | quote }}
        ignoreNullValues: "false"
        threshold: {{ $pool.sessions | quote }}
{{- end }}
{{- end }}
