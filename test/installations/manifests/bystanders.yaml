# Workloads that run next to brokers and share their images, labels, ports or variables. None of them is a broker or a voter.
apiVersion: apps/v1
kind: Deployment
metadata: {name: cp-kafka-connect}
spec:
  template:
    metadata: {labels: {app: cp-kafka-connect, release: events}}
    spec:
      containers:
        - {name: server, image: "confluentinc/cp-kafka-connect:6.1.0", ports: [{name: kafka-connect, containerPort: 8083}], env: [{name: CONNECT_BOOTSTRAP_SERVERS, value: "kafka:9092"}, {name: KAFKA_HEAP_OPTS, value: -Xmx1g}]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: cp-kafka-rest}
spec:
  template:
    metadata: {labels: {app: cp-kafka-rest, release: events}}
    spec:
      containers:
        - {name: server, image: "confluentinc/cp-kafka-rest:6.1.0", ports: [{name: rest-proxy, containerPort: 8082}], env: [{name: KAFKA_REST_LISTENERS, value: "http://0.0.0.0:8082"}]}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: schema-registry}
spec:
  template:
    metadata: {labels: {app.kubernetes.io/name: schema-registry}}
    spec:
      containers:
        - {name: server, image: "bitnami/schema-registry:8.0.0", ports: [{name: http, containerPort: 8081}], env: [{name: SCHEMA_REGISTRY_KAFKA_BROKERS, value: "PLAINTEXT://kafka:9092"}]}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: ksqldb}
spec:
  template:
    metadata: {labels: {app: cp-ksql-server}}
    spec:
      containers:
        - {name: server, image: "confluentinc/cp-ksqldb-server:7.9.0", env: [{name: KSQL_BOOTSTRAP_SERVERS, value: "kafka:9092"}], volumeMounts: [{name: data, mountPath: /var/lib/kafka-streams}]}
  volumeClaimTemplates: [{metadata: {name: data}}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: connect-from-the-brokers-image}
spec:
  template:
    metadata: {labels: {app: kafka}}
    spec:
      containers:
        - {name: kafka, image: "apache/kafka:4.1.0", command: [/opt/kafka/bin/connect-distributed.sh, /config/connect.properties]}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: connect-behind-a-script}
spec:
  template:
    metadata: {labels: {app: kafka}}
    spec:
      containers:
        - {name: kafka, image: "bitnami/kafka:4.0.0", command: [/scripts/start.sh], ports: [{containerPort: 8083}]}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: debezium}
spec:
  template:
    metadata: {labels: {app: debezium}}
    spec:
      containers:
        - {name: connect, image: "quay.io/debezium/connect:3.2", env: [{name: BOOTSTRAP_SERVERS, value: "kafka:9092"}], volumeMounts: [{name: data, mountPath: /kafka/data}]}
  volumeClaimTemplates: [{metadata: {name: data}}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: mirrormaker}
spec:
  template:
    metadata: {labels: {app.kubernetes.io/name: kafka}}
    spec:
      containers:
        - {name: kafka, image: "confluentinc/cp-kafka:7.9.0", command: [connect-mirror-maker, /etc/mm2.properties]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: kafka-ui}
spec:
  template:
    metadata: {labels: {app.kubernetes.io/name: kafka-ui}}
    spec:
      containers:
        - {name: ui, image: "ghcr.io/kafbat/kafka-ui:v1.3.0", ports: [{name: http, containerPort: 8080}], env: [{name: KAFKA_CLUSTERS_0_BOOTSTRAPSERVERS, value: "kafka:9092"}]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: kafdrop}
spec:
  template:
    metadata: {labels: {app: kafdrop}}
    spec:
      containers:
        - {name: kafdrop, image: "obsidiandynamics/kafdrop:4.2.0", env: [{name: KAFKA_BROKERCONNECT, value: "kafka:9092"}]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: cmak}
spec:
  template:
    metadata: {labels: {app: kafka}}
    spec:
      containers:
        - {name: cmak, image: "hlebalbau/kafka-manager:3.0.0.5", env: [{name: ZK_HOSTS, value: "zookeeper:2181"}, {name: KAFKA_ZOOKEEPER_CONNECT, value: "zookeeper:2181"}]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: kafka-proxy}
spec:
  template:
    metadata: {labels: {app.kubernetes.io/name: kafka}}
    spec:
      containers:
        - {name: proxy, image: "grepplabs/kafka-proxy:0.4.3", ports: [{name: kafka, containerPort: 9092}]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: kroxylicious}
spec:
  template:
    metadata: {labels: {app.kubernetes.io/name: kroxylicious}}
    spec:
      containers:
        - {name: proxy, image: "quay.io/kroxylicious/kroxylicious:0.15.0", ports: [{containerPort: 9092}]}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: cruise-control}
spec:
  template:
    metadata: {labels: {app: kafka}}
    spec:
      containers:
        - {name: cruise-control, image: "registry.example.com/kafka-cruise-control:2.5", volumeMounts: [{name: data, mountPath: /var/lib/kafka}]}
  volumeClaimTemplates: [{metadata: {name: data}}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: strimzi-cluster-operator}
spec:
  template:
    metadata: {labels: {name: strimzi-cluster-operator, strimzi.io/kind: cluster-operator}}
    spec:
      containers:
        - {name: operator, image: "quay.io/strimzi/operator:0.45.0", args: [/opt/strimzi/bin/cluster_operator_run.sh]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: redpanda-operator}
spec:
  template:
    metadata: {labels: {app.kubernetes.io/name: operator}}
    spec:
      containers:
        - {name: manager, image: "docker.redpanda.com/redpandadata/redpanda-operator:v26.2.1", command: [/manager]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: redpanda-console}
