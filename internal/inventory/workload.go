package inventory

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/internal/model"
)

// Workload describes one object that creates members' pods, such as a StatefulSet. Package workload explains the kinds
// of workload and how Decant changes them.
type Workload interface {
	// String returns the workload's kind and namespace/name.
	fmt.Stringer
	Namespace() string
	// FillInMember sets the member's fields that identify this workload and the pod's position in it.
	FillInMember(member *model.Member, pod *corev1.Pod)
	// WantedPods names the pods that the workload should have, if their names are known in advance.
	WantedPods() []string
	// PVCNames names the PVCs that the workload creates for a pod.
	PVCNames(pod string) []string
	// NextPod returns the given pod as the workload would create it now. The result can differ from the live pod, for
	// example because Decant has added a toleration of the cordon to the live pod.
	NextPod(pod *corev1.Pod) *corev1.Pod
	// Annotations returns the name and the annotations of the object through which people manage the workload.
	Annotations() (object string, annotations map[string]string)
}

// WorkloadKind recognizes one kind of workload, such as StatefulSets, and the pods of that kind.
type WorkloadKind interface {
	// IsStateful reports, from the pod alone, whether a pod is of this kind and has a name and disks that outlive it.
	IsStateful(pod *corev1.Pod) bool
	// LabelsOf reads the labels that the kind's operator puts on a pod or a PVC. It returns the zero value if there are none.
	LabelsOf(object metav1.Object) OperatorLabels
	// WorkloadOf finds the workload that creates a pod, or returns nil if the pod is not of this kind.
	WorkloadOf(o Objects, pod *corev1.Pod) Workload
	// Workloads lists the workloads of this kind whose pod names are known in advance.
	Workloads(o Objects) []Workload
}

// OperatorLabels is what an operator's labels say about a pod or a PVC.
type OperatorLabels struct {
	// Operator is the operator's name in messages. System and Cluster name the cluster that the object belongs to.
	Operator, System, Cluster string
	// IsMember is true of a broker or a voter, and false of the cluster's other components.
	IsMember, IsVoter bool
}

// WorkloadKinds are all the kinds of workload that Decant knows. Every kube.Client has this list, and puts the list in
// the Objects that it reads.
type WorkloadKinds []WorkloadKind

// All returns the kinds. It panics if there are none, because a broker would then be mistaken for an ordinary pod.
func (k WorkloadKinds) All() []WorkloadKind {
	if len(k) == 0 {
		panic("the kinds of workload are missing: read the objects with a kube.Client, or set Objects.Kinds")
	}
	return k
}

// IsStateful reports, from the pod alone, whether a pod has a name and disks that outlive it.
func (k WorkloadKinds) IsStateful(pod *corev1.Pod) bool {
	return slices.ContainsFunc(k.All(), func(kind WorkloadKind) bool { return kind.IsStateful(pod) })
}

// LabelsOf reads what the labels of any known operator say about a pod or a PVC.
func (k WorkloadKinds) LabelsOf(object metav1.Object) (labels OperatorLabels) {
	for _, kind := range k.All() {
		labels = cmp.Or(labels, kind.LabelsOf(object))
	}
	return labels
}

// KindAndWorkloadOf finds the workload that creates a pod, and its kind. It returns nil if the pod is nil, or if
// nothing would recreate the pod.
func (o Objects) KindAndWorkloadOf(pod *corev1.Pod) (WorkloadKind, Workload) {
	kinds := o.Kinds.All()
	if pod == nil {
		return nil, nil
	}
	for _, kind := range kinds {
		if workload := kind.WorkloadOf(o, pod); workload != nil {
			return kind, workload
		}
	}
	return nil, nil
}

// WorkloadOf finds the workload that creates a pod, or returns nil.
func (o Objects) WorkloadOf(pod *corev1.Pod) Workload {
	_, workload := o.KindAndWorkloadOf(pod)
	return workload
}

// StatefulWorkloadOf finds the workload of a stateful pod, such as a StatefulSet's pod. It returns nil for any other
// pod.
func (o Objects) StatefulWorkloadOf(pod *corev1.Pod) Workload {
	if kind, workload := o.KindAndWorkloadOf(pod); kind != nil && kind.IsStateful(pod) {
		return workload
	}
	return nil
}

// WorkloadsIn lists a namespace's workloads whose pod names are known in advance.
func (o Objects) WorkloadsIn(namespace string) (workloads []Workload) {
	for _, kind := range o.Kinds.All() {
		workloads = append(workloads, kind.Workloads(o)...)
	}
	return slices.DeleteFunc(workloads, func(workload Workload) bool { return workload.Namespace() != namespace })
}

// WorkloadAnnotations returns the name and the annotations of the object through which people manage a stateful pod.
// The name is "" if there is no such object.
func (o Objects) WorkloadAnnotations(pod *corev1.Pod) (name string, annotations map[string]string) {
	if workload := o.StatefulWorkloadOf(pod); workload != nil {
		return workload.Annotations()
	}
	return "", nil
}

// PVCCreator describes what created a PVC: a StatefulSet, or a cluster that an operator manages. It returns "" if it
// finds neither.
func (o Objects) PVCCreator(pvc *corev1.PersistentVolumeClaim) string {
	if labels := o.Kinds.LabelsOf(pvc); labels.Operator != "" {
		return labels.Operator + " cluster " + labels.Cluster
	}
	if set, _ := o.StatefulSetOfPVC(pvc); set != nil {
		return "StatefulSet " + set.Name
	}
	return ""
}

// OrdinalOf returns the number at the end of the name of a stateful pod or its PVC, or -1 if there is no number.
func OrdinalOf(name string) int32 {
	number, err := strconv.ParseInt(name[strings.LastIndex(name, "-")+1:], 10, 32)
	if err != nil {
		return -1
	}
	return int32(number)
}

// PVCsCreatedFor lists the existing PVCs that a workload has created for one of its pods.
func (o Objects) PVCsCreatedFor(workload Workload, pod string) []model.PVC {
	var pvcs []model.PVC
	for _, name := range workload.PVCNames(pod) {
		if pvc := o.PVC(workload.Namespace(), name); pvc != nil {
			pvcs = append(pvcs, RecordPVC(pvc, o.VolumeOf(pvc)))
		}
	}
	return pvcs
}
