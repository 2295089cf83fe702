// Package otheroperator handles the pods of any Kubernetes controller that no other workload.Kind handles, such
// as Koperator's KafkaCluster or KubeBlocks' InstanceSet. Decant relies on the controller only to recreate a pod on the
// same PVCs. Decant does not know the controller's pod template, and cannot scale the controller.
package otheroperator

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/workload"
	"github.com/decant/decant/upgrade"
)

// Kind implements workload.Kind but not workload.Scaler, so its members support only `disk: keep`.
type Kind struct{}

var _ workload.Kind = Kind{}

func (Kind) IsStateful(*corev1.Pod) bool                      { return false }
func (Kind) LabelsOf(metav1.Object) inventory.OperatorLabels  { return inventory.OperatorLabels{} }
func (Kind) Workloads(inventory.Objects) []inventory.Workload { return nil }

// WorkloadOf returns the pod's controller, unless that is a StatefulSet. This Kind is tried last, so it sees a
// StatefulSet's pod only if the StatefulSet is gone. Nothing would then recreate the pod.
func (Kind) WorkloadOf(_ inventory.Objects, pod *corev1.Pod) inventory.Workload {
	if ref := metav1.GetControllerOfNoCopy(pod); ref != nil && (ref.Kind != "StatefulSet" || ref.APIVersion != "apps/v1") {
		return controller{kind: ref.Kind, namespace: pod.Namespace, name: ref.Name}
	}
	return nil
}

// Check returns a blocker if the member's pod and another pod have names that differ only by a random suffix. Decant
// could then not tell which of the two had been recreated.
func (Kind) Check(s observed.Snapshot, _ upgrade.Request, member model.Member, pod *corev1.Pod) []upgrade.Blocker {
	for other := range s.AllPods {
		if other != pod && other.Namespace == pod.Namespace && member.IsPod(other.Name) && !inventory.PodFinished(other) {
			return []upgrade.Blocker{{
				Reason: upgrade.ReasonLayout, Subject: member.String(),
				Message: fmt.Sprintf("%s gives this pod and %s names that differ only by a random suffix, "+
					"so Decant could not tell which member comes back", s.WorkloadOf(pod), other.Name),
				Fix: "Run the members in a StatefulSet, or upgrade the node with their operator's own tools.",
			}}
		}
	}
	return nil
}

// controller adapts a pod's controller to inventory.Workload.
type controller struct{ kind, namespace, name string }

func (w controller) String() string    { return w.kind + " " + w.namespace + "/" + w.name }
func (w controller) Namespace() string { return w.namespace }
func (w controller) Annotations() (object string, annotations map[string]string) {
	return w.String(), nil
}
func (controller) WantedPods() []string                { return nil }
func (controller) PVCNames(string) []string            { return nil }
func (controller) NextPod(pod *corev1.Pod) *corev1.Pod { return inventory.AsRecreated(pod) }

func (controller) FillInMember(member *model.Member, pod *corev1.Pod) {
	member.HasGeneratedName = pod.GenerateName != "" && len(pod.Name) == len(pod.GenerateName)+model.GeneratedSuffixLength
}
