# Every secret is given by the name of a Secret that you create. docs/operations.md walks through an install.

image:
  # Required: where you pushed the image built from the Dockerfile.
  repository: ""
  # Empty for the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

auth:
  # Keys: service-token, admin-token.
  secret: lakemill-auth

tls:
  # Keys: tls.crt, tls.key, ca.crt. A service or a pool may name its own as `tlsSecret`.
  secret: lakemill-tls

postgres:
  # Keys: catalog-url, lake-url. Two databases, each as postgresql://USER:PASSWORD@HOST:PORT/NAME.
  secret: lakemill-postgres
  sslMode: verify-full
  # Key: ca.crt. Empty to trust the public authorities.
  caSecret: ""

duckdb:
  # The extensions that projects may use, such as spatial and excel. Install each one's wheel in the image, or name a
  # repository below.
  allowedExtensions: []
  # `core` for DuckDB's own, or the URL of a mirror. The planner and the runners must be able to reach it.
  extensionRepository: ""
  # The settings that projects may change. Empty for those that only change what a query means, such as TimeZone.
  allowedSettings: []

lake:
  # Required: s3://BUCKET/PREFIX.
  data: ""
  # Folders, URL prefixes and databases that models and queries may read.
  allowedLocations: []
  # Folders, s3:// prefixes and postgresql:// URLs without a password that exports may write to.
  exportLocations: []
  s3:
    # Keys: key-id, secret, and perhaps session-token.
    secret: lakemill-s3
    # In place of that Secret: a ServiceAccount of yours that has an IAM role. The planner and the runners run as it.
    serviceAccount: ""
    region: ""
    # For a server other than AWS's, as https://HOST:PORT.
    endpoint: ""
    # `path` or `vhost`. Empty for `path` with an endpoint, and `vhost` without.
    urlStyle: ""
    # Key: ca.crt. Empty to trust the public authorities.
    caSecret: ""

spark:
  # A Spark Connect server for models with `engine: spark`, as sc://HOST:PORT/;use_ssl=true. A pool needs `allowSpark`.
  url: ""
  # Key: token. Empty if the server takes none.
  secret: ""

telemetry:
  # An OTLP collector. Nothing is sent without one.
  endpoint: ""
  protocol: grpc
  # Autoscaling sees demand no sooner than this.
  metricIntervalSeconds: 15

logLevel: info
# For a cluster whose pods have IPv6 addresses.
ipv6: false

# Each service and pool also takes: tlsSecret, env (a list, as in a container), volumes, volumeMounts,
# podAnnotations, nodeSelector, tolerations and affinity.

catalog:
  replicas: 2
  resources:
    requests: {cpu: 250m, memory: 512Mi}
    limits: {memory: 2Gi}
  service: {type: ClusterIP, annotations: {}}
  # Hosts that a project's failure webhook may call.
  webhookHosts: []

planner:
  replicas: 2
  resources:
    requests: {cpu: 500m, memory: 512Mi}
    limits: {memory: 4Gi}

gateway:
  enabled: true
  replicas: 2
  resources:
    requests: {cpu: 100m, memory: 128Mi}
    limits: {memory: 1Gi}
  service: {type: ClusterIP, annotations: {}}
  # The names that browsers and HTTP clients use for it, beside its Service's and localhost.
  allowedHosts: []

# What the pools share. A pool overrides any of it.
runner:
  # Without autoscaling.
  replicas: 1
  # Runs and borrowed sessions at once in one pod. They share its memory and its spill cap.
  sessions: 2
  # Python models run their authors' code, with the lake's credentials in reach.
  allowPython: false
  # Spark models reach all that the cluster can, whatever their authors may read.
  allowSpark: false
  # How long a stopping pod waits for its running steps. A step that takes longer starts again elsewhere.
  drainSeconds: 300
  resources:
    requests: {cpu: "2", memory: 8Gi}
    limits: {cpu: "2", memory: 8Gi}
  scratch:
    # For spill files and for what `load` uploads. A node's disk of 20 GiB has no room for much more.
    size: 10Gi
    # Empty for the node's own disk.
    storageClass: ""
  duckdb:
    # DuckDB's share of the container's memory limit.
    memoryFraction: 0.4
    # 0 for the container's CPU limit, rounded up.
    threads: 0
    preserveInsertionOrder: false
    # Empty for 90% of the scratch volume, rounded down to GiB.
    spill: ""
  # Needs KEDA, `telemetry.endpoint` and `prometheus.address`.
  autoscaling:
    enabled: false
    minReplicas: 1
    maxReplicas: 10

# One pool for each compute profile. `default` must exist and keep a pod: it also serves queries, loads, prune,
# rollback and maintain.
pools:
  default: {}
  # large:
  #   sessions: 1
  #   resources:
  #     requests: {cpu: "16", memory: 64Gi}
  #     limits: {cpu: "16", memory: 64Gi}
  #   scratch: {size: 500Gi, storageClass: fast}
  #   autoscaling: {enabled: true, minReplicas: 0, maxReplicas: 4}

prometheus:
  # Where KEDA finds the metrics that were sent to `telemetry.endpoint`.
  address: ""

networkPolicy:
  enabled: true
  # Who may call the catalog and the gateway, as a NetworkPolicy's `from`. Empty for anyone.
  clients: []
  # Where the pods may connect beside DNS and each other: Postgres, S3, the collector, webhooks. By default anywhere
  # but the addresses at which clouds hand out a node's credentials.
  egress:
    - to:
        - namespaceSelector: {}
        - ipBlock: {cidr: 0.0.0.0/0, except: [169.254.0.0/16]}
        - ipBlock: {cidr: "::/0", except: ["fe80::/10", "fd00:ec2::/32"]}
