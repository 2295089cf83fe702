# docs/start/install.md explains these values. The chart rejects any key that is not listed here.

image:
  # No image is published: build deploy/Dockerfile and push it.
  repository: decant
  tag: latest
  pullPolicy: IfNotPresent
  # Names of Secrets in the release's namespace.
  pullSecrets: []

temporal:
  # Required: the frontend's HOST:PORT.
  address: ""
  namespace: default
  # A Secret with the key `api-key`. It turns TLS on.
  apiKeySecret: ""
  tls:
    # Turns on TLS with the system's CA certificates. Setting any of the next three values also turns on TLS.
    enabled: false
    # A Secret with `ca.crt`.
    caSecret: ""
    # A Secret with `tls.crt` and `tls.key`, for mutual TLS.
    clientSecret: ""
    # The name to verify in the server's certificate, if it differs from the host in `address`.
    serverName: ""

# The namespaces in which brokers, KRaft controllers and ZooKeeper run. Only in these may Decant read Secrets,
# delete brokers' PVCs and scale StatefulSets. A broker in any other namespace blocks the upgrade of its node.
brokerNamespaces: []

# The Secrets in `brokerNamespaces` that contain the Redpanda chart's startup script. Each is named after its
# StatefulSet. Decant adds a surge broker's address to that script, and may not write any other Secret.
configuratorSecrets: [redpanda-configurator]

# The namespaces in which other pods with local disks run. Decant lets those pods restart on their cordoned nodes.
# If the request allows it, Decant also deletes a PVC in these namespaces once the PVC's machine is gone.
localDiskNamespaces: []

# The worker's configuration (docs/reference/configuration.md). The chart fills in `api` and `guard`,
# except for `guard.drainLimit`, and grants the permissions that the configured providers need.
config: {}

api:
  enabled: true
  # A Secret with the key `tokens`: static tokens, for callers outside the cluster.
  tokenSecret: ""
  # With neither `secret` nor `issuer`, Helm generates a certificate and keeps it across upgrades.
  # A tool that runs `helm template`, such as Argo CD, would get a new certificate each time, so set one of the two.
  certificate:
    # A Secret with `tls.crt` and `tls.key`.
    secret: ""
    # cert-manager's issuerRef, such as {kind: ClusterIssuer, name: internal}.
    issuer: {}
    # DNS names to include in addition to the Service's names.
    extraNames: []

# The guard is an eviction webhook. It handles drains that other tools start (docs/tasks/guard.md), and speeds up failover
# (docs/tasks/failover.md).
guard:
  enabled: false
  # Required: the namespaces whose evictions the guard handles. They must not include the release's namespace.
  namespaces: []
  # Required: the NetworkPolicy peers from which the API server calls the webhook.
  allowFrom: []
  # A secret in the webhook's URL path, which authenticates the API server: 32 to 63 lower-case letters and digits.
  # By default Helm generates one and keeps it across upgrades. Set it if the chart is rendered without access to the
  # cluster, as by Argo CD, because each rendering would then generate a new secret.
  pathSecret: ""
  # What happens to evictions in those namespaces while no worker answers. Fail refuses them all. Ignore allows them,
  # so a broker's machine can then be removed together with its disk.
  failurePolicy: Fail
  # The same settings as `api.certificate`, for the name RELEASE-guard.NAMESPACE.svc.
  certificate:
    secret: ""
    # Required with `secret`: the certificate of the CA that signed it, in PEM.
    caBundle: ""
    issuer: {}

monitoring:
  # A ServiceMonitor and a PrometheusRule, for the Prometheus operator.
  serviceMonitor: false
  rules: false
  # A ConfigMap for Grafana's sidecar.
  dashboard: false
  # Labels for those three objects, by which Prometheus and Grafana select them.
  labels: {}

replicas: 2
resources:
  requests:
    cpu: 100m
    memory: 256Mi
  limits:
    memory: 1Gi

# The pods tolerate not-ready and unreachable nodes for 120 s. An entry with the same key replaces that default.
tolerations: []
nodeSelector: {}
affinity: {}
priorityClassName: ""

# For a cloud's workload identity.
serviceAccountAnnotations: {}
podLabels: {}
podAnnotations: {}

# For credentials, and the OTEL_* variables. Each has the same format as in a pod's spec.
env: []
envFrom: []
volumes: []
volumeMounts: []
