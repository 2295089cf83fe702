package plan

import (
	"cmp"
	"maps"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/upgrade"
)

const podSetKind = "StrimziPodSet"

// podSet is a StrimziPodSet, and the resources that it is made from. Either is nil if there is none, or Decant may not read it.
type podSet struct {
	name  metav1.ObjectMeta
	pool  *NodePool
	kafka *Kafka
}

func (o Objects) poolWorkload(pool *NodePool) Workload {
	return podSet{name: metav1.ObjectMeta{Namespace: pool.Namespace, Name: pool.podSet()}, pool: pool, kafka: o.kafkaOf(pool)}
}

func (w podSet) String() string { return podSetKind + " " + NameOf(&w.name) }

func (w podSet) namespace() string { return w.name.Namespace }

func (w podSet) place(member *Member, pod *corev1.Pod) {
	if w.pool != nil {
		member.Pool, member.Position = w.pool.Name, OrdinalOf(pod.Name)
	}
}

func (w podSet) podNames() []string {
	var names []string
	for _, id := range cmp.Or(w.pool, &NodePool{}).Status.NodeIDs {
		names = append(names, w.pool.PodName(id))
	}
	return names
}

func (w podSet) claimNames(pod string) []string { return cmp.Or(w.pool, &NodePool{}).claimNames(pod) }

// nextPod takes the tolerations of the pool's pod template, which replaces the cluster's.
func (w podSet) nextPod(pod *corev1.Pod) *corev1.Pod {
	next := createdAgain(pod)
	if w.pool != nil {
		next.Spec.Tolerations = cmp.Or(w.pool.Spec.Template.Pod, cmp.Or(w.kafka, &Kafka{}).Spec.Kafka.Template.Pod, &podTemplate{}).Tolerations
	}
	return next
}

// annotations are the pool's, with the Kafka resource's for the keys that the pool lacks.
func (w podSet) annotations() (of string, annotations map[string]string) {
	annotations = map[string]string{}
	if w.kafka != nil {
		of = "Kafka " + NameOf(w.kafka)
		maps.Copy(annotations, w.kafka.Annotations)
	}
	if w.pool != nil {
		of = w.pool.String()
		maps.Copy(annotations, w.pool.Annotations)
	}
	return of, annotations
}

func (w podSet) check(s Snapshot, request upgrade.Request, member Member, pod *corev1.Pod) []upgrade.Blocker {
	blockers := s.checkNodePorts(request, member, w.kafka)
	if member.Fate == upgrade.FateKeep {
		return blockers
	}
	return append(blockers, s.checkPooled(request, member, pod)...)
}
