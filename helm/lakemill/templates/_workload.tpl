{{/* A unit's Deployment and disruption budget. The unit also has `env`, as YAML, and for a pool `scratch`. */}}
{{- define "lakemill.workload" -}}
{{- $values := .root.Values }}
{{- $isGateway := eq .component "gateway" }}
{{- $opensLake := has .component (list "planner" "runner") }}
{{- $authorities := dict }}
{{- if and $values.postgres.caSecret (not $isGateway) }}
{{- $_ := set $authorities "postgres" $values.postgres.caSecret }}
{{- end }}
{{- if and $values.lake.s3.caSecret $opensLake }}
{{- $_ := set $authorities "s3" $values.lake.s3.caSecret }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "lakemill.metadata" . | nindent 2 }}
spec:
  {{- if not (dig "autoscaling" "enabled" false .values) }}
  replicas: {{ .values.replicas }}
  {{- end }}
  selector:
    matchLabels:
      {{- include "lakemill.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "lakemill.selector" . | nindent 8 }}
      {{- with .values.podAnnotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      {{- if and $values.lake.s3.serviceAccount $opensLake }}
      # EKS mounts a token for the role by itself. The one for Kubernetes' API stays out.
      serviceAccountName: {{ $values.lake.s3.serviceAccount | quote }}
      {{- end }}
      automountServiceAccountToken: false
      # Else a Service named lakemill-catalog would set LAKEMILL_CATALOG_PORT and the like.
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ add (.values.drainSeconds | default 0) 20 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      {{- with $values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ . | quote }}
        {{- end }}
      {{- end }}
      {{- range $key, $value := pick .values "affinity" "nodeSelector" "tolerations" }}
      {{ $key }}: {{ toJson $value }}
      {{- end }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "lakemill.selector" . | nindent 14 }}
      containers:
        - name: {{ .component }}
          image: "{{ required "set image.repository to where you pushed the image" $values.image.repository }}:{{ $values.image.tag | default .root.Chart.AppVersion }}"
          imagePullPolicy: {{ $values.image.pullPolicy }}
          # Not `command`, which would replace the image's init process.
          args: [lakemill-{{ .component }}]
          env:
            {{- /* A variable of the operator's replaces the chart's: Kubernetes refuses to apply both. */}}
            {{- $own := .values.env | default list }}
            {{- $replaced := list }}
            {{- range $own }}{{ $replaced = append $replaced .name }}{{ end }}
            {{- range print (include "lakemill.commonEnv" .) .env | fromYamlArray }}
            {{- if not (has .name $replaced) }}
            - {{ toJson . }}
            {{- end }}
            {{- end }}
            {{- range $own }}
            - {{ toJson . }}
            {{- end }}
          {{- $check := "grpc: {port: 7401}" }}
          ports:
            {{- if $isGateway }}
            {{- $check = "httpGet: {path: /healthz, port: 8443, scheme: HTTPS}" }}
            - {name: https, containerPort: 8443}
            {{- else }}
            - {name: grpc, containerPort: 7400}
            # gRPC probes cannot speak TLS, so this port serves health, and nothing else, in the clear.
            - {name: health, containerPort: 7401}
            {{- end }}
          # The catalog listens once it has reached Postgres and migrated it.
          startupProbe: { {{- $check }}, periodSeconds: 2, timeoutSeconds: 2, failureThreshold: 300}
          readinessProbe: { {{- $check }}, periodSeconds: 5, timeoutSeconds: 5}
          livenessProbe: { {{- $check }}, periodSeconds: 10, timeoutSeconds: 10, failureThreshold: 6}
          {{- if not .scratch }}
          # Calls keep arriving until every node has heard that the pod is leaving its Service.
          lifecycle:
            preStop:
              sleep: {seconds: 5}
          {{- end }}
          resources: {{ toJson .values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            - {name: tls, mountPath: /etc/lakemill/tls, readOnly: true}
            {{- range $name, $_ := $authorities }}
            - {name: {{ $name }}-ca, mountPath: /etc/lakemill/{{ $name }}, readOnly: true}
            {{- end }}
            {{- if .scratch }}
            - {name: scratch, mountPath: /scratch}
            {{- end }}
            {{- range .values.volumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - name: tmp
          emptyDir: {sizeLimit: 2Gi}
        - name: tls
          secret: {secretName: {{ .values.tlsSecret | default $values.tls.secret | quote }}}
        {{- range $name, $secret := $authorities }}
        - name: {{ $name }}-ca
          secret:
            secretName: {{ $secret | quote }}
            items: [{key: ca.crt, path: ca.crt}]
        {{- end }}
        {{- with .scratch }}
        - name: scratch
          {{- if .storageClass }}
          ephemeral:
            volumeClaimTemplate:
              spec:
                accessModes: [ReadWriteOnce]
                storageClassName: {{ .storageClass | quote }}
                resources:
                  requests: {storage: {{ .size }}}
          {{- else }}
          emptyDir: {sizeLimit: {{ .size }}}
          {{- end }}
        {{- end }}
        {{- range .values.volumes }}
        - {{ toJson . }}
        {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "lakemill.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "lakemill.selector" . | nindent 6 }}
{{- end -}}

{{- define "lakemill.service" -}}
{{- $port := eq .component "gateway" | ternary (dict "name" "https" "port" 8443) (dict "name" "grpc" "port" 7400) }}
apiVersion: v1
kind: Service
metadata:
  {{- include "lakemill.metadata" . | nindent 2 }}
  {{- with dig "service" "annotations" dict .values }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  type: {{ dig "service" "type" "ClusterIP" .values }}
  {{- if .headless }}
  clusterIP: None
  {{- end }}
  selector:
    {{- include "lakemill.selector" . | nindent 4 }}
  ports:
    # A mesh would take a port named grpc for one without TLS.
    - {name: tls, port: {{ $port.port }}, targetPort: {{ $port.name }}}
{{- end -}}
