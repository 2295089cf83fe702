package inventory

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/internal/model"
)

// Workload is what creates a member's pod, as the decisions see it. Package workload has the changes that are made to one.
type Workload interface {
	// String gives its kind and its namespace/name.
	fmt.Stringer
	InNamespace() string
	// Place records in a member which workload it has, and where its pod stands in that.
	Place(member *model.Member, pod *corev1.Pod)
	// WantedPods are those of the pods that it wants, where that is known, and pvcNames those of the PVCs that it creates for a pod.
	WantedPods() []string
	pvcNames(pod string) []string
	// NextPod is the given pod as it would be created now. The live one may have been let onto a cordoned node, and a new one will not be.
	NextPod(pod *corev1.Pod) *corev1.Pod
	// annotations are those of the object by which people manage it, which it also names.
	managedAnnotations() (of string, annotations map[string]string)
}

// IsStateful reports whether a pod has a name and disks that outlive it, going by the pod alone.
func IsStateful(pod *corev1.Pod) bool {
	owner := metav1.GetControllerOf(pod)
	// Connect and MirrorMaker run in StrimziPodSets too, and keep nothing.
	return owner != nil && (owner.Kind == "StatefulSet" || owner.Kind == PodSetKind && pod.Labels[StrimziKindLabel] == "Kafka")
}

// SetOf finds the StatefulSet or the StrimziPodSet that creates a pod, or returns nil.
func (o Objects) SetOf(pod *corev1.Pod) Workload {
	if set := o.StatefulSetOf(pod); set != nil {
		return StatefulSetWorkload(set)
	}
	if pod == nil || !IsStateful(pod) {
		return nil
	}
	if owner := metav1.GetControllerOf(pod); owner.Kind == PodSetKind {
		return StrimziPodSet{meta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: owner.Name}, pool: o.poolOf(pod), Kafka: o.KafkaOf(pod)}
	}
	return nil
}

// WorkloadOf finds what creates a member's pod. It returns nil for a pod that nothing would create again.
func (o Objects) WorkloadOf(pod *corev1.Pod) Workload {
	if set := o.SetOf(pod); set != nil {
		return set
	}
	if owner := metav1.GetControllerOf(pod); owner != nil && (owner.Kind != "StatefulSet" || owner.APIVersion != "apps/v1") {
		return OperatorOwner{owner: *owner, pod: pod}
	}
	return nil
}

// SetAnnotations returns the name and the annotations of the object by which people manage a stateful pod, or "" if it has none.
func (o Objects) SetAnnotations(pod *corev1.Pod) (name string, annotations map[string]string) {
	if set := o.SetOf(pod); set != nil {
		return set.managedAnnotations()
	}
	return "", nil
}

// OrdinalOf is the number with which a workload ends the names of its pods and PVCs, or -1.
func OrdinalOf(name string) int32 {
	number, err := strconv.ParseInt(name[strings.LastIndex(name, "-")+1:], 10, 32)
	if err != nil {
		return -1
	}
	return int32(number)
}

// PVCsCreatedFor pins every PVC that a workload has created for one of its pods.
func (o Objects) PVCsCreatedFor(workload Workload, pod string) []model.PVC {
	var pvcs []model.PVC
	for _, name := range workload.pvcNames(pod) {
		if pvc := o.PVC(workload.InNamespace(), name); pvc != nil {
			pvcs = append(pvcs, RecordPVC(pvc, o.VolumeOf(pvc)))
		}
	}
	return pvcs
}

// PVCCreator words the set that made a claim, or returns "".
func (o Objects) PVCCreator(pvc *corev1.PersistentVolumeClaim) string {
	if pvc.Labels[StrimziKindLabel] == "Kafka" {
		return "Strimzi cluster " + pvc.Labels[StrimziClusterLabel]
	}
	if set, _ := o.StatefulSetOfPVC(pvc); set != nil {
		return "StatefulSet " + set.Name
	}
	return ""
}

func (o Objects) SetsIn(namespace string) []Workload {
	var sets []Workload
	for i := range o.StatefulSets {
		sets = append(sets, StatefulSetWorkload(&o.StatefulSets[i]))
	}
	for i := range o.NodePools {
		sets = append(sets, o.PoolWorkload(&o.NodePools[i]))
	}
	return slices.DeleteFunc(sets, func(set Workload) bool { return set.InNamespace() != namespace })
}
