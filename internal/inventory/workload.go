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

// Workload describes one object that creates members' pods. Package workload explains the kinds, and how they are changed.
type Workload interface {
	// String gives its kind and its namespace/name.
	fmt.Stringer
	Namespace() string
	// Place records in a member which workload it has, and where its pod stands in that workload.
	Place(member *model.Member, pod *corev1.Pod)
	// WantedPods names the pods that it wants, where that is known, and PVCNames the PVCs that it creates for a pod.
	WantedPods() []string
	PVCNames(pod string) []string
	// NextPod is the given pod as it would be created now. The live one may have been let onto a cordoned node, and a new one will not be.
	NextPod(pod *corev1.Pod) *corev1.Pod
	// Annotations are those of the object by which people manage the workload. It also names that object.
	Annotations() (of string, annotations map[string]string)
}

// WorkloadKind recognizes the pods and the workloads of one kind.
type WorkloadKind interface {
	// IsStateful reports whether a pod is of this kind, and has a name and disks that outlive it. It goes by the pod alone.
	IsStateful(pod *corev1.Pod) bool
	// LabelsOf reads the labels that the kind's operator puts on a pod or a PVC. It returns the zero value if there are none.
	LabelsOf(object metav1.Object) OperatorLabels
	// WorkloadNameOf finds the workload that creates a pod, or returns nil if the pod is not of this kind.
	WorkloadOf(o Objects, pod *corev1.Pod) Workload
	// Workloads lists those whose wanted pods are known.
	Workloads(o Objects) []Workload
}

// OperatorLabels is what an operator's labels say of a pod or a PVC.
type OperatorLabels struct {
	// Operator is how a message calls the operator. System and Cluster name the cluster that the object belongs to.
	Operator, System, Cluster string
	// IsMember is true of a broker or a voter, and false of the cluster's other components.
	IsMember, IsVoter bool
}

// WorkloadKinds are all the kinds that Decant knows. Every kube.Client has the list, and puts it in the Objects that it reads.
type WorkloadKinds []WorkloadKind

// All returns the kinds. It panics if there are none, because a broker would then pass for an ordinary pod.
func (k WorkloadKinds) All() []WorkloadKind {
	if len(k) == 0 {
		panic("the kinds of workload are missing: read the objects with a kube.Client, or set Objects.Kinds")
	}
	return k
}

// IsStateful reports whether a pod has a name and disks that outlive it, going by the pod alone.
func (k WorkloadKinds) IsStateful(pod *corev1.Pod) bool {
	return slices.ContainsFunc(k.All(), func(kind WorkloadKind) bool { return kind.IsStateful(pod) })
}

// LabelsOf reads what any operator's labels say of a pod or a PVC.
func (k WorkloadKinds) LabelsOf(object metav1.Object) (labels OperatorLabels) {
	for _, kind := range k.All() {
		labels = cmp.Or(labels, kind.LabelsOf(object))
	}
	return labels
}

// KindAndWorkloadOf finds what creates a pod. It returns nil for a pod that nothing would create again, or that is nil.
func (o Objects) KindAndWorkloadOf(pod *corev1.Pod) (WorkloadKind, Workload) {
	for _, kind := range o.Kinds.All() {
		if pod == nil {
			break
		}
		if workload := kind.WorkloadOf(o, pod); workload != nil {
			return kind, workload
		}
	}
	return nil, nil
}

// WorkloadNameOf is KindAndWorkloadOf without the kind.
func (o Objects) WorkloadOf(pod *corev1.Pod) Workload {
	_, workload := o.KindAndWorkloadOf(pod)
	return workload
}

// StatefulWorkloadOf is WorkloadNameOf for a stateful pod, such as a StatefulSet's. It returns nil for any other pod.
func (o Objects) StatefulWorkloadOf(pod *corev1.Pod) Workload {
	if kind, workload := o.KindAndWorkloadOf(pod); kind != nil && kind.IsStateful(pod) {
		return workload
	}
	return nil
}

// WorkloadsIn lists the workloads of a namespace whose wanted pods are known.
func (o Objects) WorkloadsIn(namespace string) (sets []Workload) {
	for _, kind := range o.Kinds.All() {
		sets = append(sets, kind.Workloads(o)...)
	}
	return slices.DeleteFunc(sets, func(set Workload) bool { return set.Namespace() != namespace })
}

// WorkloadAnnotations returns the name and the annotations of the object by which people manage a stateful pod, or "" if it has none.
func (o Objects) WorkloadAnnotations(pod *corev1.Pod) (name string, annotations map[string]string) {
	if set := o.StatefulWorkloadOf(pod); set != nil {
		return set.Annotations()
	}
	return "", nil
}

// PVCCreator names the StatefulSet or the operator's cluster that created a PVC, or returns "".
func (o Objects) PVCCreator(pvc *corev1.PersistentVolumeClaim) string {
	if labels := o.Kinds.LabelsOf(pvc); labels.Operator != "" {
		return labels.Operator + " cluster " + labels.Cluster
	}
	if set, _ := o.StatefulSetOfPVC(pvc); set != nil {
		return "StatefulSet " + set.Name
	}
	return ""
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
	for _, name := range workload.PVCNames(pod) {
		if pvc := o.PVC(workload.Namespace(), name); pvc != nil {
			pvcs = append(pvcs, RecordPVC(pvc, o.VolumeOf(pvc)))
		}
	}
	return pvcs
}
