{{- if .Values.networkPolicy.enabled }}
{{- /* Which of Lakemill's own services call each one. */}}
{{- range $component, $callers := dict "catalog" (list "gateway" "runner") "planner" (list "catalog") "runner" (list "catalog" "runner") "gateway" (list) }}
{{- $unit := dict "root" $ "name" $component "component" $component }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "lakemill.metadata" $unit | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "lakemill.selector" $unit | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    {{- with $callers }}
    - ports: [{port: 7400}]
      from:
        - podSelector:
            matchLabels:
              {{- include "lakemill.releaseLabels" $ | nindent 14 }}
            matchExpressions:
              - {key: app.kubernetes.io/component, operator: In, values: {{ toJson . }}}
    {{- end }}
    {{- if has $component (list "catalog" "gateway") }}
    - ports: [{port: {{ eq $component "gateway" | ternary 8443 7400 }}}]
      {{- with $.Values.networkPolicy.clients }}
      from: {{ toJson . }}
      {{- end }}
    {{- end }}
  egress:
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    - ports: [{port: 7400}]
      to:
        - podSelector:
            matchLabels:
              {{- include "lakemill.releaseLabels" $ | nindent 14 }}
    {{- if and $.Values.lake.s3.serviceAccount (has $component (list "planner" "runner")) }}
    # EKS Pod Identity hands out the pod's own role here, and never the node's.
    - ports: [{port: 80}]
      to: [{ipBlock: {cidr: 169.254.170.23/32}}, {ipBlock: {cidr: "fd00:ec2::23/128"}}]
    {{- end }}
    {{- range $.Values.networkPolicy.egress }}
    - {{ toJson . }}
    {{- end }}
{{- end }}
{{- end }}
