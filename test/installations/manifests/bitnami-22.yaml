# Bitnami's chart 22 on ZooKeeper, with SASL and its exporter. All settings are environment variables.
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: events-kafka}
spec:
  serviceName: events-kafka-headless
  template:
    metadata:
      labels: {app.kubernetes.io/name: kafka, app.kubernetes.io/instance: events, app.kubernetes.io/component: kafka}
    spec:
      containers:
        - name: kafka
          image: docker.io/bitnami/kafka:3.4.1
          command: [/scripts/setup.sh]
          ports: [{name: kafka-client, containerPort: 9092}, {name: kafka-internal, containerPort: 9094}]
          env:
            - {name: MY_POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: KAFKA_INTER_BROKER_LISTENER_NAME, value: INTERNAL}
            - {name: KAFKA_CFG_LISTENERS, value: "INTERNAL://:9094,CLIENT://:9092"}
            - {name: KAFKA_CFG_ADVERTISED_LISTENERS, value: "INTERNAL://$(MY_POD_NAME).events-kafka-headless.streaming.svc.cluster.local:9094,CLIENT://$(MY_POD_NAME).events-kafka-headless.streaming.svc.cluster.local:9092"}
            - {name: KAFKA_CFG_LISTENER_SECURITY_PROTOCOL_MAP, value: "INTERNAL:SASL_PLAINTEXT,CLIENT:SASL_PLAINTEXT"}
            - {name: KAFKA_CFG_SASL_ENABLED_MECHANISMS, value: "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512"}
            - {name: KAFKA_CFG_SASL_MECHANISM_INTER_BROKER_PROTOCOL, value: PLAIN}
            - {name: KAFKA_OPTS, value: -Djava.security.auth.login.config=/opt/bitnami/kafka/config/kafka_jaas.conf}
            - {name: KAFKA_CLIENT_USERS, value: user}
            - {name: KAFKA_CLIENT_PASSWORDS, valueFrom: {secretKeyRef: {name: events-kafka-jaas, key: client-passwords}}}
            - {name: KAFKA_INTER_BROKER_USER, value: admin}
            - {name: KAFKA_INTER_BROKER_PASSWORD, valueFrom: {secretKeyRef: {name: events-kafka-jaas, key: inter-broker-password}}}
            - {name: KAFKA_TLS_CLIENT_AUTH, value: none}
            - {name: KAFKA_CFG_AUTHORIZER_CLASS_NAME, value: ""}
            - {name: KAFKA_CFG_SUPER_USERS, value: "User:admin"}
          volumeMounts:
            - {name: data, mountPath: /bitnami/kafka}
            - {name: scripts, mountPath: /scripts/setup.sh, subPath: setup.sh}
            - {name: kafka-certs-0, mountPath: /certs-0, readOnly: true}
      volumes:
        - {name: scripts, configMap: {name: events-kafka-scripts}}
        - {name: kafka-certs-0, secret: {secretName: events-kafka-0-tls}}
  volumeClaimTemplates: [{metadata: {name: data}}]
---
apiVersion: v1
kind: ConfigMap
metadata: {name: events-kafka-scripts}
data: {setup.sh: exec /entrypoint.sh /run.sh}
---
apiVersion: v1
kind: Secret
metadata: {name: events-kafka-jaas}
stringData: {client-passwords: "first-secret\n", inter-broker-password: "broker-secret\n"}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: events-zookeeper}
spec:
  serviceName: events-zookeeper-headless
  template:
    metadata:
      labels: {app.kubernetes.io/name: zookeeper, app.kubernetes.io/instance: events, app.kubernetes.io/component: zookeeper}
    spec:
      containers:
        - name: zookeeper
          image: docker.io/bitnami/zookeeper:3.8.1
          command: [/scripts/setup.sh]
          ports: [{name: client, containerPort: 2181}, {name: follower, containerPort: 2888}, {name: election, containerPort: 3888}]
          volumeMounts: [{name: data, mountPath: /bitnami/zookeeper}]
  volumeClaimTemplates: [{metadata: {name: data}}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: events-kafka-exporter}
spec:
  template:
    metadata:
      labels: {app.kubernetes.io/name: kafka, app.kubernetes.io/instance: events, app.kubernetes.io/component: cluster-metrics}
    spec:
      containers:
        - {name: kafka-exporter, image: "docker.io/bitnami/kafka-exporter:1.7.0", command: [bash, -ce, "kafka_exporter --kafka.server=events-kafka:9092"], ports: [{name: metrics, containerPort: 9308}]}
