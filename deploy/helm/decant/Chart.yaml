apiVersion: v2
name: decant
description: Upgrades Kubernetes nodes that host Redpanda or Kafka brokers on local disks
type: application
version: 0.1.0
kubeVersion: ">=1.27.0-0"