spec:
  template:
    metadata: {labels: {app.kubernetes.io/name: console, app.kubernetes.io/instance: events}}
    spec:
      containers:
        - {name: console, image: "docker.redpanda.com/redpandadata/console:v3.9.0", ports: [{name: http, containerPort: 8080}]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: redpanda-connect}
spec:
  template:
    metadata: {labels: {app.kubernetes.io/name: redpanda-connect}}
    spec:
      containers:
        - {name: connect, image: "docker.redpanda.com/redpandadata/connect:4.60.0", args: [run, /redpanda-connect.yaml]}
---
apiVersion: batch/v1
kind: Job
metadata: {name: redpanda-configuration}
spec:
  template:
    metadata: {labels: {app.kubernetes.io/name: redpanda, app.kubernetes.io/instance: events, app.kubernetes.io/component: redpanda-post-install}}
    spec:
      containers:
        - {name: post-install, image: "docker.redpanda.com/redpandadata/redpanda:v23.3.11", command: [bash, -c, rpk cluster config import]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: rpk}
spec:
  template:
    metadata: {labels: {app: redpanda}}
    spec:
      containers:
        - {name: redpanda, image: "redpandadata/redpanda:v25.2.1", command: [bash, -c, "while true; do rpk topic list; sleep 60; done"]}
---
apiVersion: v1
kind: Pod
metadata: {name: kafka-client, labels: {run: kafka-client}}
spec:
  containers:
    - {name: kafka-client, image: "docker.io/bitnami/kafka:4.0.0", command: [sleep, infinity]}
---
apiVersion: v1
kind: Pod
metadata: {name: client-copied-from-a-broker, labels: {app: cp-kafka}}
spec:
  containers:
    - {name: kafka, image: "confluentinc/cp-kafka:7.9.0", command: [sh, -c, exec tail -f /dev/null], ports: [{containerPort: 9092}]}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: producer}
spec:
  template:
    metadata: {labels: {app: kafka}}
    spec:
      containers:
        - {name: producer, image: "confluentinc/cp-kafka:7.9.0", command: [sh, -c, "kafka-producer-perf-test --topic load"]}
---
apiVersion: batch/v1
kind: Job
metadata: {name: create-topics}
spec:
  template:
    metadata: {labels: {app.kubernetes.io/name: kafka}}
    spec:
      containers:
        - {name: kafka, image: "apache/kafka:4.1.0", command: [/scripts/topics.sh], ports: [{containerPort: 9092}]}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: orders}
spec:
  template:
    metadata: {labels: {app: orders}}
    spec:
      containers:
        - {name: orders, image: "registry.example.com/orders-kafka:3", env: [{name: KAFKA_BOOTSTRAP_SERVERS, value: "kafka:9092"}], volumeMounts: [{name: data, mountPath: /var/lib/kafka}]}
  volumeClaimTemplates: [{metadata: {name: data}}]
---
apiVersion: v1
kind: Pod
metadata: {name: zookeeper-client, labels: {app.kubernetes.io/name: zookeeper}}
spec:
  containers:
    - {name: zookeeper, image: "zookeeper:3.9", command: [zkCli.sh, -server, "zookeeper:2181"]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: zookeeper-exporter}
spec:
  template:
    metadata: {labels: {app.kubernetes.io/name: zookeeper}}
    spec:
      containers:
        - {name: exporter, image: "dabealu/zookeeper-exporter:v0.1.13", ports: [{name: metrics, containerPort: 9141}]}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: solr}
spec:
  template:
    metadata: {labels: {app.kubernetes.io/name: solr}}
    spec:
      containers:
        - {name: solr, image: "solr:9", env: [{name: ZK_HOST, value: "zookeeper:2181"}], ports: [{containerPort: 8983}]}
  volumeClaimTemplates: [{metadata: {name: data}}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: alertmanager}
spec:
  template:
    metadata: {labels: {app.kubernetes.io/name: alertmanager}}
    spec:
      containers:
        - {name: alertmanager, image: "quay.io/prometheus/alertmanager:v0.28.1", ports: [{containerPort: 9093}, {name: mesh-tcp, containerPort: 9094}]}
  volumeClaimTemplates: [{metadata: {name: data}}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: etcd}
spec:
  template:
    metadata: {labels: {app.kubernetes.io/name: etcd}}
    spec:
      containers:
        - {name: etcd, image: "bitnami/etcd:3.6", ports: [{name: client, containerPort: 2379}]}
  volumeClaimTemplates: [{metadata: {name: data}}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: kapacitor}
spec:
  template:
    metadata: {labels: {app: kapacitor}}
    spec:
      containers:
        - {name: kapacitor, image: "kapacitor:1.7", ports: [{containerPort: 9092}]}
  volumeClaimTemplates: [{metadata: {name: data}}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: bazel-remote}
spec:
  template:
    metadata: {labels: {app: bazel-remote}}
    spec:
      containers:
        - {name: cache, image: "buchgr/bazel-remote-cache:v2.5", ports: [{name: grpc, containerPort: 9092}]}
  volumeClaimTemplates: [{metadata: {name: data}}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: database}
spec:
  template:
    metadata: {labels: {app.kubernetes.io/instance: shop, app.kubernetes.io/component: db-statefulset}}
    spec:
      containers:
        - {name: db, image: "postgres:17"}
  volumeClaimTemplates: [{metadata: {name: data}}]
---
apiVersion: v1
kind: Pod
metadata: {name: events-test-console, labels: {app.kubernetes.io/name: redpanda, app.kubernetes.io/instance: events}}
spec:
  containers:
    - {name: redpanda, image: "redpandadata/redpanda:v23.3.11", command: [bash, -c, "curl http://events-console:8080"]}
