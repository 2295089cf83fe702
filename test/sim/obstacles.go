package sim

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/decant/decant/test/sim/brokers"
	"github.com/decant/decant/test/sim/check"
	"github.com/decant/decant/test/sim/kubernetes"
	"github.com/decant/decant/test/sim/timeline"
)

// This file has two kinds of fault: obstacles, which would keep a stopped broker from coming back and which a rehearsal
// must find, and the creation of topics and partitions, as in a busy cluster.

// missingLabel is a label that no node has.
const missingLabel = "disk-generation"

// injectObstacle keeps stopped brokers from coming back until the fault ends. For FaultAdmissionDenial, the incident's
// target may name the admission policy to enforce.
func (r *run) injectObstacle(incident Incident, rng timeline.Stream) (subject string, endFault func()) {
	obstacle, setInForce := check.Obstacle{Description: "the template selects a label that no node has", Since: time.Now()}, r.setMissingLabelSelector
	if incident.Fault == FaultAdmissionDenial {
		policy := cmp.Or(kubernetes.Policy(incident.Target), timeline.Pick(rng, kubernetes.RefusePods, kubernetes.RefusePVCs, kubernetes.RefusePVCDeletion))
		obstacle.Description, obstacle.OnlyForNewDisks = "policy "+string(policy)+" was in force", policy != kubernetes.RefusePods
		setInForce = func(inForce bool) { r.kube.SetPolicy(policy, namespace, inForce) }
	}
	same := func(other check.Obstacle) bool { return other.Description == obstacle.Description }
	if slices.ContainsFunc(r.obstacles, same) {
		return "", nil
	}
	setInForce(true)
	r.obstacles = append(r.obstacles, obstacle)
	return obstacle.Description, func() {
		setInForce(false)
		r.obstacles = slices.DeleteFunc(r.obstacles, same)
	}
}

// setMissingLabelSelector adds missingLabel to the node selector of the brokers' pod template, or removes it. When it
// removes the label, it also deletes the pods whose node selector still has the label, as a person would.
func (r *run) setMissingLabelSelector(selects bool) {
	r.kube.EditTemplate(namespace, brokerSet, func(pod *corev1.PodSpec) {
		delete(pod.NodeSelector, missingLabel)
		if selects {
			pod.NodeSelector = labels.Merge(pod.NodeSelector, labels.Set{missingLabel: "2"})
		}
	})
	for _, pod := range slices.Clone(r.kube.Pods()) {
		if !selects && pod.Spec.NodeSelector[missingLabel] != "" {
			r.kube.DeletePod(pod.Namespace, pod.Name)
		}
	}
}

// churnTopics creates a small topic every 20 seconds.
func (r *run) churnTopics() (subject string, endFault func()) {
	done := false
	r.timeline.Every(20*time.Second, func() {
		topic := brokers.Topic{Name: fmt.Sprint("churn-", len(r.topicCreatedAt)), Partitions: 1, Replicas: 3, Bytes: 1 << 20}
		if !done && r.cluster.CreateTopic(topic) == nil {
			r.topicCreatedAt[topic.Name] = time.Now()
		}
	})
	return "one every 20 s", func() { done = true }
}

// addPartition adds a partition to a random Kafka topic. Kafka gives the new partition as many replicas as partition 0
// has, which is more than the replication factor while partition 0 is moving.
func (r *run) addPartition(rng timeline.Stream) string {
	if r.cluster.Kafka == nil {
		return ""
	}
	topic := timeline.Pick(rng, r.Topics...)
	id, err := r.cluster.Kafka.AddPartition(topic.Name)
	if err != nil {
		return ""
	}
	r.topicCreatedAt[id.String()], r.replicationFactors[topic.Name] = time.Now(), topic.Replicas
	return id.String()
}
