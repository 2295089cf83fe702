package inventory

import (
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/model"
)

type StatefulSetOwner struct{ StatefulSet *appsv1.StatefulSet }

// StatefulSetWorkload is a StatefulSet as a Workload.
func StatefulSetWorkload(set *appsv1.StatefulSet) Workload { return StatefulSetOwner{set} }

func (w StatefulSetOwner) String() string { return "StatefulSet " + NameOf(w.StatefulSet) }

func (w StatefulSetOwner) InNamespace() string { return w.StatefulSet.Namespace }

func (w StatefulSetOwner) Place(member *model.Member, pod *corev1.Pod) {
	member.StatefulSet, member.Position = w.StatefulSet.Name, PositionOf(w.StatefulSet, pod.Name)
}

func (w StatefulSetOwner) WantedPods() []string {
	var names []string
	for position := int32(0); w.StatefulSet.Spec.Replicas != nil && position < *w.StatefulSet.Spec.Replicas; position++ {
		names = append(names, PodName(w.StatefulSet, position))
	}
	return names
}

func (w StatefulSetOwner) pvcNames(pod string) []string {
	var names []string
	for _, template := range w.StatefulSet.Spec.VolumeClaimTemplates {
		names = append(names, template.Name+"-"+pod)
	}
	return names
}

// NextPod goes by the live pod only below the partition of a rolling update, where the controller keeps to the earlier template.
func (w StatefulSetOwner) NextPod(pod *corev1.Pod) *corev1.Pod {
	if rolling := w.StatefulSet.Spec.UpdateStrategy.RollingUpdate; rolling != nil && rolling.Partition != nil && PositionOf(w.StatefulSet, pod.Name) < *rolling.Partition {
		return AsRecreated(pod)
	}
	return PodOfStatefulSet(w.StatefulSet, pod.Name)
}

func (w StatefulSetOwner) managedAnnotations() (string, map[string]string) {
	return w.String(), w.StatefulSet.Annotations
}
