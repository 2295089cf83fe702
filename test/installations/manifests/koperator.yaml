# Koperator's bare pods, whose hostname is not their name. The controller pod comes from Koperator's KRaft mode.
apiVersion: v1
kind: Pod
metadata:
  name: events-0-q4x7z
  labels: {app: kafka, kafka_cr: events, brokerId: "0", isBrokerNode: "true"}
  ownerReferences: [{apiVersion: kafka.banzaicloud.io/v1beta1, kind: KafkaCluster, name: events, uid: events, controller: true}]
spec:
  hostname: events-0
  subdomain: events-headless
  containers:
    - name: kafka
      image: ghcr.io/banzaicloud/kafka:2.13-3.4.1
      command: [bash, -c, /opt/kafka/bin/kafka-server-start.sh /config/broker-config]
      ports: [{name: tcp-internal, containerPort: 29092}, {name: tcp-controller, containerPort: 29093}, {name: metrics, containerPort: 9020}]
      volumeMounts: [{name: broker-config, mountPath: /config}, {name: kafka-data-0, mountPath: /kafka-logs}]
  volumes:
    - {name: broker-config, configMap: {name: events-config-0}}
    - {name: kafka-data-0, persistentVolumeClaim: {claimName: events-0-storage-0-8hk2p}}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: events-config-0}
data:
  broker-config: |
    advertised.listeners=CONTROLLER://events-0.events-headless.streaming.svc.cluster.local:29093,INTERNAL://events-0.events-headless.streaming.svc.cluster.local:29092
    control.plane.listener.name=CONTROLLER
    inter.broker.listener.name=INTERNAL
    listener.security.protocol.map=INTERNAL:PLAINTEXT,CONTROLLER:PLAINTEXT
    listeners=CONTROLLER://:29093,INTERNAL://:29092
---
apiVersion: v1
kind: Pod
metadata:
  name: events-controller-9-m3c8d
  labels: {app: kafka, kafka_cr: events, brokerId: "9", isBrokerNode: "false", isControllerNode: "true"}
  ownerReferences: [{apiVersion: kafka.banzaicloud.io/v1beta1, kind: KafkaCluster, name: events, uid: events, controller: true}]
spec:
  containers: [{name: kafka, image: "ghcr.io/adobe/kafka:2.13-3.9.1", ports: [{name: tcp-internal, containerPort: 29092}, {name: tcp-controller, containerPort: 29093}]}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: events-cruisecontrol}
spec:
  template:
    metadata: {labels: {app: cruisecontrol, kafka_cr: events}}
    spec:
      containers: [{name: events-cruisecontrol, image: "ghcr.io/banzaicloud/cruise-control:2.5.123", ports: [{containerPort: 8090}]}]
