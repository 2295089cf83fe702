package inventory

import (
	"cmp"
	"maps"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/internal/model"
)

const PodSetKind = "StrimziPodSet"

// podSetName is a StrimziPodSet, and the resources that it is made from. Either is nil if there is none, or Decant may not read it.
type StrimziPodSet struct {
	meta  metav1.ObjectMeta
	pool  *NodePool
	Kafka *Kafka
}

func (o Objects) PoolWorkload(pool *NodePool) Workload {
	return StrimziPodSet{meta: metav1.ObjectMeta{Namespace: pool.Namespace, Name: pool.PodSetName()}, pool: pool, Kafka: o.KafkaOf(pool)}
}

func (w StrimziPodSet) String() string { return PodSetKind + " " + NameOf(&w.meta) }

func (w StrimziPodSet) InNamespace() string { return w.meta.Namespace }

func (w StrimziPodSet) Place(member *model.Member, pod *corev1.Pod) {
	if w.pool != nil {
		member.Pool, member.Position = w.pool.Name, OrdinalOf(pod.Name)
	}
}

func (w StrimziPodSet) WantedPods() []string {
	var names []string
	for _, id := range cmp.Or(w.pool, &NodePool{}).Status.NodeIDs {
		names = append(names, w.pool.PodName(id))
	}
	return names
}

func (w StrimziPodSet) pvcNames(pod string) []string {
	return cmp.Or(w.pool, &NodePool{}).PVCNames(pod)
}

// NextPod takes the tolerations of the pool's pod template, which replaces the cluster's.
func (w StrimziPodSet) NextPod(pod *corev1.Pod) *corev1.Pod {
	next := AsRecreated(pod)
	if w.pool != nil {
		next.Spec.Tolerations = cmp.Or(w.pool.Spec.Template.Pod, cmp.Or(w.Kafka, &Kafka{}).Spec.Kafka.Template.Pod, &PodTemplate{}).Tolerations
	}
	return next
}

// annotations are the pool's, with the Kafka resource's for the keys that the pool lacks.
func (w StrimziPodSet) managedAnnotations() (of string, annotations map[string]string) {
	annotations = map[string]string{}
	if w.Kafka != nil {
		of = "Kafka " + NameOf(w.Kafka)
		maps.Copy(annotations, w.Kafka.Annotations)
	}
	if w.pool != nil {
		of = w.pool.String()
		maps.Copy(annotations, w.pool.Annotations)
	}
	return of, annotations
}
