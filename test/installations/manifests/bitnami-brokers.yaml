# Bitnami's chart 32 with nameOverride, controllerOnly and a separate StatefulSet of brokers.
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: events-bus-controller}
spec:
  serviceName: events-bus-controller-headless
  template:
    metadata:
      labels: {app.kubernetes.io/name: bus, app.kubernetes.io/instance: events, app.kubernetes.io/part-of: kafka, app.kubernetes.io/component: controller-eligible, app.kubernetes.io/managed-by: Helm}
    spec:
      containers:
        - name: kafka
          image: registry.example.com/mirror/bitnami-kafka:4.0.0
          ports: [{name: controller, containerPort: 9093}]
          env: [{name: KAFKA_CFG_PROCESS_ROLES, value: controller}]
          volumeMounts: [{name: data, mountPath: /bitnami/kafka}]
  volumeClaimTemplates: [{metadata: {name: data}}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: events-bus-broker}
spec:
  serviceName: events-bus-broker-headless
  template:
    metadata:
      labels: {app.kubernetes.io/name: bus, app.kubernetes.io/instance: events, app.kubernetes.io/part-of: kafka, app.kubernetes.io/component: broker, app.kubernetes.io/managed-by: Helm}
    spec:
      containers:
        - name: kafka
          image: registry.example.com/mirror/bitnami-kafka:4.0.0
          ports: [{name: client, containerPort: 9092}, {name: interbroker, containerPort: 9094}]
          env: [{name: KAFKA_CFG_PROCESS_ROLES, value: broker}]
          volumeMounts: [{name: data, mountPath: /bitnami/kafka}]
  volumeClaimTemplates: [{metadata: {name: data}}]
