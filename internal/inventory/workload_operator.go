package inventory

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/internal/model"
)

// OperatorOwner is any other controller of a pod, such as Koperator's KafkaCluster or KubeBlocks' InstanceSet. Decant
// relies on it only to create the pod again on the same PVCs, and knows neither its template nor how to scale it.
type OperatorOwner struct {
	owner metav1.OwnerReference
	pod   *corev1.Pod
}

func (w OperatorOwner) String() string {
	return w.owner.Kind + " " + w.pod.Namespace + "/" + w.owner.Name
}

func (w OperatorOwner) InNamespace() string { return w.pod.Namespace }

func (w OperatorOwner) Place(member *model.Member, pod *corev1.Pod) {
	member.GeneratedName = pod.GenerateName != "" && len(pod.Name) == len(pod.GenerateName)+model.GeneratedSuffixLength
}

func (OperatorOwner) WantedPods() []string { return nil }

func (OperatorOwner) pvcNames(string) []string { return nil }

func (OperatorOwner) NextPod(pod *corev1.Pod) *corev1.Pod { return AsRecreated(pod) }

func (w OperatorOwner) managedAnnotations() (string, map[string]string) { return w.String(), nil }
