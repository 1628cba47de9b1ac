{{/* Templates that take `unit` get a dict: root, name (such as "runner-large"), component and values. */}}

{{- define "lakemill.prefix" -}}
{{- (contains "lakemill" .Release.Name | ternary .Release.Name (printf "%s-lakemill" .Release.Name)) | trunc 30 | trimSuffix "-" -}}
{{- end -}}

{{- define "lakemill.name" -}}
{{ include "lakemill.prefix" .root }}-{{ .name }}
{{- end -}}

{{- define "lakemill.releaseLabels" -}}
app.kubernetes.io/name: lakemill
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "lakemill.selector" -}}
{{ include "lakemill.releaseLabels" .root }}
app.kubernetes.io/component: {{ .component }}
{{- with .profile }}
lakemill/profile: {{ . | quote }}
{{- end }}
{{- end -}}

{{- define "lakemill.metadata" -}}
name: {{ include "lakemill.name" . }}
namespace: {{ .root.Release.Namespace | quote }}
labels:
  {{- include "lakemill.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ .root.Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ .root.Release.Service }}
{{- end -}}

{{/* Prometheus puts this at the start of each series' `job`, which tells two releases apart. */}}
{{- define "lakemill.serviceNamespace" -}}
{{ .Release.Namespace }}.{{ .Release.Name }}
{{- end -}}
