{{/* The bytes in a size such as 500Gi or 2T. */}}
{{- define "lakemill.bytes" -}}
{{- $units := dict "M" 1000000 "G" 1000000000 "T" 1000000000000 "Mi" 1048576 "Gi" 1073741824 "Ti" 1099511627776 }}
{{- mul (regexFind "^[0-9]+" .) (get $units (regexFind "[MGT]i?" .)) }}
{{- end -}}

{{- define "lakemill.spillCap" -}}
{{- $volume := include "lakemill.bytes" .values.scratch.size | int64 }}
{{- $cap := .values.duckdb.spill | default (printf "%dGi" (div (mul $volume 9) (mul 10 1073741824))) }}
{{- $bytes := include "lakemill.bytes" $cap | int64 }}
{{- if or (eq $bytes 0) (gt $bytes $volume) }}
{{- fail (printf "pools.%s: a spill cap of %s does not suit a scratch volume of %s: raise scratch.size or set duckdb.spill" .profile $cap .values.scratch.size) }}
{{- end }}
{{- $cap }}
{{- end -}}

{{/*
The sessions that a profile needs, in PromQL: runs in the queue, steps that wait, and what is in use. That last is the
larger of its runs and its sessions, since a run of another profile may have borrowed one. Every catalog reports the
same counts, hence `max`. They report a queue's depth even when it is 0, so without that the answer is empty: an error.
*/}}
{{- define "lakemill.demand" -}}
{{- $depth := include "lakemill.series" (list . "lakemill_queue_depth") }}
{{- $waiting := include "lakemill.series" (list . "lakemill_sessions_waiting") | printf "(sum(%s) or vector(0))" }}
{{- $runs := include "lakemill.series" (list . "lakemill_runs_active") | printf "(max(%s) or vector(0))" }}
{{- $sessions := include "lakemill.series" (list . "lakemill_sessions_active") | printf "(sum(%s) or vector(0))" -}}
max({{ $depth }}) + {{ $waiting }} + ({{ $runs }} > {{ $sessions }} or {{ $sessions }})
{{- end -}}

{{/* Takes a list: a pool and a metric. A scrape renames `job` to `exported_job`, unless it has `honor_labels`. */}}
{{- define "lakemill.series" -}}
{{- $pool := first . }}
{{- $job := include "lakemill.serviceNamespace" $pool.root | replace "." "[.]" }}
{{- $of := printf `job=~"%s/.+",lakemill_profile="%s"` $job $pool.profile }}
{{- printf "%s{%s} or %s{exported_%s}" (last .) $of (last .) $of }}
{{- end -}}
