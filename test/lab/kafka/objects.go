package kafka

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/decant/decant/test/lab/statefulset"
	"github.com/decant/decant/test/lab/strimzi"
)

// StrimziInstallation returns the description of the cluster that the fake Strimzi operator needs. The brokers'
// plaintext listener serves as Strimzi's replication listener.
func (c *Cluster) StrimziInstallation() strimzi.Installation {
	return strimzi.Installation{
		Brokers: c.options.Brokers, Controllers: c.ControllerPodCount(), FirstControllerID: FirstControllerID,
		MutualTLSPort: MutualTLSPort, SCRAMPort: SCRAMPort, ReplicationPort: ClientPort, ControlPlanePort: ControllerPort,
		Authority: c.authority, Password: c.password,
	}
}

// Objects returns the cluster's Kubernetes objects, or nil if Strimzi creates them.
func (c *Cluster) Objects() (objects []runtime.Object, err error) {
	if c.options.Strimzi {
		return nil, nil
	}
	controllerPort := corev1.ContainerPort{Name: "controller", ContainerPort: ControllerPort}
	ports := []corev1.ContainerPort{{Name: "kafka", ContainerPort: ClientPort}}
	if c.options.SecureListeners {
		if objects, err = c.secrets(); err != nil {
			return nil, err
		}
		ports = append(ports,
			corev1.ContainerPort{Name: "kafka-tls", ContainerPort: TLSPort},
			corev1.ContainerPort{Name: "kafka-mtls", ContainerPort: MutualTLSPort},
			corev1.ContainerPort{Name: "kafka-scram", ContainerPort: SCRAMPort},
		)
	}
	if c.options.OutsideServices {
		objects = append(objects, c.outsideServices()...)
	}
	if c.options.Colocate {
		objects = append(objects, c.statefulSet(ControllerSet, ControllerSet, c.ControllerPodCount(), controllerPort).Objects()...)
	}
	brokers := c.statefulSet(BrokerSet, BrokerSet, c.options.Brokers, ports...)
	if c.options.SecondSet > 0 {
		second := c.statefulSet(SecondBrokerSet, BrokerSet, c.options.SecondSet, ports...)
		brokers.Component, second.Component = brokers.Name, second.Name
		objects = append(objects, second.Objects()...)
	}
	if c.options.Combined {
		brokers.Ports = append([]corev1.ContainerPort{ports[0], controllerPort}, ports[1:]...)
	}
	return append(objects, brokers.Objects()...), nil
}

func (c *Cluster) statefulSet(name, instance string, replicas int, ports ...corev1.ContainerPort) statefulset.Set {
	image := "apache/kafka:4.1.2"
	if c.onZooKeeper() {
		image = "apache/kafka:3.9.1"
	}
	return statefulset.Set{Name: name, App: "kafka", Instance: instance, Replicas: replicas, Image: image, DataPath: "/var/lib/kafka/data", Ports: ports}
}
