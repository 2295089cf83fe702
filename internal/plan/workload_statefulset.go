package plan

import (
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/upgrade"
)

type statefulSet struct{ set *appsv1.StatefulSet }

// StatefulSetWorkload is a StatefulSet as a Workload.
func StatefulSetWorkload(set *appsv1.StatefulSet) Workload { return statefulSet{set} }

func (w statefulSet) String() string { return "StatefulSet " + NameOf(w.set) }

func (w statefulSet) namespace() string { return w.set.Namespace }

func (w statefulSet) place(member *Member, pod *corev1.Pod) {
	member.StatefulSet, member.Position = w.set.Name, positionOf(w.set, pod.Name)
}

func (w statefulSet) podNames() []string {
	var names []string
	for position := int32(0); w.set.Spec.Replicas != nil && position < *w.set.Spec.Replicas; position++ {
		names = append(names, PodName(w.set, position))
	}
	return names
}

func (w statefulSet) claimNames(pod string) []string {
	var names []string
	for _, template := range w.set.Spec.VolumeClaimTemplates {
		names = append(names, template.Name+"-"+pod)
	}
	return names
}

// nextPod goes by the live pod only below the partition of a rolling update, where the controller keeps to the earlier template.
func (w statefulSet) nextPod(pod *corev1.Pod) *corev1.Pod {
	if rolling := w.set.Spec.UpdateStrategy.RollingUpdate; rolling != nil && rolling.Partition != nil && positionOf(w.set, pod.Name) < *rolling.Partition {
		return createdAgain(pod)
	}
	return podOfStatefulSet(w.set, pod.Name)
}

func (w statefulSet) annotations() (string, map[string]string) { return w.String(), w.set.Annotations }

// check leaves the scaling to the surge and the retirement, which know whether there is any.
func (w statefulSet) check(s Snapshot, request upgrade.Request, member Member, _ *corev1.Pod) []upgrade.Blocker {
	return s.checkAddressMoves(request, member, w.set)
}
