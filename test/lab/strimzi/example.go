package strimzi

import (
	"context"
	"errors"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/decant/decant/test/lab/spec"
)

// The names and the plaintext port of Strimzi's example kafka-with-dual-role-nodes.
const (
	ExampleCluster   = "my-cluster"
	examplePool      = "dual-role"
	ExampleSet       = ExampleCluster + "-" + examplePool
	ExampleBootstrap = ExampleCluster + "-kafka-bootstrap"
	ExamplePort      = 9092
)

func (o *Operator) installExample(ctx context.Context) error {
	o.ControlPlanePort, o.ReplicationPort = 9090, 9091
	kafka := fields{
		"version": "4.3.1", "metadataVersion": "4.3-IV0",
		"listeners": []fields{
			{"name": "plain", "port": ExamplePort, "type": "internal", "tls": false},
			{"name": "tls", "port": 9093, "type": "internal", "tls": true},
		},
		"config": fields{
			"default.replication.factor": 3, "min.insync.replicas": 2,
			"offsets.topic.replication.factor": 3, "transaction.state.log.replication.factor": 3, "transaction.state.log.min.isr": 2,
		},
	}
	if o.Racks {
		kafka["rack"] = fields{"topologyKey": corev1.LabelTopologyZone}
	}
	cluster := kafkaKind.New(ExampleCluster, fields{"kafka": kafka, "entityOperator": fields{"topicOperator": fields{}, "userOperator": fields{}}})
	disk := fields{"id": 0, "type": "persistent-claim", "size": "100Gi", "kraftMetadata": "shared"}
	pool := o.newResource(PoolKind, examplePool, fields{
		"replicas": o.Brokers,
		"roles":    []string{"controller", "broker"},
		"storage":  fields{"type": "jbod", "volumes": []fields{disk}},
	})
	_, clusterErr := o.clientFor(kafkaKind).Create(ctx, cluster, metav1.CreateOptions{})
	_, poolErr := o.clientFor(PoolKind).Create(ctx, pool, metav1.CreateOptions{})
	return errors.Join(clusterErr, poolErr)
}

// EntityOperator returns the Deployment of the example's Entity Operator. Its pod is only a Kafka client, but has many
// of the same labels as the brokers. In the lab, its containers run nothing.
func EntityOperator() []runtime.Object {
	name := ExampleCluster + "-entity-operator"
	labels := clusterLabels(ExampleCluster).Merge(spec.Labels{
		nameLabel: name, "app.kubernetes.io/name": "entity-operator", "app.kubernetes.io/instance": ExampleCluster,
	})
	var pod corev1.PodSpec
	for i, part := range []string{"topic-operator", "user-operator"} {
		scratch := corev1.Volume{
			Name:         fmt.Sprintf("strimzi-%co-tmp", part[0]),
			VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{Medium: corev1.StorageMediumMemory}},
		}
		pod.Volumes = append(pod.Volumes, scratch)
		pod.Containers = append(pod.Containers, corev1.Container{
			Name:         part,
			Image:        operatorImage,
			Ports:        []corev1.ContainerPort{spec.Port("", int32(8080+i))},
			VolumeMounts: []corev1.VolumeMount{spec.Mount(scratch.Name, "/tmp")},
			Env:          []corev1.EnvVar{spec.EnvValue("STRIMZI_KAFKA_BOOTSTRAP_SERVERS", ExampleBootstrap+":9091")},
		})
	}
	return []runtime.Object{&appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, Labels: labels},
		Spec: appsv1.DeploymentSpec{
			Replicas: new(int32(1)),
			Selector: labels.Selector(),
			Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: pod},
		},
	}}
}
