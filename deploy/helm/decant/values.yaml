# docs/install.md walks through these. A key that is not here is refused.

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
    # TLS with the system's authorities. Each of the next three turns it on too.
    enabled: false
    # A Secret with `ca.crt`.
    caSecret: ""
    # A Secret with `tls.crt` and `tls.key`, for mutual TLS.
    clientSecret: ""
    # The name to verify, if it is not the address's.
    serverName: ""

# Where brokers, KRaft controllers and ZooKeeper run. Only here may Decant read Secrets,
# delete claims and scale StatefulSets. A broker elsewhere blocks the upgrade of its node.
brokerNamespaces: []

# The only Secrets there that Decant may write: those with the Redpanda chart's start-up script,
# to which it adds a surge broker's address. Each is named after its StatefulSet.
configuratorSecrets: [redpanda-configurator]

# Where other pods with local disks run. Decant lets them back onto their cordoned nodes,
# and deletes a PVC there once its machine is gone, if the request allows that.
localDiskNamespaces: []

# The worker's configuration (docs/configuration.md). The chart fills in `api` and `guard`,
# but for `guard.drainLimit`, and grants what the providers in it need.
config: {}

api:
  enabled: true
  # A Secret with the key `tokens`: static tokens, for callers outside the cluster.
  tokenSecret: ""
  # With neither `secret` nor `issuer`, Helm makes a certificate and keeps it across upgrades.
  # A tool that runs `helm template`, such as Argo CD, would get a new one each time: give it one of the two.
  certificate:
    # A Secret with `tls.crt` and `tls.key`.
    secret: ""
    # cert-manager's issuerRef, such as {kind: ClusterIssuer, name: internal}.
    issuer: {}
    # DNS names beside the Service's.
    extraNames: []

# Answers the drains of others (docs/guard.md), and speeds up failover (docs/failover.md).
guard:
  enabled: false
  # Required: all that it sees. Never the release's own.
  namespaces: []
  # Required: NetworkPolicy peers from which the API server calls.
  allowFrom: []
  # What the API server must have in the webhook's path: 32 to 63 lower-case letters and digits. Helm makes one and keeps it.
  # Set it if the chart is rendered without access to the cluster, as by Argo CD, where each rendering would make another.
  pathSecret: ""
  # While no worker answers, Fail refuses all evictions in those namespaces. Ignore lets them pass, and a broker's disk can then go with its machine.
  failurePolicy: Fail
  # As for the API, for the name RELEASE-guard.NAMESPACE.svc.
  certificate:
    secret: ""
    # With `secret`: its authority's certificate, in PEM.
    caBundle: ""
    issuer: {}

monitoring:
  # A ServiceMonitor and a PrometheusRule, for the Prometheus operator.
  serviceMonitor: false
  rules: false
  # A ConfigMap for Grafana's sidecar.
  dashboard: false
  # Labels for those three, by which their readers select them.
  labels: {}

replicas: 2
resources:
  requests:
    cpu: 100m
    memory: 256Mi
  limits:
    memory: 1Gi

# The pods tolerate not-ready and unreachable nodes for 120 s. An entry with the same key replaces that.
tolerations: []
nodeSelector: {}
affinity: {}
priorityClassName: ""

# For a cloud's workload identity.
serviceAccountAnnotations: {}
podLabels: {}
podAnnotations: {}

# For credentials, and the OTEL_* variables. Each is as in a pod's spec.
env: []
envFrom: []
volumes: []
volumeMounts: []
